"""The GPT-2 server of examples/, on a tiny random model. tests/libraries has the real one."""

import asyncio
import importlib
import json
import pathlib
import re
import signal
import socket
import sys
import time

import jax
import numpy as np
import pytest

from support import backend, tiny_gpt2
from support.waiting import WAIT_LIMIT, wait_until

EXAMPLES = pathlib.Path(__file__).parents[3] / "examples"
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(EXAMPLES)
    gpt2, serve_tokens, demo = map(
        importlib.import_module, ["gpt2", "serve_tokens", "serve_tokens_demo"]
    )

WEIGHTS, TOKENIZER = tiny_gpt2.make_weights(), tiny_gpt2.Tokenizer()
CONTEXT, LENGTH, END_OF_TEXT = 12, 6, 3


def make_model(end_of_text=-1, layers=tiny_gpt2.LAYERS):
    """Where the text does not matter, a model with no layers saves compiling them."""
    return gpt2.Model(jax.device_put(WEIGHTS), layers, tiny_gpt2.HEADS, end_of_text)


def expected_tokens(prompt):
    return tiny_gpt2.answer(WEIGHTS, prompt, min(LENGTH, CONTEXT - len(prompt)), END_OF_TEXT)


def expected_text(prompt):
    return TOKENIZER.decode(expected_tokens(TOKENIZER.encode(prompt).ids))


async def collect(stream):
    return [item async for item in stream]


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


def test_clients_that_come_and_go_midway_get_the_plain_loops_text():
    texts, (first, second, third) = demo.demonstrate(make_model(), TOKENIZER)

    expected = {
        name: TOKENIZER.decode(tiny_gpt2.answer(WEIGHTS, TOKENIZER.encode(prompt).ids, demo.LENGTH))
        for name, prompt in demo.PROMPTS.items()
    }
    assert len(set(expected.values())) == 4
    assert all("î" in text for text in expected.values()), "no character spans two tokens"
    cut_short = texts.pop("B")
    assert 0 < len(cut_short) < len(expected["B"])
    assert expected.pop("B").startswith(cut_short)
    assert texts == expected

    assert re.fullmatch(r"A{32}\.+", first)
    assert re.fullmatch(r"\.+B+\.+D{32}", second)
    assert re.fullmatch(r"\.+C{32}\.*", third)
    assert second.index("B") < third.index("C") < second.rindex("B") < first.rindex("A")


@pytest.mark.parametrize(
    ("texts", "chart", "fault"),
    [
        ({}, ["AAAA...", ".BB.DD.", "....CCC"], "C joined while"),
        ({}, ["AAA....", ".BB.DD.", "..CCC.."], "B's slot stopped early"),
        ({}, ["AAAA.DD", ".BB....", "..CCC.."], "D got B's slot"),
        ({"B": "x"}, ["AAAA...", ".BB.DD.", "..CCC.."], "B got the start"),
        ({"A": "a"}, ["AAAA...", ".BB.DD.", "..CCC.."], "the others got all"),
    ],
)
def test_the_demonstration_notices_what_goes_wrong(texts, chart, fault):
    expected = {"A": "aa", "B": "bb"}
    (found,) = demo.find_faults(demo.Outcome(expected | texts, chart), expected)
    assert fault in found


class Server(serve_tokens.Engine):
    """One slot. While `is_open` is clear, the loop's messages are not delivered."""

    def __init__(self, model, lead=None):
        super().__init__(model, slots=1, context=CONTEXT, length=LENGTH, lead=lead)
        self.is_open = asyncio.Event()
        self.is_open.set()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = self.listener.getsockname()
        self.runner = asyncio.Runner()
        serving = serve_tokens.serve(self, TOKENIZER, self.listener)
        self.task = self.runner.get_loop().create_task(serving)

    async def deliver(self, message):
        await self.is_open.wait()
        await super().deliver(message)

    def during(self, coroutine):
        return self.runner.run(asyncio.wait_for(coroutine, WAIT_LIMIT))

    async def replies_to(self, line):
        reader, writer = await asyncio.open_connection(*self.address)
        writer.write(line)
        await writer.drain()
        replies = []
        while not replies or "text" in replies[-1]:
            replies.append(json.loads(await reader.readline()))
        writer.close()
        return replies


@pytest.fixture(scope="module")
def server():
    server = Server(make_model(END_OF_TEXT))
    with server.runner:
        yield server
        assert not server.task.done()
        assert not server.requests


def test_the_program_has_no_host_callback(server):
    targets = set(re.findall(r'custom_call_target="([^"]+)"', server.program.as_text()))
    feed_calls = {"ferry_infeed_poll", "ferry_infeed_try_read", "ferry_outfeed_write"}
    assert {target for target in targets if not target.startswith("__cublas")} == feed_calls


def test_a_whole_answer_is_decoded_while_another_thread_holds_the_gil(server):
    async def hold_the_gil():
        await collect(server.generate([1]))  # So the launch is past its Python.
        total = server.outputs.stats().written + len(tokens)
        prompt = np.pad(np.int32([2]), (0, CONTEXT - 1))
        deadline, interval = time.monotonic() + WAIT_LIMIT, sys.getswitchinterval()
        sys.setswitchinterval(1000)
        try:
            server.orders.put((0, serve_tokens.Job(-1, prompt, 1, LENGTH)))
            while (written := server.outputs.stats().written) < total:
                assert time.monotonic() < deadline, f"{total - written} tokens never came"
        finally:
            sys.setswitchinterval(interval)
        return [server.outputs.get(WAIT_LIMIT).value[1].item() for _ in tokens]

    tokens = expected_tokens([2])
    assert server.during(hold_the_gil()) == tokens


def test_clients_wait_their_turn_and_each_answer_ends_where_it_should(server):
    prompts = ["The new telescope will", "The ferry service will", "a " * (CONTEXT - 2) + "é"]
    ordinary, ended, cut = (expected_tokens(TOKENIZER.encode(p).ids) for p in prompts)
    assert (len(ordinary), len(cut)) == (LENGTH, 1)
    assert ended[-1] == END_OF_TEXT
    assert len(ended) < LENGTH

    async def ask_together():
        return await asyncio.gather(*(collect(demo.ask(server.address, p)) for p in prompts))

    assert list(map("".join, server.during(ask_together()))) == list(map(expected_text, prompts))


def test_the_loop_runs_on_alone_and_its_stale_tokens_reach_nobody(server):
    async def leave_and_be_replaced():
        server.is_open.clear()
        orders, messages = server.orders.stats().written, server.outputs.stats().written
        leaver = asyncio.create_task(collect(server.generate([1])))
        await until(lambda: server.orders.stats().written == orders + 1)
        # This blocks the event loop, and the whole answer comes all the same.
        wait_until(lambda: server.outputs.stats().written == messages + len(expected_tokens([1])))

        leaver.cancel()
        successor = asyncio.create_task(collect(server.generate([2])))
        await until(lambda: server.orders.stats().written == orders + 3)
        server.is_open.set()
        return await successor

    assert server.during(leave_and_be_replaced()) == expected_tokens([2]) != expected_tokens([1])


def test_a_client_that_hangs_up_while_it_waits_gets_no_slot(server):
    async def leave_the_queue():
        server.is_open.clear()
        orders = server.orders.stats().written
        clients = []
        for prompt in "abc":
            clients.append(asyncio.create_task(collect(demo.ask(server.address, prompt))))
            await until(lambda: len(server.requests) == len(clients))
        clients.pop(1).cancel()
        await until(lambda: len(server.requests) == 2)
        server.is_open.set()
        texts = ["".join(await client) for client in clients]
        return texts, server.orders.stats().written - orders

    assert server.during(leave_the_queue()) == ([expected_text("a"), expected_text("c")], 2)


def test_a_slow_reader_does_not_keep_its_slot(server):
    async def overtake():
        slow = server.generate([1])
        start = await anext(slow)
        quick = await collect(server.generate([2]))
        return [start, *await collect(slow)], quick

    assert server.during(overtake()) == (expected_tokens([1]), expected_tokens([2]))


@pytest.mark.parametrize(
    ("line", "error"),
    [
        (b"\r\n", "the prompt has 0 tokens, not 1 to 11"),
        (b"a " * (CONTEXT - 1) + b"a\n", "the prompt has 12 tokens, not 1 to 11"),
        (b"a" * 20_000_000 + b"\n", "the prompt is too long"),
        (b"\xff\n", "'utf-8' codec can't decode byte 0xff"),
    ],
    ids=["empty", "beyond the context", "beyond the buffers", "no UTF-8"],
)
def test_a_bad_prompt_gets_an_error(server, line, error):
    (reply,) = server.during(server.replies_to(line))
    assert reply["error"].startswith(error)


@pytest.mark.parametrize("line", [b"a\n", b"a", b"\xef\xbb\xbfa\r\n", b"a\nand more\n"])
def test_a_client_that_closes_only_its_sending_side_is_answered(server, line):
    async def close_early():
        server.is_open.clear()
        reader, writer = await asyncio.open_connection(*server.address)
        writer.write(line)
        writer.write_eof()
        probe = await reader.readexactly(1)
        server.is_open.set()
        replies = probe + await reader.read()
        writer.close()
        return list(map(json.loads, replies.splitlines()))

    *pieces, last = server.during(close_early())
    assert "".join(piece["text"] for piece in pieces) == expected_text("a")
    assert last == {"done": True}


def test_a_failure_of_the_loop_ends_every_client():
    async def fail():
        server.is_open.clear()
        clients = asyncio.gather(server.replies_to(b"a\n"), server.replies_to(b"b\n"))
        await until(lambda: len(server.requests) == 2 and server.orders.stats().read == 1)
        server.orders.cancel("the device is on fire")
        assert await clients == [[{"error": "the server has stopped"}]] * 2
        await server.task

    server = Server(make_model(layers=0))
    with server.runner, pytest.raises(ExceptionGroup) as raised:
        server.during(fail())
    assert raised.group_contains(jax.errors.JaxRuntimeError, match="the device is on fire")


def test_stopping_the_server_ends_a_busy_loop():
    async def stop():
        server.is_open.clear()
        client = asyncio.create_task(server.replies_to(b"a\n"))
        await until(lambda: server.outputs.stats().written == 2)
        server.task.cancel()
        assert await client == [{"error": "the server has stopped"}]
        await asyncio.get_running_loop().shutdown_default_executor()  # It waits for the launch.

    server = Server(make_model(layers=0), lead=1)
    with server.runner:
        server.during(stop())
    assert server.outputs.stats().written == 2 < LENGTH


AS_MAIN = """
    import runpy
    sys.path.append(sys.argv.pop(1))
    import gpt2
    from support import tiny_gpt2 as tiny

    model = gpt2.Model(jax.device_put(tiny.make_weights()), 0, tiny.HEADS, -1)
    gpt2.load = lambda source: (model, tiny.Tokenizer())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    runpy.run_module("serve_tokens", run_name="__main__")
"""


def test_a_port_that_is_taken_is_reported_in_a_line(server, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["serve_tokens.py", f"--port={server.address[1]}"])
    with pytest.raises(SystemExit, match="serve_tokens: .* already in use"):
        serve_tokens.main()


def test_ctrl_c_ends_the_server_quietly(start_python):
    child = start_python(AS_MAIN, EXAMPLES, "--slots=1", "--context=8", "--length=2")
    address = "127.0.0.1", int(child.stdout.readline().removeprefix("listening on 127.0.0.1:"))
    with socket.create_connection(address, WAIT_LIMIT) as silent:
        assert asyncio.run(collect(demo.ask(address, "a")))
        child.send_signal(signal.SIGINT)
        assert json.load(silent.makefile()) == {"error": "the server has stopped"}
    out, errors = child.communicate(timeout=WAIT_LIMIT)
    assert (out, backend.without_plugin_logs(errors)) == ("", "")
    assert child.returncode == 0
