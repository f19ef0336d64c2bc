"""Reads the calls, collectives and control flow out of the text of a scheduled HLO module."""

import dataclasses
import itertools
import re

_COMPUTATION = re.compile(r"^(ENTRY )?(%\S+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"^ +(?:ROOT )?(%\S+) = (.*?) ([a-z][a-z-]*)\((.*)$", re.MULTILINE)
_NAME = re.compile(r"%[\w.-]+")
# XLA may put a `ferry_is_running` anywhere, since it has no side effect.
_TARGET = re.compile(r'custom_call_target="ferry_(?!is_running)(?:infeed_|outfeed_)?(\w+)"')
_COLLECTIVE = re.compile(
    r"(all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(-start)?"
)
_PASS_THROUGH = ("call", "async-start")


@dataclasses.dataclass
class Instruction:
    name: str
    shape: str
    opcode: str
    rest: str  # Its operands and attributes.

    def mentions(self):
        return _NAME.findall(self.rest)


class Module:
    def __init__(self, text):
        assert "is_scheduled=true" in text.partition("\n")[0]
        self._computations = {}
        for is_entry, name, body in _COMPUTATION.findall(text):
            self._computations[name] = [Instruction(*found) for found in _INSTRUCTION.findall(body)]
            if is_entry:
                self._entry = name

    def outline(self):
        """What runs, in order, as in "read while(all-reduce write) conditional(write | )".

        It leaves out whatever has no ferry call or collective in it.
        """
        return self._outline_of_all(self._entry)

    def _outline_of_all(self, computation):
        return " ".join(filter(None, map(self._outline_of, self._computations[computation])))

    def _outline_of(self, instruction):
        if found := _TARGET.search(instruction.rest) or _COLLECTIVE.fullmatch(instruction.opcode):
            return found[1]
        if instruction.opcode.endswith("-done"):
            return ""
        parts = [self._outline_of_all(name) for name in self._called_by(instruction)]
        inside = " | ".join(filter(None, parts))
        if not inside or instruction.opcode in _PASS_THROUGH:
            return inside
        return f"{instruction.opcode}({inside})"

    def _called_by(self, instruction):
        return [name for name in instruction.mentions() if name in self._computations]

    def _makes_calls(self, instruction):
        inner = (self._computations[name] for name in self._called_by(instruction))
        return bool(_TARGET.search(instruction.rest)) or any(
            map(self._makes_calls, itertools.chain(*inner))
        )

    def feeds(self):
        """The feeds that the entry computation reads and writes, in order."""
        texts = (instruction.rest for instruction in self._computations[self._entry])
        return [name for text in texts for name in re.findall(r'feed = \\?"(\w+)', text)]

    def calls_in_order_by_luck(self):
        """The calls, or loops and branches with calls, that do not depend on the one before."""
        loose = []
        for instructions in self._computations.values():
            followers = None  # The latest call, and whatever depends on it.
            for instruction in instructions:
                follows = followers is None or not followers.isdisjoint(instruction.mentions())
                if self._makes_calls(instruction):
                    loose += [] if follows else [instruction.name]
                    followers = {instruction.name}
                elif followers and follows:
                    followers.add(instruction.name)
        return loose

    def ahead_of_the_end_by_luck(self):
        """The calls and collectives, or what holds them, that the last call does not depend on."""
        instructions = self._computations[self._entry]
        *others, last = (each for each in instructions if self._outline_of(each))
        needed = {last.name}
        for instruction in reversed(instructions):
            if instruction.name in needed:
                needed.update(instruction.mentions())
        return [each.name for each in others if each.name not in needed]

    def count_kernels(self):
        """Those of the entry computation and what it calls, where each fusion is one."""

        def count(computation):
            return sum(
                sum(map(count, self._called_by(each)))
                if each.opcode == "call"
                else each.opcode in ("fusion", "copy")
                for each in self._computations[computation]
            )

        return count(self._entry)

    def loop_steps(self):
        """The instructions in the bodies of loops."""
        everything = itertools.chain(*self._computations.values())
        loops = (instruction for instruction in everything if instruction.opcode == "while")
        bodies = (re.search(r"body=(%[\w.-]+)", loop.rest)[1] for loop in loops)
        return [instruction for body in bodies for instruction in self._computations[body]]
