"""Where the package keeps what C code builds against."""

import os

from ferry import _core

# An editable install leaves the Python sources in the checkout, apart from what was built.
_PACKAGE = os.path.dirname(_core.__file__)


def get_include() -> str:
    """The folder to put on a C compiler's include path, for `#include <ferry/ferry.h>`."""
    return os.path.join(_PACKAGE, "include")


def get_cmake_dir() -> str:
    """The `ferry_DIR` with which CMake's `find_package(ferry)` finds this package's libraries."""
    return os.path.join(_PACKAGE, "lib", "cmake", "ferry")
