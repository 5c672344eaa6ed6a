"""A training script, or a whole command that starts one, as something to probe."""

import ast
import os
import re
import shlex
import shutil
import subprocess
import symtable
import sys
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from importlib.util import find_spec
from pathlib import Path

from trainprobe.errors import OptionError, WorkloadError
from trainprobe.examples import EXAMPLES
from trainprobe.tracebacks import is_library_file
from trainprobe.workloads.finished_run import FinishedRun
from trainprobe.workloads.launchers import MODULE_FLAGS, is_assignment, program_index
from trainprobe.workloads.project import project_root
from trainprobe.workloads.targets import DEFAULT_FACTORY, locate

MAX_STEPS = 10**10
_HAS_TORCH = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"


@dataclass(frozen=True)
class Script:
    """A training script, to be probed without changes. See docs/guides/scripts.md.

    Args:
        path: A `.py` file, or a module's name as `python -m` takes it.
        args: The script's arguments, as a list of words or as one string.
        lr_flag: The flag that sets the learning rate, if the probe does not find it.
        steps: The real run's optimizer steps, if the probe does not find them.
        shown_as: The file's name in commands and messages, where `path` is a copy of it.
        launcher: The words before `path` in a whole command, as `from_command` finds them. With
            `None`, Python starts the script.
        replaced: Pairs of a file's path and the text that the probed script is to read from it.
            The file itself is not changed.
        finished_runs: The script's tracked runs, newest first. The command line and the worker
            get these from the server.

    Raises:
        OptionError: If `args` or `launcher` cannot be split into words, or `steps` is not a
            positive whole number.

    Example:

        >>> Script("train.py", ["--name", "first try"]).command
        "python train.py --name 'first try'"
        >>> Script("package.train", "epochs=3 model=small").command
        'python -m package.train epochs=3 model=small'
    """

    path: str | os.PathLike[str]
    args: Sequence[str] = ()
    _: KW_ONLY
    lr_flag: str | None = None
    steps: int | None = None
    shown_as: str | None = None
    launcher: Sequence[str] | None = None
    replaced: tuple[tuple[str, str], ...] = ()
    finished_runs: Sequence[FinishedRun] = field(default=(), compare=False, repr=False)

    @classmethod
    def from_command(
        cls, command: str | Sequence[str], *, lr_flag: str | None = None, steps: int | None = None
    ) -> "Script":
        """Describe a whole training command, such as one that starts with `torchrun`.

        Args:
            command: A list of words, or one string. No shell runs it.
            lr_flag: The flag that sets the learning rate, if the probe does not find it.
            steps: The real run's optimizer steps, if the probe does not find them.

        Returns:
            A script, with the command split into `launcher`, `path` and `args`.

        Raises:
            OptionError: If the command is empty, or has a shell operator such as `&&`.

        Example:
            >>> script = Script.from_command("torchrun --nproc-per-node 2 train.py --epochs 3")
            >>> script.launcher, script.name, script.args
            (('torchrun', '--nproc-per-node', '2'), 'train.py', ('--epochs', '3'))
            >>> Script.from_command("SEED=1 bash go.sh").words
            ('env', 'SEED=1', 'bash', 'go.sh')
        """
        words = _words_of(command, "The command")
        if not (words and words[0]):
            raise OptionError("The command is empty. Give one such as `python train.py`.")
        if operator := next((w for w in words if w in ("&&", "||", "|", ";", ">", "2>&1")), None):
            raise OptionError(
                f"No shell runs the command, so `{operator}` would be passed on as a word. Put the "
                "line in a file, and give `bash FILE`."
            )
        words = ("env", *words) if is_assignment(words[0]) else words
        at = program_index(words)
        return cls(words[at], words[at + 1 :], lr_flag=lr_flag, steps=steps, launcher=words[:at])

    def __post_init__(self) -> None:
        object.__setattr__(self, "args", _words_of(self.args, "The script's arguments"))
        if self.launcher is not None:
            object.__setattr__(self, "launcher", _words_of(self.launcher, "The launcher"))
        object.__setattr__(self, "path", os.fspath(self.path))
        if self.steps is not None and not (
            isinstance(self.steps, int) and 1 <= self.steps <= MAX_STEPS
        ):
            raise OptionError(
                f"`steps` must be a whole number from 1 to {MAX_STEPS:,}, not {self.steps!r}."
            )

    @property
    def module(self) -> str | None:
        """The module's name, if the script is run as one."""
        name = os.fspath(self.path)
        is_module = not name.endswith(".py") and all(map(str.isidentifier, name.split(".")))
        is_asked = self.launcher is None or not MODULE_FLAGS.isdisjoint(self.launcher)
        return name if is_module and is_asked and not name.endswith(".sh") else None

    @property
    def words(self) -> tuple[str, ...]:
        """The words of the whole command, before `resolved` chooses which `python` is meant."""
        return (*self._prefix, os.fspath(self.path), *self.args)

    @property
    def command(self) -> str:
        """The command as one line for a shell."""
        return shlex.join(self.command_words)

    @property
    def command_words(self) -> list[str]:
        """The words of the command as the user would type them, with `shown_as` for the path."""
        return [*self._prefix, self.shown_as or os.fspath(self.path), *self.args]

    @property
    def name(self) -> str:
        """The script's name in messages."""
        path = self.shown_as or os.fspath(self.path)
        is_inline = self.launcher and re.fullmatch(r"-\w*c", self.launcher[-1])
        return Path(self._prefix[-2] if is_inline and len(self._prefix) > 1 else path).name

    @property
    def _prefix(self) -> Sequence[str]:
        if self.launcher is not None:
            return self.launcher
        return ("python", "-m") if self.module else ("python",)

    def resolved(self) -> list[str]:
        """Return the words to execute, with a leading `python` replaced by its full path."""
        return resolve_python(self.words, or_current=self.launcher is None)

    def file(self) -> Path | None:
        """Return the user's file that would run, or `None` if a whole command names none here."""
        if self.launcher is None:
            return self.find()
        if self.module:
            return _module_file(self.module, [Path.cwd(), Path.cwd() / "src"], "__main__.py")
        is_path = self.launcher or os.sep in os.fspath(self.path)
        is_there = is_path and os.access(self.path, os.F_OK) and Path(self.path).is_file()
        return Path(self.path).resolve() if is_there else None

    def find(self) -> Path:
        """Return the Python file that would run, or raise `WorkloadError` if there is none."""
        if self.module is None:
            return locate(self.path).file
        if file := _module_file(self.module, [Path.cwd(), *map(Path, sys.path)], "__main__.py"):
            return file
        raise WorkloadError(
            f"There is no module {self.module} (looked from {Path.cwd()}). Run this from a folder "
            f"where `python -m {self.module}` works, or name a .py file."
        )

    def project(self) -> Path:
        """Return the root folder of the script's code.

        For a module, or a whole command outside a git repository, that is the current folder if the
        code lies below it.
        """
        here, file = Path.cwd().resolve(), self.file()
        is_command = self.launcher is not None
        if not file or (is_command and (file.suffix != ".py" or is_library_file(str(file)))):
            return project_root(here / "any")
        root = project_root(file)
        is_loose = (
            is_command and not (root / ".git").exists() and not Path.home().is_relative_to(here)
        )
        return here if (self.module or is_loose) and root.is_relative_to(here) else root


def resolve_python(
    words: Sequence[str], *, or_current: bool = False, path: str | None = None
) -> list[str]:
    """Replace a leading `python` with the interpreter that a shell would find on `path` or PATH.

    If there is no `python`, `python3` is used. With `or_current`, this process's interpreter is
    used if the shell's has no torch. That is for the short form `train.py`, which names no Python.
    """
    if words[0] != "python":
        return list(words)
    uses_current = or_current and not shell_has_torch(path)
    return [sys.executable if uses_current else _shells_python(path) or "python", *words[1:]]


def shell_has_torch(path: str | None = None) -> bool:
    if (python := _shells_python(path)) is None:
        return False
    if Path(python).parent == Path(sys.executable).parent:
        return find_spec("torch") is not None
    asked = subprocess.run([python, "-c", _HAS_TORCH], input=b"", capture_output=True)
    return asked.returncode == 0


def _shells_python(path: str | None) -> str | None:
    found = shutil.which("python", path=path) or shutil.which("python3", path=path)
    return found and str(Path(found).absolute())  # a venv's symlink must not be resolved


def _words_of(given: str | Sequence[str], what: str) -> tuple[str, ...]:
    try:
        return tuple(split_words(given) if isinstance(given, str) else map(str, given))
    except ValueError as error:
        raise OptionError(f"{what} cannot be read: {error}.") from None


def split_words(text: str) -> list[str]:
    r"""Split the text as a shell would, including lines that are continued with a backslash.

    >>> split_words("--name 'a b' \\\r\n  --fast")
    ['--name', 'a b', '--fast']
    """
    return shlex.split(re.sub(r"\\\r?\n", "", text))


def as_script(target: object) -> Script | None:
    """Return the script that a target names, or `None` if it names a factory."""
    if isinstance(target, Script):
        return target
    if not isinstance(target, str | os.PathLike) or target in EXAMPLES:
        return None
    file, _ = locate(target)
    names_a_factory = not os.fspath(target).endswith(".py")
    return None if names_a_factory or has_factory(file) else Script(target)


def has_factory(file: Path, seen: frozenset[Path] = frozenset()) -> bool:
    """Return whether the file defines or imports `workload`, even through `import *`."""
    source = file.read_bytes()
    try:
        tree = ast.parse(source, file)
    except (SyntaxError, ValueError):
        return True  # loading it as a factory reports the error
    tree.body = list(filter(_may_make_a_factory, tree.body))
    for symbol in symtable.symtable(ast.unparse(tree), str(file), "exec").get_symbols():
        if symbol.get_name() == DEFAULT_FACTORY and (symbol.is_assigned() or symbol.is_imported()):
            return True
    starred = (
        _module_file(node.module or "", [*file.parents, Path.cwd()], "__init__.py")
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.names[0].name == "*"
    )
    return any(
        has_factory(other, seen | {file}) for other in starred if other and other not in seen
    )


def _may_make_a_factory(statement: ast.stmt) -> bool:
    """Rule out a script's own variable `workload`: a constant, or one in its main block."""
    match statement:
        case ast.Assign(value=ast.Constant() | ast.JoinedStr()):
            return False
        case ast.If(test=test, orelse=[]):
            return ast.unparse(test) != "__name__ == '__main__'"
    return True


def _module_file(name: str, folders: list[Path], in_package: str) -> Path | None:
    for folder in folders:
        stem = folder.joinpath(*name.split("."))
        for file in (stem / in_package, Path(f"{stem}.py")):
            if os.access(file, os.R_OK):
                return file.resolve()
    return None
