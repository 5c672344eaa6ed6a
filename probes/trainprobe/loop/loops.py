"""Finding the `for` and `while` loops that the script is in, from its frames and its source."""

import ast
import linecache
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from types import FrameType
from typing import Any

import torch

from trainprobe.tracebacks import is_trainprobe_file

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_CLOCK = re.compile(r"time(?!step)|elapsed|deadline|perf_counter|seconds|minutes|hours", re.I)
_TORCH = torch.__path__[0] + os.sep


@dataclass(frozen=True)
class SourceLoop:
    """A loop statement, and the frame that is running it."""

    frame: FrameType
    node: ast.For | ast.While

    @property
    def reads_clock(self) -> bool:
        """Whether a condition that ends the loop mentions time."""
        tests = [self.node.test] if isinstance(self.node, ast.While) else []
        for node in ast.walk(self.node):
            if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Break | ast.Return):
                tests.append(node.test)
        return any(_CLOCK.search(ast.unparse(test)) for test in tests)

    def progress(self) -> tuple[int, int] | None:
        """For a loop over a range, return the number of iterations begun and their total."""
        if not (isinstance(self.node, ast.For) and isinstance(self.node.target, ast.Name)):
            return None
        for call in ast.walk(self.node.iter):
            if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("range"):
                names = dict(self.frame.f_globals) | dict(self.frame.f_locals)
                with suppress(Exception):
                    indices = range(*(eval(ast.unparse(bound), names) for bound in call.args))
                    return indices.index(names[self.node.target.id]) + 1, len(indices)
        return None


def script_frames() -> list[FrameType]:
    """Return the current stack from the main module inwards, without torch's frames or ours."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe()
    while frame:
        if not (is_trainprobe_file(file := frame.f_code.co_filename) or file.startswith(_TORCH)):
            frames.insert(0, frame)
        is_main = frame.f_code.co_name == "<module>" and frame.f_globals["__name__"] == "__main__"
        frame = None if is_main else frame.f_back
    return frames


def loops_around() -> list[SourceLoop]:
    """Return the loops around the current line of each of the script's frames, outermost first."""
    loops = []
    for frame in script_frames():
        node: ast.AST | None = _parse_file(frame.f_code.co_filename)
        found: list[SourceLoop] = []
        while node := next(_children_at(node, frame.f_lineno), None):
            if isinstance(node, _SCOPES):
                found = []
            elif isinstance(node, ast.For | ast.While):
                found.append(SourceLoop(frame, node))
        loops += found
    return loops


@cache
def _parse_file(file: str) -> ast.Module:
    is_inline = file == "<string>" and "-c" in sys.orig_argv
    lines = (
        [sys.orig_argv[sys.orig_argv.index("-c") + 1]] if is_inline else linecache.getlines(file)
    )
    try:
        return ast.parse("".join(lines))
    except SyntaxError:  # the code was not compiled from that file
        return ast.parse("")


def _children_at(node: Any, line: int) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.match_case):
            yield from _children_at(child, line)
        elif getattr(child, "lineno", line + 1) <= line <= getattr(child, "end_lineno", 0):
            yield child
