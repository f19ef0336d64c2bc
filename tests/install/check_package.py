"""Checks the ferry package that this interpreter has installed.

Usage: check_package.py FOLDER...   No installed file may name one of the folders.
"""

import ctypes
import importlib.metadata
import pathlib
import re
import shutil
import subprocess
import sys
import tempfile

import ferry

PACKAGE = pathlib.Path(ferry.__file__).resolve().parent
BINARIES = ["_core.abi3.so", "lib/libferry.so.0", "lib/libferry_xla.so.0"]
HEADERS = pathlib.Path(__file__).parents[2].glob("include/ferry/*.h")
FOR_C = [
    *(f"include/ferry/{header.name}" for header in HEADERS),
    "lib/cmake/ferry/ferry-config.cmake",
    "lib/cmake/ferry/ferry-config-version.cmake",
]
SYSTEM_LIBRARY = re.compile(r"(lib(c|m|dl|pthread)|ld-linux.*)\.so\.\d+")


def output_of(*command):
    return subprocess.check_output(command, text=True)


def loaded_copies(maps):
    return set(re.findall(r"/\S*/libferry\.so\S*", maps))


def check_contents():
    assert PACKAGE.is_relative_to(pathlib.Path(sys.prefix).resolve()), PACKAGE
    distribution = importlib.metadata.distribution("ferry-xla")
    assert distribution.version == ferry.__version__
    assert "Tag: cp311-abi3-" in distribution.read_text("WHEEL")
    files = {str(file) for file in distribution.files if ".dist-info/" not in str(file)}
    others = {file for file in files if not re.fullmatch(r"ferry/.*\.pyc?", file)}
    expected = {f"ferry/{name}" for name in [*BINARIES, *FOR_C, "_core.pyi", "py.typed"]}
    assert others == expected, others ^ expected


def check_paths(folders):
    for file in PACKAGE.rglob("*"):
        if file.is_file() and file.suffix != ".pyc":
            for folder in folders:
                assert folder.encode() not in file.read_bytes(), f"{file} names {folder}"


def check_dependencies():
    for name in BINARIES:
        section = output_of("readelf", "--dynamic", PACKAGE / name)
        for library in re.findall(r"\(NEEDED\).*\[(.*)\]", section):
            assert f"lib/{library}" in BINARIES or SYSTEM_LIBRARY.fullmatch(library), library
        for path in re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", section):
            assert all(entry.startswith("$ORIGIN") for entry in path.split(":")), path
        symbols = output_of("nm", "--dynamic", "--defined-only", PACKAGE / name)
        assert (" ferry_manager_get" in symbols) == (name == "lib/libferry.so.0"), name


def check_one_copy():
    """Whether C code that links libferry comes after the package or before it."""
    assert ferry.Device("host").put([1, 2]).get().tolist() == [1, 2]
    ctypes.CDLL("libferry.so.0")
    maps = pathlib.Path("/proc/self/maps").read_text()
    assert loaded_copies(maps) == {str(PACKAGE / "lib/libferry.so.0")}
    assert "LLVM" not in maps

    with tempfile.TemporaryDirectory() as folder:
        other = shutil.copy(PACKAGE / "lib/libferry.so.0", pathlib.Path(folder).resolve())
        script = f"import ctypes; ctypes.CDLL({other!r}); import ferry; ferry.Device('host').put(1)"
        maps = output_of(sys.executable, "-c", f"{script}; print(open('/proc/self/maps').read())")
        assert loaded_copies(maps) == {other}


if __name__ == "__main__":
    check_contents()
    check_paths(sys.argv[1:])
    check_dependencies()
    check_one_copy()
