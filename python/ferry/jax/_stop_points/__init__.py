"""Lets all the devices of a program stop together, as docs/custom-calls-meshes.md describes."""
