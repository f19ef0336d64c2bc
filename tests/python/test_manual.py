"""The code in docs/python.md does what the page shows, and the page names the whole API."""

import doctest
import re

import ferry
from support import dlpack
from support.waiting import TESTS

PAGE = (TESTS.parents[1] / "docs" / "python.md").read_text()


@dlpack.needs_new_numpy
def test_the_examples(device):
    sessions = "\n".join(re.findall(r"```pycon\n(.*?)```", PAGE, re.DOTALL))
    test = doctest.DocTestParser().get_doctest(sessions, {}, "docs/python.md", None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(test)
    assert (failed, attempted) == (0, PAGE.count(">>> "))


def test_every_public_member_is_described():
    members = [*dir(ferry.Shape), *dir(ferry.Device), *dir(ferry.Buffer)]
    wanted = [f".{name}" for name in members if not name.startswith("_")]
    wanted += [f"`{name}`" for name in ferry.PinnedStats.__match_args__]
    assert [name for name in wanted if name not in PAGE] == []
