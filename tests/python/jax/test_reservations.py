"""The memory that is reserved for a program's calls lasts through trims until the program goes."""

import pytest

pytestmark = pytest.mark.gpu_only("on the CPU a call works in place")

# Each case has a process of its own, because other programs' reservations would hide the result.
SCRIPT = """
    import gc
    from jax._src import util
    from jax.experimental import serialize_executable
    from support.backend import PLATFORM

    device, x = ferry.Device(PLATFORM), jax.device_put(np.ones(1 << 20, np.float32))
    negate = fj.register("negate", np.negative)

    def jitted():
        return jax.jit(lambda x: fj.pure_callback(negate, x, x))

    def unnamed():
        return jax.jit(lambda x: fj.pure_callback(np.negative, x, x))

    def compiled():
        return jitted().lower(x).compile()

    def deserialized():
        saved = serialize_executable.serialize(compiled())
        return serialize_executable.deserialize_and_load(*saved, execution_devices=jax.devices())

    def exported():
        saved = jax.export.export(jitted(), disabled_checks=fj.export_checks())(x).serialize()
        return jax.jit(jax.export.deserialize(saved).call)

    def trim():
        jax.device_put(0).block_until_ready()  # JAX now drops what its threads have released.
        gc.collect()
        device.trim()
        return device.pinned_stats().reserved_bytes

    program = globals()[sys.argv[1]]()
    for _ in range(3):
        assert np.asarray(program(x))[-1] == -1
        util.clear_all_caches()  # JAX's Python caches, which may evict a program that is in use.
        reserved = trim()
    assert device.pinned_stats().fallbacks == 0
    assert reserved >= 2 * x.nbytes

    del program
    jax.clear_caches()
    print(trim())
"""


@pytest.mark.parametrize("kind", ["jitted", "unnamed", "compiled", "deserialized", "exported"])
def test_a_pure_callback_stays_on_pinned_memory_until_its_program_is_gone(run_python, kind):
    assert run_python(SCRIPT, kind) == "0"
