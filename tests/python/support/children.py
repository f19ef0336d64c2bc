"""Child interpreters that use JAX, on the back end of the tests."""

import os
import subprocess
import sys

from support import backend, standin
from support.waiting import TESTS

# A child inherits an ignored SIGINT, as from a shell's background job, for which Python then
# installs no handler. Collecting garbage is a tenth of the cost of importing JAX, and finds next to
# none. Freezing and thawing makes those objects old, as the collections would have.
SETTINGS = f"""\
import gc
gc.disable()
import jax, signal, sys
gc.freeze()
gc.unfreeze()
gc.enable()
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.path.append({str(TESTS)!r})
import support.backend
support.backend.choose_in_child()
"""


class Child(subprocess.Popen):
    """Runs a script. Unless it is told otherwise, it has one device and this process's dispatch."""

    def __init__(self, script, args, *, devices=1, asynchronous=None, text=True, **environment):
        if asynchronous is None:
            asynchronous = backend.IS_ASYNCHRONOUS
        environment["FERRY_TEST_DEVICES"] = str(devices)
        environment["FERRY_TEST_DISPATCH"] = "asynchronous" if asynchronous else "synchronous"
        self._errors = None
        super().__init__(
            [sys.executable, "-c", SETTINGS + script, *map(str, args)],
            env=os.environ | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=text,
        )

    def communicate(self, *args, **kwargs):
        out, self._errors = super().communicate(*args, **kwargs)
        return out, self._errors

    def end(self):
        """Kills it if need be, and gives what is wrong with its use of a stand-in driver.

        The exit status will not do, since a test may expect a failure or never look.
        """
        with self:
            self.kill()
        if self._errors is not None:
            return standin.violations_printed(os.fsdecode(self._errors))
        return ["a child was not waited for, so it gave no verdict"] if standin.NAME else []
