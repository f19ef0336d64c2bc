"""Infeeds and outfeeds: their classes, and the primitives by which programs read and write them."""
