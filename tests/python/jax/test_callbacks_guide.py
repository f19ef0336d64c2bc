"""The code in docs/jax-callbacks.md runs, and its assertions hold."""

import pathlib
import re
import shutil

PAGE = (pathlib.Path(__file__).parents[3] / "docs" / "jax-callbacks.md").read_text()


def blocks(language):
    return "\n".join(re.findall(f"```{language}\n(.*?)```", PAGE, re.DOTALL))


def test_the_guide_to_callbacks(run_python, compile_c, tmp_path):
    shutil.copy(compile_c(blocks("c"))._name, tmp_path / "libnegate.so")
    script = f"import os, ferry.jax\nos.chdir({str(tmp_path)!r})\n" + blocks("python")
    assert run_python(script, imports=False) == "median 2.0"
