"""Running one iteration of the script's training loop on demand.

The script itself stays where it stopped. Like a debugger, this module compiles the loop's
statements and executes them with the variables of the loop's frame. So any number of iterations can
be run, and the code after the loop never is.
"""

import ast
import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

from trainprobe.engine.state.snapshot import Snapshot
from trainprobe.loop.loops import SourceLoop
from trainprobe.loop.variables import Variables

_ITEM, _FINISHED, _LEAVE = "__trainprobe_item__", "__trainprobe_finished__", "__trainprobe_leave__"


class LeaveIteration(BaseException):
    """Ends an iteration early. With an argument, it stands for a `return` and ends the loop too.

    It is no `Exception`, so that the script's `except Exception` does not catch it.
    """


@dataclass(frozen=True)
class _Level:
    """One of the nested loops, compiled."""

    #: The iterable of a `for`, or the condition of a `while`.
    header: CodeType
    #: Assigns an item to the variables of a `for`.
    assign: CodeType | None
    #: The whole body of the innermost loop. For an outer loop, the statements before the inner one.
    body: CodeType


class LoopBody:
    """The body of the training loop, which can be executed again and again.

    Create it at the end of an optimizer step. `loops` are those around the step, outermost first.
    `rewind` rewinds the loaders' iterators.
    """

    def __init__(
        self, loops: list[SourceLoop], variables: Variables, rewind: Callable[[], None]
    ) -> None:
        self._rewind = rewind
        self.frame = frame = loops[-1].frame
        is_module = frame.f_locals is frame.f_globals
        self.names = frame.f_globals if is_module else {**frame.f_globals, **frame.f_locals}
        self.names[_LEAVE] = LeaveIteration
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
        self._iterations: Iterator[None] = iter(())

    def restart(self) -> None:
        """Restore the script's variables, and start its loops from the beginning."""
        self._start.restore_containers()
        self._rewind()
        self._iterations = iter(())

    def reset_carried_state(self) -> None:
        """Reset what one iteration passes on to the next, such as an RNN's hidden state."""
        self.names.update(self._carried)

    def repeat_innermost(self) -> None:
        """Run the innermost loop's body. Its counters go up by one, but the loop never ends."""
        level, counts = self._levels[-1], {name: self.names[name] + 1 for name in self._counters}
        if level.assign and not self._advance(len(self._levels) - 1):
            return
        self.names.update(counts)
        self._run(level.body)

    def run_next(self) -> None:
        """Run the iteration that would come next in the script. After the last one, start again."""
        if self._advance(0) and not self._run(self._levels[-1].body):
            self.restart()

    def _advance(self, depth: int) -> bool:
        """Move to the next iteration, starting the loop at `depth` again if it has ended.

        Returns whether there is an iteration to run.
        """
        if next(self._iterations, True) is None:
            return True
        if not depth and self._levels[0].assign is None:  # a `while` has counted to its end
            self.restart()
        self._iterations = self._walk(depth)
        return next(self._iterations, True) is None

    def _walk(self, depth: int) -> Iterator[None]:
        """Run the loops from `depth` inwards, and yield in place of the innermost one's body."""
        for _ in self._items(level := self._levels[depth]):
            if level is self._levels[-1]:
                yield
            elif self._run(level.body):
                yield from self._walk(depth + 1)
            else:
                return

    def _items(self, level: _Level) -> Iterator[None]:
        """Yield once for each iteration of one loop, with its variables assigned."""
        if level.assign is None:
            while eval(level.header, self.names):
                yield
            return
        for item in eval(level.header, self.names):
            self.names[_ITEM] = item
            exec(level.assign, self.names)
            yield

    def _run(self, body: CodeType) -> bool:
        """Execute a body, and return whether its loop would continue."""
        self.names[_FINISHED] = False
        try:
            exec(body, self.names)
        except LeaveIteration as leave:
            return not leave.args
        return bool(self.names[_FINISHED])


def _compile(node: ast.For | ast.While, inner: ast.stmt | None, file: str) -> _Level:
    def code(tree: Any, mode: str = "exec") -> CodeType:
        return compile(ast.fix_missing_locations(tree), file, mode, dont_inherit=True)

    statements = [s for s in node.body if not inner or (s.end_lineno or 0) < inner.lineno]
    # The body goes inside a loop of one iteration, so that `break` and `continue` still work.
    once: Any = ast.parse(f"for {_ITEM} in (0,): pass\nelse: {_FINISHED} = True")
    ast.increment_lineno(once, node.lineno - 1)
    once.body[0].body += [_ToModuleLevel().visit(copy.deepcopy(s)) for s in statements]
    if isinstance(node, ast.While):
        return _Level(code(ast.Expression(node.test), "eval"), None, code(once))
    assign = ast.copy_location(ast.Assign([node.target], ast.Name(_ITEM, ast.Load())), node.target)
    return _Level(
        code(ast.Expression(node.iter), "eval"), code(ast.Module([assign], [])), code(once)
    )


class _ToModuleLevel(ast.NodeTransformer):
    """Rewrites the statements that are valid only inside a function, such as `return`."""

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
