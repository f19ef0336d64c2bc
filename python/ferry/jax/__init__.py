"""Feeds for JAX programs: data in and results out, without stalling the device.

Importing this registers ferry's custom calls and effect with JAX. It starts no back end, so it may
come before `jax.distributed.initialize`.
"""

from ferry.jax import _private  # noqa: F401, I001 (first, since it explains an unsupported JAX)
from ferry.jax import _export, _lowering, _programs, _transforms
from ferry.jax._bounded import Bounded
from ferry.jax._export import export_checks
from ferry.jax._infeed import Infeed
from ferry.jax._outfeed import Outfeed

__all__ = ["Bounded", "Infeed", "Outfeed", "export_checks"]

_export.install()
_lowering.install()
_programs.install()
_transforms.install()
