"""Loading the factory that a target names, such as `train.py:workload`, and calling it."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from trainprobe.errors import WorkloadError, suggest
from trainprobe.examples import EXAMPLES
from trainprobe.tracebacks import is_library_file
from trainprobe.workloads.project import project_root
from trainprobe.workloads.workload import Workload

DEFAULT_FACTORY = "workload"
Factory = Callable[..., Any]
_TYPES = {int: "a whole number", float: "a number", bool: "true or false"}


class FileTarget(NamedTuple):
    file: Path
    factory: str


def locate(target: str | os.PathLike[str]) -> FileTarget:
    """Parse `file.py[:factory]` and find the file, without running anything."""
    text = os.fspath(target)
    path, colon, factory = text.rpartition(":")
    if not (colon and factory.isidentifier()):
        path, factory = text, DEFAULT_FACTORY
    file = Path(path).expanduser()
    if file.suffix != ".py":
        raise WorkloadError(
            f"`{text}` is neither a .py file nor a built-in example. Name a file as "
            f"train.py or train.py:factory, or one of: {', '.join(EXAMPLES)}."
        )
    if not file.is_file():
        raise WorkloadError(f"There is no file {path} (looked from {Path.cwd()}). Check the path.")
    return FileTarget(file.resolve(), factory)


@contextmanager
def load(target: object) -> Iterator[Factory]:
    """Yield the target's factory. Its file and that file's siblings are importable meanwhile."""
    if isinstance(target, str) and target in EXAMPLES:
        yield importlib.import_module(f"trainprobe.examples.{target}").workload
    elif isinstance(target, str | os.PathLike):
        file, name = locate(target)
        with _imported(file) as module:
            yield _as_factory(_find(module, name, file))
    else:
        yield _as_factory(target)


def project_of(target: object) -> Path | None:
    """Return the root of the project that holds the target's code, if it has a user's file."""
    if isinstance(target, str | os.PathLike):
        return None if target in EXAMPLES else project_root(locate(target).file)
    file = inspect.getsourcefile(target) if inspect.isfunction(target) else None
    is_users = file and Path(file).is_file() and not is_library_file(file)
    return project_root(Path(file).resolve()) if file and is_users else None


def takes(factory: Factory, name: str) -> bool:
    return name in inspect.signature(factory).parameters


def argument(factory: Factory, params: Mapping[str, Any], name: str) -> Any:
    """Return the value that the factory gets for an argument: the param, or else its default."""
    return params.get(name, inspect.signature(factory).parameters[name].default)


def _check_names(factory: Factory, params: Mapping[str, Any]) -> None:
    signature = inspect.signature(factory)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    for name in params:
        if name not in signature.parameters and not takes_any:
            hint = suggest(name, signature.parameters)
            raise WorkloadError(f"The workload's factory takes no param `{name}`. {hint}")
    try:
        signature.bind(**params)
    except TypeError as error:
        raise WorkloadError(
            f"The workload's factory cannot be called: {error}. Give it a default, or a param."
        ) from None


def call(factory: Factory, params: Mapping[str, Any]) -> Any:
    """Call a factory. If a param has the wrong type, name it, as an error in torch would not."""
    _check_names(factory, params)
    doubts = []
    for name, parameter in inspect.signature(factory).parameters.items():
        stated = next((t for t in _TYPES if parameter.annotation in (t, t.__name__)), None)
        wanted, value = stated or type(parameter.default), params.get(name)
        if wanted not in _TYPES or value is None or isinstance(value, wanted | int):
            continue
        doubt = f"The param `{name}` is {value!r}, but the factory takes {_TYPES[wanted]} there."
        # Another type may be intended, such as "auto" where the default is 32, or "inf" for a
        # float.
        if stated and isinstance(value, str) and value not in ("inf", "-inf"):
            raise WorkloadError(doubt)
        doubts.append(doubt)
    try:
        return factory(**params)
    except (TypeError, ValueError) as error:
        if not doubts:
            raise
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
        raise WorkloadError(f"{doubts[0]} That may be why it raised {cause}") from error


def _as_factory(target: object) -> Factory:
    # A bare model is callable too. Wrapped, it gets the error that explains what a workload is.
    return target if callable(target) and not hasattr(target, "forward") else lambda: target


def _find(module: ModuleType, name: str, file: Path) -> object:
    found = getattr(module, name, None)
    if callable(found) or isinstance(found, Mapping | Workload):
        return found
    functions = [
        key
        for key, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__ and key[0] != "_"
    ]
    hint = f" Or name another as {file.name}:NAME. {suggest(name, functions)}" if functions else ""
    raise WorkloadError(
        f"{file.name} has no factory `{name}`. Define `def {name}():` and return "
        f"dict(model=..., optimizer=..., train=..., loss=...).{hint}"
    )


@contextmanager
def _imported(file: Path) -> Iterator[ModuleType]:
    """Import the file under its real name, which spawned DataLoader workers need.

    Afterwards the project's modules are forgotten, so that the next run sees any edits.
    """
    top = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    root = project_root(file)
    folders = list(dict.fromkeys([top, file.parent, root, root / "src", Path.cwd()]))
    parts = (*file.parent.relative_to(top).parts, file.stem.replace(".", "_"))
    name = ".".join(parts)
    if parts[0] in sys.stdlib_module_names or _is_installed(sys.modules.get(parts[0]), top):
        name = f"_workload_{parts[-1]}"

    path_before, modules_before = sys.path[:], dict(sys.modules)
    sys.path[:0] = [str(folder) for folder in folders if folder.is_dir()]
    importlib.invalidate_caches()
    try:
        yield _execute(name, file)
    finally:
        new = [key for key in sys.modules if key not in modules_before]
        from_project = {
            key for key in new if "." not in key and _lies_in(sys.modules[key], folders)
        }
        sys.path[:] = path_before
        for key in [name, *(key for key in new if key.partition(".")[0] in from_project)]:
            sys.modules.pop(key, None)
        if name in modules_before:
            sys.modules[name] = modules_before[name]


def _execute(name: str, file: Path) -> ModuleType:
    if package := name.rpartition(".")[0]:
        importlib.import_module(package)
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Compiled afresh: cached bytecode misses an edit of the same length in the same second.
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    return module


def _lies_in(module: ModuleType, folders: list[Path]) -> bool:
    """Return whether a top-level module or package lies directly in one of the folders."""
    attributes = getattr(module, "__dict__", {})
    places = attributes.get("__path__") or [attributes.get("__file__")]
    return any(place and Path(place).parent in folders for place in places)


def _is_installed(module: ModuleType | None, folder: Path) -> bool:
    return module is not None and not _lies_in(module, [folder])
