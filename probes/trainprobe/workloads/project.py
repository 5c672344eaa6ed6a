"""Listing the files of the project that a script or a workload file belongs to."""

import itertools
import os
import subprocess
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from trainprobe.home import data_folder

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_TRAINPROBE_IGNORE = ".trainprobeignore"
_IGNORE_FILES = (".git/info/exclude", ".gitignore", _TRAINPROBE_IGNORE)
_SECRETS = tuple(
    """
    .env .env.* *.env .envrc .netrc _netrc .git-credentials .pypirc .npmrc .pgpass .my.cnf
    .ssh .gnupg *.pem *.key *.p12 *.pfx *.ppk id_rsa* id_dsa* id_ecdsa* id_ed25519*
    .aws .azure .kube .docker .boto .s3cfg .passwd-s3fs rclone.conf .databrickscfg .vault-token
    **/.config/gcloud **/.config/gh credentials.json client_secret*.json *service?account*.json
    **/huggingface/token **/huggingface/stored_tokens .huggingface .kaggle kaggle.json
    .comet.config clearml.conf **/.dvc/config.local **/.streamlit/secrets.toml .*_history
    """.split()  # noqa: SIM905
)
_LOCAL_ONLY = {".git", "__pycache__", ".DS_Store", ".ipynb_checkpoints", ".cache"}

Rules = list[tuple[Path, "GitIgnoreSpec"]]


def project_root(file: Path) -> Path:
    """Return the file's git root, or its folder if there is none or git ignores that folder."""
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
    """Yield the files below `root` that git would keep, apart from secrets and environments.

    A symbolic link is included only if it leads to one of those files.
    """
    links: list[Path] = []
    files: set[Path] = set()
    for path in itertools.chain(_walk(root, root, _global_rules(root)), committed_files(root)):
        if path.is_symlink():
            if path not in links:
                links.append(path)
        elif path not in files:
            files.add(path)
            yield path
    yield from (link for link in links if link.resolve() in files)


def holds_secrets(name: str) -> bool:
    """Return whether programs keep keys at this relative path. Such a file is never uploaded.

    >>> holds_secrets("deploy.PEM"), holds_secrets("a/.aws/config"), holds_secrets("tokens.txt")
    (True, True, False)
    """
    return _compiled(_SECRETS).match_file(name.lower())


def is_environment(folder: Path) -> bool:
    return any(os.access(folder / sign, os.F_OK) for sign in ("pyvenv.cfg", "conda-meta"))


def _walk(root: Path, folder: Path, inherited: Rules) -> Iterator[Path]:
    rules = inherited + _rules_in(folder)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except PermissionError:
        return
    for entry in entries:
        path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
        if _is_always_excluded(root, path) or _is_ignored(path, rules, is_folder=is_folder):
            continue
        if entry.is_file():
            yield path
        elif is_folder and not is_environment(path):
            yield from _walk(root, path, rules)


def committed_files(root: Path) -> Iterator[Path]:
    """Yield the files that git tracks. It does so even if they match its ignore patterns.

    Only a .trainprobeignore leaves one of them out.
    """
    if not (root / ".git").exists():
        return
    our_rules = cache(lambda folder: _rules_in(folder, [_TRAINPROBE_IGNORE]))
    for name in filter(None, _run_git(root, "ls-files", "-z", "--recurse-submodules").split("\0")):
        path = root / name
        folders = path.parents[: path.parents.index(root) + 1]
        rules = [rule for folder in reversed(folders) for rule in our_rules(folder)]
        is_left_out = _is_always_excluded(root, path) or _is_ignored(path, rules, is_folder=False)
        if path.is_file() and not is_left_out:
            yield path


def _is_always_excluded(root: Path, path: Path) -> bool:
    name = path.relative_to(root)
    # Hidden files in a home folder are other programs' settings, which hold their tokens.
    is_setting = path.parent == Path.home() and path.name.startswith((".", "Library"))
    is_local = is_setting or not _LOCAL_ONLY.isdisjoint(name.parts) or path == data_folder()
    return is_local or holds_secrets(name.as_posix())


def _global_rules(root: Path) -> Rules:
    settings = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    chosen = _run_git(root, "config", "--path", "core.excludesFile").strip()
    return _rules_in(root, [chosen or Path(settings, "git/ignore")])


def _run_git(root: Path, *words: str) -> str:
    """Return git's output, which is empty if git is missing or fails."""
    try:
        return os.fsdecode(subprocess.run(["git", *words], cwd=root, capture_output=True).stdout)
    except OSError:
        return ""


def _rules_in(folder: Path, names: Sequence[str | Path] = _IGNORE_FILES) -> Rules:
    lines = [
        line
        for file in (folder / name for name in names)
        if os.access(file, os.R_OK) and file.is_file()
        for line in _lines(file.read_bytes())
        if _is_pattern(line)
    ]
    return [(folder, _compiled(tuple(lines)))] if lines else []


@cache
def _compiled(lines: tuple[str, ...]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec  # slow to import, and tracking does not need it

    return GitIgnoreSpec.from_lines(lines)


def _lines(content: bytes) -> list[str]:
    # PowerShell's `echo data > .trainprobeignore` writes UTF-16.
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return content.decode(encoding, errors="replace").splitlines()


def _is_pattern(line: str) -> bool:
    """Return whether the line is well formed. Git skips one that is not."""
    try:
        _compiled((line,))
    except ValueError:
        return False
    return True


def _is_ignored(path: Path, rules: Rules, *, is_folder: bool) -> bool:
    for folder, spec in reversed(rules):
        is_ignored = spec.check_file(path.relative_to(folder).as_posix() + "/" * is_folder).include
        if is_ignored is not None:
            return is_ignored
    return False
