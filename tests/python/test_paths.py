"""What the package tells C builds. tests/install builds with the answers."""

import pathlib

import ferry


def test_the_headers_are_this_versions() -> None:
    header = pathlib.Path(ferry.get_include(), "ferry", "version.h")
    assert f'#define FERRY_VERSION "{ferry.__version__}"' in header.read_text()


def test_the_cmake_package_is_this_versions() -> None:
    folder = pathlib.Path(ferry.get_cmake_dir())
    assert (folder / "ferry-config.cmake").is_file()
    version = (folder / "ferry-config-version.cmake").read_text()
    assert f'set(PACKAGE_VERSION "{ferry.__version__}")' in version
