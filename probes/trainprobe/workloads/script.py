"""A training script and its arguments, as something to probe."""

import ast
import os
import re
import shlex
import symtable
import sys
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from trainprobe.errors import OptionError, WorkloadError
from trainprobe.examples import EXAMPLES
from trainprobe.workloads.project import project_root
from trainprobe.workloads.targets import DEFAULT_FACTORY, locate

#: A longer run is refused: its rates alone would take minutes to work out.
MOST_STEPS = 20_000_000


@dataclass(frozen=True)
class Script:
    """A training script, to be probed as it is. docs/scripts.md says how.

    `path` is a file, or a module's name as `python -m` takes it. `args` are the script's own
    arguments. `lr_flag` names the flag that sets the rate, and `steps` gives the real run's
    optimizer steps, for when they cannot be found. `shown_as` is what the command calls the
    file, where `path` is a copy of it.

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

    def __post_init__(self) -> None:
        try:
            words = split_words(self.args) if isinstance(self.args, str) else map(str, self.args)
        except ValueError as error:
            raise OptionError(f"The script's arguments cannot be read: {error}.") from None
        object.__setattr__(self, "args", tuple(words))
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
        return name if is_module else None

    @property
    def command(self) -> str:
        start = ["-m", self.module] if self.module else [self.shown_as or os.fspath(self.path)]
        return shlex.join(["python", *start, *self.args])

    def find(self) -> Path:
        """The file that would run, without running anything."""
        if self.module is None:
            return locate(self.path).file
        if file := _module_file(self.module, [Path.cwd(), *map(Path, sys.path)], "__main__.py"):
            return file
        raise WorkloadError(
            f"There is no module {self.module} (looked from {Path.cwd()}). Stand where "
            f"`python -m {self.module}` works, or name a .py file."
        )

    def project(self) -> Path:
        """The folder of its code. A module's reaches up to where `python -m` is run."""
        root, here = project_root(self.find()), Path.cwd().resolve()
        return here if self.module and root.is_relative_to(here) else root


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


def _module_file(name: str, folders: list[Path], in_package: str) -> Path | None:
    for folder in folders:
        stem = folder.joinpath(*name.split("."))
        for file in (stem / in_package, Path(f"{stem}.py")):
            if os.access(file, os.R_OK):
                return file.resolve()
    return None
