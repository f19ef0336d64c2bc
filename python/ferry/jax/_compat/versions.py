"""The versions of JAX that ferry supports, and the one that is installed."""

import dataclasses
import re

_OLDEST = "0.9"
_NEWEST = "0.12.2"
SUPPORTED = f"JAX {_OLDEST} to {_NEWEST}"

try:
    import jax
except ModuleNotFoundError as error:
    raise ImportError(
        f"ferry.jax needs {SUPPORTED}: install it with `pip install 'ferry-xla[jax]'`"
    ) from error

INSTALLED: str = jax.__version__


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


@dataclasses.dataclass(frozen=True)
class Versions:
    """A range of releases. With no end it includes those that are still to come."""

    since: str = _OLDEST
    before: str | None = None

    def include_installed(self) -> bool:
        """Whether the JAX of this process is among them."""
        installed = _numbers(INSTALLED)
        return _numbers(self.since) <= installed and (
            self.before is None or installed < _numbers(self.before)
        )


ALL = Versions()

if not ALL.include_installed():
    raise ImportError(
        f"ferry.jax supports {SUPPORTED}, but this is JAX {INSTALLED} (too old): "
        "upgrade it with `pip install --upgrade jax`"
    )

# A nightly build has the number of the release that it leads up to, and not yet its contents.
IS_TESTED = _numbers(INSTALLED) <= _numbers(_NEWEST) and bool(re.fullmatch(r"[\d.]+", INSTALLED))
