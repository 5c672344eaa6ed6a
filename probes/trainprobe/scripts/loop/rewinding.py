"""The loops around a script's training step: how long they are, and starting them over."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

#: The built-in under which a rewritten script finds `Loops.run`.
HOOK = "__trainprobe_loop__"
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_CLOCK = re.compile(r"time(?!step)|elapsed|deadline|perf_counter|seconds|minutes|hours", re.I)
Place = tuple[str, int]


@dataclass(frozen=True, kw_only=True)
class Loop:
    frame: FrameType
    node: ast.For | ast.While

    @property
    def place(self) -> Place:
        return self.frame.f_code.co_filename, self.node.lineno

    @property
    def reads_clock(self) -> bool:
        """Whether a condition on which it ends speaks of time."""
        tests = [self.node.test] if isinstance(self.node, ast.While) else []
        for node in ast.walk(self.node):
            if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Break | ast.Return):
                tests.append(node.test)
        return any(_CLOCK.search(ast.unparse(test)) for test in tests)

    def holds(self, frame: FrameType, line: int) -> bool:
        return frame is self.frame and self.node.lineno <= line <= (self.node.end_lineno or 0)

    def turns(self) -> tuple[int, int] | None:
        """For a loop over a range: the turns that it has begun, and those that it has in all."""
        if not (isinstance(self.node, ast.For) and isinstance(self.node.target, ast.Name)):
            return None
        for call in ast.walk(self.node.iter):
            if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("range"):
                names = dict(self.frame.f_globals) | dict(self.frame.f_locals)
                with suppress(Exception):
                    turns = range(*(eval(ast.unparse(bound), names) for bound in call.args))
                    return turns.index(names[self.node.target.id]) + 1, len(turns)
        return None


def loops_around(frames: list[FrameType]) -> list[Loop]:
    """The loops in which these frames stand, the outermost first."""
    loops = []
    for frame in reversed(frames):
        with suppress(OSError):
            node: ast.AST | None = ast.parse(Path(frame.f_code.co_filename).read_bytes())
            found: list[Loop] = []
            while node := next(_children_at(node, frame.f_lineno), None):
                if isinstance(node, _SCOPES):
                    found = []
                elif isinstance(node, ast.For | ast.While):
                    found.append(Loop(frame=frame, node=node))
            loops += found
    return loops


def _children_at(node: Any, line: int) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.match_case):
            yield from _children_at(child, line)
        elif getattr(child, "lineno", line + 1) <= line <= getattr(child, "end_lineno", 0):
            yield child


class Loops:
    """Runs the `for` loops among these places, so that they need never end.

    Rewound, they start from their first items. Held, the innermost stays at its present turn, or
    repeats `period` turns, since a loop may tell by its count when to step.
    """

    def __init__(self, places: list[Place], *, longest: int, period: int) -> None:
        self.is_held = False
        self._places, self._period = places, period
        self._longest = max(1, longest // period) * period
        self._rewinds = 0

    def rewind(self) -> None:
        self._rewinds += 1

    def rewrite(self, source: bytes, file: str) -> ast.Module | bytes:
        """`for x in items` becomes `for x in HOOK(lambda: items, depth)`."""
        if all(file != own for own, _ in self._places):
            return source  # which compiles faster than its tree
        tree = ast.parse(source, file)
        for node in ast.walk(tree):
            if isinstance(node, ast.For) and (place := (file, node.lineno)) in self._places:
                text = f"{HOOK}(lambda: {ast.unparse(node.iter)}, {self._places.index(place)})"
                call = ast.parse(text, mode="eval").body
                for part in ast.walk(call):
                    ast.copy_location(part, node.iter)
                node.iter = call
        return tree

    def run(self, make: Callable[[], Iterable[Any]], depth: int) -> Iterator[Any]:
        is_innermost = depth == len(self._places) - 1
        while True:
            rewinds, count = self._rewinds, 0
            for count, item in enumerate(make(), start=1):
                yield item
                while self.is_held and is_innermost and type(item) is int:
                    yield from (*range(item + 1, item + self._period), item)
                # A held loop over batches is started over before its own count can end it.
                if self._rewinds != rewinds or (self.is_held and count % self._longest == 0):
                    break
            if not count or (depth and not (self.is_held and is_innermost)):
                return
