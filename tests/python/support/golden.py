"""The recorded answers of real XLA."""

import pathlib

DATA = pathlib.Path(__file__).parents[2] / "data"


def rows(name):
    lines = (DATA / name).read_text().splitlines()
    found = [line.split("\t") for line in lines if not line.startswith("#")]
    assert found
    return found
