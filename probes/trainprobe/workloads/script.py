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
from trainprobe.tracebacks import is_library
from trainprobe.workloads.finished_run import FinishedRun
from trainprobe.workloads.launchers import MODULE_FLAGS, is_assignment, program_index
from trainprobe.workloads.project import project_root
from trainprobe.workloads.targets import DEFAULT_FACTORY, locate

MOST_STEPS = 10**10
_HAS_TORCH = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"


@dataclass(frozen=True)
class Script:
    """A training script, to be probed as it is. docs/guides/scripts.md says how.

    `path` is a file, or a module's name as `python -m` takes it. `args` are the script's own
    arguments. `lr_flag` names the flag that sets the rate, and `steps` gives the real run's
    optimizer steps, for when they cannot be found. `shown_as` is what the command calls the
    file, where `path` is a copy of it. `launcher` is the words before `path` in a whole command,
    which `from_command` reads; with `None`, Python starts the script. `replaced` are files, each
    with the text that a probe is to find there in place of the user's. `finished_runs` are its
    tracked runs, the newest first, which the command line and a worker get from the server.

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
        """Any command that trains: a list of words, or one text. No shell runs it.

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
            isinstance(self.steps, int) and 1 <= self.steps <= MOST_STEPS
        ):
            raise OptionError(
                f"`steps` must be a whole number from 1 to {MOST_STEPS:,}, not {self.steps!r}."
            )

    @property
    def module(self) -> str | None:
        name = os.fspath(self.path)
        is_module = not name.endswith(".py") and all(map(str.isidentifier, name.split(".")))
        is_asked = self.launcher is None or not MODULE_FLAGS.isdisjoint(self.launcher)
        return name if is_module and is_asked and not name.endswith(".sh") else None

    @property
    def words(self) -> tuple[str, ...]:
        """The whole command. `python` is still that word: `resolved()` says which it means."""
        return (*self._start, os.fspath(self.path), *self.args)

    @property
    def command(self) -> str:
        return shlex.join(self.command_words)

    @property
    def command_words(self) -> list[str]:
        """As the user would type them."""
        return [*self._start, self.shown_as or os.fspath(self.path), *self.args]

    @property
    def name(self) -> str:
        """What messages call it."""
        path = self.shown_as or os.fspath(self.path)
        is_inline = self.launcher and re.fullmatch(r"-\w*c", self.launcher[-1])
        return Path(self._start[-2] if is_inline and len(self._start) > 1 else path).name

    @property
    def _start(self) -> Sequence[str]:
        if self.launcher is not None:
            return self.launcher
        return ("python", "-m") if self.module else ("python",)

    def resolved(self) -> list[str]:
        """The words to execute."""
        return resolved(self.words, or_own=self.launcher is None)

    def file(self) -> Path | None:
        """The user's file that would run. A whole command may have none, or find it elsewhere."""
        if self.launcher is None:
            return self.find()
        if self.module:
            return _module_file(self.module, [Path.cwd(), Path.cwd() / "src"], "__main__.py")
        is_path = self.launcher or os.sep in os.fspath(self.path)
        is_there = is_path and os.access(self.path, os.F_OK) and Path(self.path).is_file()
        return Path(self.path).resolve() if is_there else None

    def find(self) -> Path:
        """The Python file that would run, without running anything."""
        if self.module is None:
            return locate(self.path).file
        if file := _module_file(self.module, [Path.cwd(), *map(Path, sys.path)], "__main__.py"):
            return file
        raise WorkloadError(
            f"There is no module {self.module} (looked from {Path.cwd()}). Stand where "
            f"`python -m {self.module}` works, or name a .py file."
        )

    def project(self) -> Path:
        """The folder of its code. A module's or a whole command's reaches up to where it is run."""
        here, file = Path.cwd().resolve(), self.file()
        is_whole = self.launcher is not None
        if not file or (is_whole and (file.suffix != ".py" or is_library(str(file)))):
            return project_root(here / "any")
        root = project_root(file)
        is_loose = (
            is_whole and not (root / ".git").exists() and not Path.home().is_relative_to(here)
        )
        return here if (self.module or is_loose) and root.is_relative_to(here) else root


def resolved(words: Sequence[str], *, or_own: bool = False, path: str | None = None) -> list[str]:
    """The command, with a leading `python` as the shell's: from `path`, or else from PATH.

    `python3` stands in where there is no `python`. With `or_own`, so does this process's
    interpreter where the shell's has no torch: the short form `train.py` names no Python.
    """
    if words[0] != "python":
        return list(words)
    is_own = or_own and not shell_has_torch(path)
    return [sys.executable if is_own else _shells_python(path) or "python", *words[1:]]


def shell_has_torch(path: str | None = None) -> bool:
    if (python := _shells_python(path)) is None:
        return False
    if Path(python).parent == Path(sys.executable).parent:
        return find_spec("torch") is not None
    asked = subprocess.run([python, "-c", _HAS_TORCH], input=b"", capture_output=True)
    return asked.returncode == 0


def _shells_python(path: str | None) -> str | None:
    found = shutil.which("python", path=path) or shutil.which("python3", path=path)
    return found and str(Path(found).absolute())  # not resolved: a link is how it knows its venv


def _words_of(given: str | Sequence[str], what: str) -> tuple[str, ...]:
    try:
        return tuple(split_words(given) if isinstance(given, str) else map(str, given))
    except ValueError as error:
        raise OptionError(f"{what} cannot be read: {error}.") from None


def split_words(text: str) -> list[str]:
    r"""As a shell would, with its continued lines.

    >>> split_words("--name 'a b' \\\r\n  --fast")
    ['--name', 'a b', '--fast']
    """
    return shlex.split(re.sub(r"\\\r?\n", "", text))


def as_script(target: object) -> Script | None:
    """The script that a target stands for. A file that has a factory is not one."""
    if isinstance(target, Script):
        return target
    if not isinstance(target, str | os.PathLike) or target in EXAMPLES:
        return None
    file, _ = locate(target)
    names_a_factory = not os.fspath(target).endswith(".py")
    return None if names_a_factory or has_factory(file) else Script(target)


def has_factory(file: Path, seen: frozenset[Path] = frozenset()) -> bool:
    """Whether the file binds the default factory's name, itself or by importing `*`."""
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
    """A script may have a variable of that name, for a constant or in its main block."""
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
