"""Whole trees to and from the devices, outside any program."""
