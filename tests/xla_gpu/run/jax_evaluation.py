"""Runs a program with ferry and JAX, on the CPU or on XLA's GPU runtime."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import ferry
import ferry.jax as fj
import language as lang
from language import DEVICES, MODULUS, WIDTH
from support import kernels, standin

ROW = jax.ShapeDtypeStruct((WIDTH,), np.float32)
BOUNDED_ROW = ferry.Shape(f"f32[<={WIDTH}]")
WAIT_LIMIT = 20  # Seconds


def evaluate(program, platform):
    """The outcome. It raises if a stand-in driver was misused."""
    jax.config.update("jax_num_cpu_devices", DEVICES)
    devices = jax.devices(platform)[: program.devices]
    assert len(devices) == program.devices
    with contextlib.closing(_Run(devices)) as run:
        outcome = run.finish(program.body)
    assert not (violations := standin.take_violations()), violations
    return outcome


def _whole(value):
    return lax.stop_gradient(value).astype(np.int32)


def _wrap(value):
    return value - (_whole(value) // MODULUS * MODULUS).astype(np.float32)


def _bounded(row):
    return fj.Bounded(row, _whole(row[0]))


class _Run:
    def __init__(self, devices):
        self._mesh = jax.sharding.Mesh(devices, ("x",))
        self._devices = devices
        self._outcome = lang.Outcome()
        self._log = fj.Outfeed(timeout=WAIT_LIMIT)
        # The queues are short, so that their memory is reused while the program runs.
        self._rows = fj.Infeed(ROW, capacity=2, timeout=WAIT_LIMIT)
        self._bounded_rows = fj.Infeed(BOUNDED_ROW, capacity=2, timeout=WAIT_LIMIT)
        for index, device in enumerate(devices):
            self._rows.feed(lang.items(index, bounded=False), device=device)
            self._bounded_rows.feed(lang.items(index, bounded=True), device=device)

    def close(self):
        for feed in (self._log, self._rows, self._bounded_rows):
            feed.close()

    def finish(self, body):
        spread = jax.NamedSharding(self._mesh, jax.P("x"))
        program = jax.jit(
            lambda m: self._evaluate(body, {"m": m}),
            out_shardings=jax.NamedSharding(self._mesh, jax.P()),
        )
        with self._log:
            result = program(jax.device_put(np.float32(lang.ARGUMENT), spread))
            self._outcome.result = result.tolist()
            jax.effects_barrier()
        ids = [device.id for device in self._devices]
        for message in self._log:
            self._outcome.written[ids.index(message.device)].append(message.value.tolist())
        self._outcome.reads = self._count_reads()
        return self._outcome

    def _count_reads(self):
        return self._rows.stats().read + self._bounded_rows.stats().read

    def _evaluate(self, node, variables):
        def of(part, **more):
            return self._evaluate(part, variables | more)

        def position(index):
            if isinstance(index, int):
                return index
            value = of(index)
            return _whole(value[0]) % DEVICES if jnp.ndim(value) else value

        match node:
            case lang.Constant(number):
                return jnp.asarray(lang.numbers(number), np.float32)
            case lang.Variable(name):
                return variables[name]
            case lang.Let(name, value, body):
                return of(body, **{name: of(value)})
            case lang.Add(left, right):
                return _wrap(of(left) + of(right))
            case lang.Scale(value, mask):
                return _wrap(of(value) * (1 + _whole(of(mask)) % 2))
            case lang.Repeat(row):
                return lax.broadcast(of(row), (DEVICES,))
            case lang.Slice(matrix, index):
                return of(matrix)[position(index)]
            case lang.Update(matrix, index, row):
                value, at = of(matrix), position(index)
                return lax.dynamic_update_index_in_dim(value, of(row), at, 0)
            case lang.Read("plain"):
                return self._rows.read()
            case lang.Read("try"):
                return self._rows.try_read()[0]
            case lang.Read("bounded"):
                return self._bounded_rows.read().data
            case lang.Write(style, row):
                value = of(row)
                self._log.write(_bounded(value) if style == "bounded" else value)
                return value
            case lang.Call(style, row):
                return self._call(style, of(row))
            case lang.For(steps, counter, carry, start, body):
                return lax.fori_loop(
                    0, steps, lambda i, c: of(body, **{counter: i, carry: c}), of(start)
                )
            case lang.While(counter, carry, start, test, body):
                return lax.while_loop(
                    lambda s: (_whole(of(test, **s)[0]) % 4 != 0) & (s[counter] < lang.MAX_STEPS),
                    lambda s: {counter: s[counter] + 1, carry: of(body, **s)},
                    {counter: 0, carry: of(start)},
                )[carry]
            case lang.Total(style, steps, counter, body):

                def add(step, total):
                    term = of(body, **{counter: step})
                    return total + (term if style == "own" else lax.psum(term, "x"))

                return _wrap(lax.fori_loop(0, steps, add, jnp.zeros(WIDTH)))
            case lang.Scan(style, carry, row, start, matrix, body):

                def step(value, each):
                    given = of(body, **{carry: value, row: each})
                    return (given, None) if style == "carry" else (_wrap(value + each), given)

                last, stack = lax.scan(step, of(start), of(matrix))
                return last if style == "carry" else stack
            case lang.If(test, odd, even):
                return lax.cond(_whole(of(test)[0]) % 2, lambda: of(odd), lambda: of(even))
            case lang.Inner(style, body):
                return {"jit": jax.jit, "checkpoint": jax.checkpoint}[style](lambda: of(body))()
            case lang.Grad(name, point, body):
                return _wrap(jax.grad(lambda x: of(body, **{name: x}).sum())(of(point)))
            case lang.ShardMap(_, None, body):
                return self._map(lambda: of(body)[None])()
            case lang.ShardMap(row, matrix, body):
                return self._map(lambda shard: of(body, **{row: shard[0]})[None])(of(matrix))
            case lang.Collective(style, operand):
                return _collective(style, of(operand))
        raise TypeError(node)

    def _map(self, body):
        each = jax.P("x")
        return jax.shard_map(body, mesh=self._mesh, in_specs=each, out_specs=each, check_vma=False)

    def _call(self, style, row):
        is_mapped = jax.sharding.get_abstract_mesh().manual_axes
        device = [lax.axis_index("x")] if is_mapped else []
        on_host = functools.partial(self._on_host, style)
        on_device = functools.partial(self._on_device, style)
        ordered = style.startswith("ordered")
        if "debug" in style:
            fj.debug_callback(on_host, row, *device, ordered=ordered)
            return row
        row = lax.stop_gradient(row)
        match style:
            case "pure":
                return fj.pure_callback(on_host, ROW, row, *device)
            case "io" | "ordered io":
                return fj.io_callback(on_host, ROW, row, *device, ordered=ordered)
            case "bounded io":
                return fj.io_callback(on_host, BOUNDED_ROW, _bounded(row), *device).data
            case "device":
                return fj.device_call(on_device, ROW, row)
            case "in place":
                options = {"input_output_aliases": {0: 0}, "has_side_effect": True}
                return fj.device_call(on_device, ROW, row, **options)
        raise ValueError(style)

    def _on_host(self, style, row, device=0):
        self._outcome.note_call(int(device), style, row)
        if style.startswith("ordered") and len(self._devices) == 1:
            self._outcome.progress.append((self._count_reads(), self._log.stats().written))
        return MODULUS - 1 - row

    def _on_device(self, style, context, output, row):
        self._outcome.note_call(context.device.ordinal, style, row.get())
        to, source = kernels.view(output), kernels.view(row)
        kernels.assign(context.stream, to, source, times=-1, plus=MODULUS - 1)


def _collective(style, value):
    match style:
        case "psum":
            return _wrap(lax.psum(value, "x"))
        case "ppermute":
            return lax.ppermute(value, "x", [(i, (i + 1) % DEVICES) for i in range(DEVICES)])
        case "psum_scatter":
            return _wrap(lax.psum_scatter(value, "x"))
        case "all_gather":
            return lax.all_gather(value, "x")
        case "all_to_all":
            return lax.all_to_all(value, "x", 0, 0)
    raise ValueError(style)
