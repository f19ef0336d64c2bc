"""Usage: run_until.py TEXT PROGRAM [ARGUMENT...]

Runs a Python program, which gets SIGKILL as soon as it has printed a line that starts with TEXT.
A parent that watched the output could be too late, on a busy machine.
"""

import io
import os
import runpy
import signal
import sys


class FatalOutput(io.TextIOBase):
    def __init__(self, last_words):
        self.last_words = last_words

    def write(self, text):
        os.write(1, text.encode())
        if text.startswith(self.last_words):
            os.kill(os.getpid(), signal.SIGKILL)
        return len(text)


if __name__ == "__main__":
    sys.stdout = FatalOutput(sys.argv[1])
    del sys.argv[:2]
    runpy.run_path(sys.argv[0], run_name="__main__")
