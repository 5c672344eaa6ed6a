"""Which files make up the project that a workload file belongs to."""

import os
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

_IGNORE_FILES = (".gitignore", ".trainprobeignore")
# No ignore file can bring these back: they are secrets, or belong to one machine.
_NEVER = GitIgnoreSpec.from_lines(
    [".git", ".env", ".env.*", "*.env", ".envrc", "__pycache__", ".DS_Store", ".ipynb_checkpoints"]
)

Rules = list[tuple[Path, GitIgnoreSpec]]


def project_root(file: Path) -> Path:
    """The file's git root; or its own folder, if there is none or git ignores that folder."""
    root = next((folder for folder in file.parents if (folder / ".git").exists()), None)
    if root is None:
        return file.parent
    rules: Rules = []
    for folder in reversed(file.parents[: file.parents.index(root) + 1]):
        if _is_ignored(folder, rules, is_folder=True):
            return file.parent
        rules += _rules_in(folder)
    return root


def project_files(root: Path) -> Iterator[Path]:
    """Regular files below `root`, in a fixed order, less ignored ones and environments.

    A link counts only if it leads to a file of the project.
    """
    links: list[Path] = []
    files: set[Path] = set()
    for path in _walk(root, []):
        if path.is_symlink():
            links.append(path)
        else:
            files.add(path)
            yield path
    yield from (link for link in links if link.resolve() in files)


def _walk(folder: Path, inherited: Rules) -> Iterator[Path]:
    rules = inherited + _rules_in(folder)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except PermissionError:
        return
    for entry in entries:
        path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
        if _NEVER.match_file(entry.name) or _is_ignored(path, rules, is_folder=is_folder):
            continue
        if entry.is_file():
            yield path
        elif is_folder and not _is_environment(path):
            yield from _walk(path, rules)


def _rules_in(folder: Path) -> Rules:
    lines = [
        line
        for file in (folder / ".git/info/exclude", *(folder / name for name in _IGNORE_FILES))
        if os.access(file, os.R_OK) and file.is_file()
        for line in _lines(file.read_bytes())
        if _is_pattern(line)
    ]
    return [(folder, GitIgnoreSpec.from_lines(lines))] if lines else []


def _lines(content: bytes) -> list[str]:
    # PowerShell's `echo data > .trainprobeignore` writes UTF-16.
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return content.decode(encoding, errors="replace").splitlines()


def _is_pattern(line: str) -> bool:
    """Like git, pass over a malformed line."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True


def _is_ignored(path: Path, rules: Rules, *, is_folder: bool) -> bool:
    for folder, spec in reversed(rules):
        verdict = spec.check_file(path.relative_to(folder).as_posix() + "/" * is_folder).include
        if verdict is not None:
            return verdict
    return False


def _is_environment(folder: Path) -> bool:
    return any(os.access(folder / sign, os.F_OK) for sign in ("pyvenv.cfg", "conda-meta"))
