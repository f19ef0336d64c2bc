"""libferry's C API through ctypes, for the tests that play a program's part.

Opening the extension reaches the copy that the package has loaded, and so its feeds and functions.
"""

import ctypes
from ctypes import byref, c_void_p

from ferry import _core

PLATFORMS = {"host": 1, "cuda": 2, "rocm": 3}

library = ctypes.CDLL(_core.__file__)
library.ferry_error_message.restype = ctypes.c_char_p


class ProgramError(RuntimeError):
    """What would have failed a program."""


def call(name, *arguments):
    function = library[name]
    function.restype = c_void_p
    if error := c_void_p(function(*arguments)):
        message = library.ferry_error_message(error).decode()
        library.ferry_error_destroy(error)
        raise ProgramError(message)


def make(name, *arguments):
    handle = c_void_p()
    call(name, *arguments, byref(handle))
    return handle


def find_device(device):
    manager = make("ferry_manager_get", PLATFORMS[device.platform])
    return make("ferry_manager_device", manager, device.ordinal)
