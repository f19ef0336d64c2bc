"""The last step of importing `ferry.jax`."""

from ferry.jax import _effects, _export
from ferry.jax._compat import features, fence, patches, probes, versions


def adapt_to_jax() -> None:
    """Patch this JAX, find out what it cannot support, and say so."""
    if features.CALLS.cause is None:
        for patch in patches.PATCHES:
            if patch.versions.include_installed() and patch.lost_without.cause is None:
                patch.apply()
        # The probes read and write feeds.
        if not versions.IS_TESTED and not (features.EFFECTS.cause or features.ORDER.cause):
            probes.run()
    fence.put_up(lambda *params: _effects.effects_in(*params) or _export.has_ferry_calls(*params))
    features.report()
