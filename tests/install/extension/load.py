"""Checks that the library built from extension.c sees what Python does with ferry.

Usage: load.py LIBRARY before|after   Whether to load it before ferry is imported, or after.
"""

import ctypes
import importlib
import sys

ARRAY_BYTES = 1 << 16


def main(library: str, when: str) -> None:
    if when == "after":
        importlib.import_module("ferry")
    bytes_in_use = ctypes.CDLL(library).pinned_bytes_in_use
    bytes_in_use.restype = ctypes.c_int64
    device = importlib.import_module("ferry").Device("host")

    assert bytes_in_use() == 0
    array = device.pinned_empty(ARRAY_BYTES, "uint8")
    assert bytes_in_use() == device.pinned_stats().in_use_bytes >= array.nbytes


if __name__ == "__main__":
    main(*sys.argv[1:])
