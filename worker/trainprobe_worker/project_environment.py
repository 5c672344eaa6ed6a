"""Builds a project's virtual environment with uv, from its lock or requirements file."""

import contextlib
import hashlib
import json
import os
import posixpath
import re
import shutil
import signal
import site
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import distributions
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlparse

from filelock import FileLock, Timeout

from trainprobe.failure import Failure
from trainprobe.workspace.changes import remove
from trainprobe.workspace.workspace import prepend_path
from trainprobe_common import archive, limits
from trainprobe_worker.environment import JobEnvironment

_DEPENDENCY_FILES = ("uv.lock", "pylock.toml", "requirements.txt")
# Beside the dependency file, these choose the Python, the index, and what `-e .` depends on.
_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "uv.toml", ".python-version")
_TICK_SECONDS = 0.1


class BuildFailed(Exception):
    def __init__(self, file: str, output: str) -> None:
        start = re.search(r"^\s*(error:|\N{MULTIPLICATION SIGN})", output, re.MULTILINE)
        error = re.sub(
            r"[\u2500-\u25ff\N{MULTIPLICATION SIGN}]",
            " ",
            output[start.start() :] if start else output,
        )
        cause = f"uv could not build the environment of {file}: {' '.join(error.split())}"
        self.failure = Failure(cause=cause, traceback=output)


@dataclass(frozen=True)
class ProjectEnvironment:
    bundle: bytes
    #: The lock or requirements file's path in the bundle.
    file: PurePosixPath
    job: JobEnvironment

    @classmethod
    def find(
        cls, bundle: bytes, cwd: PurePosixPath, job: JobEnvironment
    ) -> "ProjectEnvironment | None":
        """Find the nearest dependency file at or above `cwd`, which is relative to the project."""
        names = archive.list_files(bundle)
        files = (folder / name for folder in (cwd, *cwd.parents) for name in _DEPENDENCY_FILES)
        return next((cls(bundle, file, job) for file in files if str(file) in names), None)

    @cached_property
    def folder(self) -> Path:
        """The environment's folder, named by a hash of every file that the build depends on."""
        names, digest = archive.list_files(self.bundle), hashlib.sha256(sys.executable.encode())
        wanted = [str(self.file), *(str(self.file.with_name(name)) for name in _BUILD_FILES)]
        for name in filter(names.__contains__, wanted):  # the loop appends to `wanted`
            content = archive.read_file(self.bundle, name, limits.BUNDLE_BYTES)
            digest.update(f"{name} {len(content)} ".encode() + content)
            if name.endswith((".txt", ".in")):  # as in `-r base.txt`, `./a.whl` and `-e ./lib`
                for word in re.findall(r"[\w./+-]+", content.decode(errors="replace")):
                    path = posixpath.join(posixpath.dirname(name), word)
                    inside = (posixpath.normpath(f"{path}/{each}") for each in ("", *_BUILD_FILES))
                    wanted += [each for each in inside if each in names and each not in wanted]
        return self.job.settings.home.resolve() / "environments" / digest.hexdigest()[:16]

    def build(self, on_tick: Callable[[], None]) -> None:
        """Build the environment, unless it exists. `on_tick` is called meanwhile, and may raise."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with _locked(self.folder.with_suffix(".lock"), on_tick):
            if self._record.exists():
                return
            remove(self.folder)
            # In a copy, since a build writes into its source.
            source = self.folder / "source"
            archive.unpack(self.bundle, source)
            self.job.grant_to_job_user(self.folder)
            for words in self._uv_commands():
                self._run_uv(words, source / self.file.parent, on_tick)
            self._add_worker_packages()
            packages = list(self._project_packages(source))
            remove(source)
            (draft := self._record.with_suffix(".part")).write_text(json.dumps(packages))
            draft.rename(self._record)

    def variables(self, project: Path) -> dict[str, str]:
        """Return the variables that activate it, and import the project's code from `project`."""
        inherited = self.job.variables
        packages = [str(project / each) for each in json.loads(self._record.read_text())]
        paths = os.pathsep.join(filter(None, [*packages, inherited.get("PYTHONPATH")]))
        return {
            "PATH": prepend_path(str(self._venv / "bin"), self.job.path),
            "VIRTUAL_ENV": str(self._venv),
            "UV_PROJECT_ENVIRONMENT": str(self._venv),
            "UV_NO_SYNC": "1",
            "PYTHON_EXEC": str(self._venv / "bin/python"),  # in case torchrun is the worker's
        } | ({"PYTHONPATH": paths} if paths else {})

    @property
    def _venv(self) -> Path:
        return self.folder / "venv"

    @property
    def _record(self) -> Path:
        """The file that marks a finished build. Without it, an interrupted build starts over."""
        return self.folder / "own-packages.json"

    def _uv_commands(self) -> list[list[str]]:
        if self.file.name == "uv.lock":
            return [["sync", "--frozen"]]
        install = ["pip", "install", "--python", str(self._venv), "-r", self.file.name]
        return [["venv", str(self._venv)], install]

    def _run_uv(self, words: list[str], cwd: Path, on_tick: Callable[[], None]) -> None:
        """Run uv as the job's user and with its variables, since a build runs project code."""
        if (uv := shutil.which("uv", path=self.job.path)) is None:
            raise BuildFailed(str(self.file), "The worker has no uv. Run `pip install uv` there.")
        overrides = {
            "PATH": self.job.path,
            "UV_PROJECT_ENVIRONMENT": str(self._venv),
            "UV_PYTHON_PREFERENCE": "system",
            "NO_COLOR": "1",
        }
        with subprocess.Popen(
            [uv, *words],
            cwd=cwd,
            env=self.job.variables | overrides,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **self.job.identity,
        ) as process:
            try:
                while (output := _poll_output(process)) is None:
                    on_tick()
            except BaseException:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise
        if process.returncode:
            raise BuildFailed(str(self.file), output)

    def _add_worker_packages(self) -> None:
        """Fall back on the worker's packages, since a project may omit our client or torch."""
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(self._venv)}))
        if packages.is_dir():  # it is the same version of Python
            lines = (f"import site; site.addsitedir({each!r})\n" for each in site.getsitepackages())
            (packages / "~worker.pth").write_text("".join(lines))

    def _project_packages(self, source: Path) -> Iterator[str]:
        """Yield the project's folders that were installed as packages, as by `-e .`."""
        for each in distributions(path=list(map(str, self._venv.glob("lib/*/site-packages")))):
            origin = json.loads(each.read_text("direct_url.json") or "{}")
            folder = Path(unquote(urlparse(origin.get("url", "")).path))
            if "dir_info" in origin and folder.is_relative_to(source):
                code = folder / "src" if (folder / "src").is_dir() else folder
                yield from (str(path.relative_to(source)) for path in dict.fromkeys([code, folder]))


def _poll_output(process: subprocess.Popen[bytes]) -> str | None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        return process.communicate(timeout=_TICK_SECONDS)[0].decode(errors="replace")
    return None


@contextlib.contextmanager
def _locked(path: Path, on_tick: Callable[[], None]) -> Iterator[None]:
    """Hold a file lock, since another slot may be building the same environment."""
    lock = FileLock(path)
    while not lock.is_locked:
        try:
            lock.acquire(timeout=_TICK_SECONDS)
        except Timeout:
            on_tick()
    try:
        yield
    finally:
        lock.release()
