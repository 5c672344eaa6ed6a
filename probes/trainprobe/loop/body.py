"""One turn of the script's training loop, as something to call.

The script itself stays where it stopped. Like a debugger, this runs the loop's statements in the
variables of its frame. So a turn can be taken any number of times, and what follows the loop never
runs.
"""

import ast
import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

from trainprobe.engine.state.snapshot import Snapshot
from trainprobe.loop.loops import Loop
from trainprobe.loop.variables import Variables

_ITEM, _FINISHED, _LEAVE = "__trainprobe_item__", "__trainprobe_finished__", "__trainprobe_leave__"


class Leave(BaseException):
    """Ends a turn part-way. The script's `except Exception` lets it pass."""


@dataclass(frozen=True)
class _Level:
    """One loop of the nest, compiled."""

    #: What a `for` goes over, or the condition of a `while`.
    header: CodeType
    #: Assigns an item to the variables of a `for`.
    assign: CodeType | None
    #: Of the innermost loop, all of its body. Of another, what comes before the next loop.
    body: CodeType


class LoopBody:
    """`loops` are those around a step, the outermost first. Make it at the end of a step."""

    def __init__(self, loops: list[Loop], variables: Variables, reopen: Callable[[], None]) -> None:
        self._reopen = reopen
        self.frame = frame = loops[-1].frame
        is_module = frame.f_locals is frame.f_globals
        self.names = frame.f_globals if is_module else {**frame.f_globals, **frame.f_locals}
        self.names[_LEAVE] = Leave
        self.variables = variables.with_scope(self.names, frame)
        nodes = [loop.node for loop in loops if loop.frame is frame]
        pairs = zip(nodes, [*nodes[1:], None], strict=True)
        self._levels = [_compile(*pair, frame.f_code.co_filename) for pair in pairs]
        targets = ast.walk(nodes[-1].target) if isinstance(nodes[-1], ast.For) else ()
        named = (node.id for node in targets if isinstance(node, ast.Name))
        self._counters = [name for name in named if type(self.names.get(name)) is int]
        names = (node for node in ast.walk(nodes[-1]) if isinstance(node, ast.Name))
        assigned = {
            node.id for node in names if isinstance(node.ctx, ast.Store)
        } & self.names.keys()
        self._carried = {
            n: self.names[n] for n in assigned if type(self.names[n]) not in (int, bool)
        }
        self._start = Snapshot([], shallow=self.variables.containers())
        self._turns: Iterator[None] = iter(())

    def restart(self) -> None:
        """Put the script's variables back as they were, and begin its loops again."""
        self._start.restore_containers()
        self._reopen()
        self._turns = iter(())

    def forget(self) -> None:
        """Take back what turns have handed on to later ones, such as a hidden state."""
        self.names.update(self._carried)

    def repeat(self) -> None:
        """Take a turn of the innermost loop, whose count goes on by one and never ends it."""
        level, counts = self._levels[-1], {name: self.names[name] + 1 for name in self._counters}
        if level.assign and not self._advance(len(self._levels) - 1):
            return
        self.names.update(counts)
        self._run(level.body)

    def go_on(self) -> None:
        """Take the next turn that the nest of loops would. At its end, it begins again."""
        if self._advance(0) and not self._run(self._levels[-1].body):
            self.restart()

    def _advance(self, depth: int) -> bool:
        if next(self._turns, True) is None:
            return True
        if not depth and self._levels[0].assign is None:  # a `while` has counted to its end
            self.restart()
        self._turns = self._walk(depth)
        return next(self._turns, True) is None

    def _walk(self, depth: int) -> Iterator[None]:
        for _ in self._items(level := self._levels[depth]):
            if level is self._levels[-1]:
                yield
            elif self._run(level.body):
                yield from self._walk(depth + 1)
            else:
                return

    def _items(self, level: _Level) -> Iterator[None]:
        if level.assign is None:
            while eval(level.header, self.names):
                yield
            return
        for item in eval(level.header, self.names):
            self.names[_ITEM] = item
            exec(level.assign, self.names)
            yield

    def _run(self, body: CodeType) -> bool:
        """Whether the loop would go on after it."""
        self.names[_FINISHED] = False
        try:
            exec(body, self.names)
        except Leave as leave:
            return not leave.args
        return bool(self.names[_FINISHED])


def _compile(node: ast.For | ast.While, inner: ast.stmt | None, file: str) -> _Level:
    def code(tree: Any, mode: str = "exec") -> CodeType:
        return compile(ast.fix_missing_locations(tree), file, mode, dont_inherit=True)

    statements = [s for s in node.body if not inner or (s.end_lineno or 0) < inner.lineno]
    # In a loop of one turn, `break` and `continue` keep their meaning.
    once: Any = ast.parse(f"for {_ITEM} in (0,): pass\nelse: {_FINISHED} = True")
    ast.increment_lineno(once, node.lineno - 1)
    once.body[0].body += [_OutsideItsFunction().visit(copy.deepcopy(s)) for s in statements]
    if isinstance(node, ast.While):
        return _Level(code(ast.Expression(node.test), "eval"), None, code(once))
    assign = ast.copy_location(ast.Assign([node.target], ast.Name(_ITEM, ast.Load())), node.target)
    return _Level(
        code(ast.Expression(node.iter), "eval"), code(ast.Module([assign], [])), code(once)
    )


class _OutsideItsFunction(ast.NodeTransformer):
    """Stands in for the statements that only a function may have."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Return):
            leave = ast.Call(ast.Name(_LEAVE, ast.Load()), [ast.Constant("return")], [])
            return ast.copy_location(ast.Raise(leave, None), node)
        if isinstance(node, ast.Global | ast.Nonlocal):
            return ast.copy_location(ast.Pass(), node)
        if isinstance(node, ast.Yield | ast.YieldFrom):
            return ast.copy_location(ast.Constant(None), node)
        if isinstance(node, ast.FunctionDef):  # a closure, whose outer variables are globals here
            node.body = [_as_global(s) if isinstance(s, ast.Nonlocal) else s for s in node.body]
            return node
        return self.generic_visit(node)


def _as_global(node: ast.Nonlocal) -> ast.Global:
    return ast.copy_location(ast.Global(node.names), node)
