"""Collect the files of a workload's project, and pack them for upload."""

import hashlib
import itertools
import os
import socket
import subprocess
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import cast, get_args

from trainprobe.tracebacks import is_library_file
from trainprobe.words import counted, size
from trainprobe.workloads.code_digest import code_digest
from trainprobe.workloads.project import project_files, project_root
from trainprobe.workloads.script import Script, as_script, shell_has_torch
from trainprobe.workloads.targets import locate
from trainprobe_common import archive, limits
from trainprobe_common.errors import BundleError
from trainprobe_common.schemas import BundleRef, Code, Git, Origin, ScriptCall, checked
from trainprobe_common.schemas.jobs import ShellVariable

_REMEDY = (
    "Name what the job does not need in a .trainprobeignore file there. A worker on this machine "
    "still finds those files; others read data from their TRAINPROBE_DATA folder."
)


@dataclass(frozen=True)
class Bundle:
    """The files of a project to upload. `sizes` has the size of each, by its path from `root`."""

    root: Path
    file: str
    sizes: dict[str, int]
    #: Whether a worker on this machine should use the shell's Python instead of its own.
    uses_shell: bool = True

    @classmethod
    def around(cls, file: Path | None, root: Path | None = None) -> "Bundle":
        """List the project that contains `file`, or else the working folder. No file is read."""
        root = root or project_root(file or Path.cwd().resolve() / "any")
        paths = {
            *filter(None, [file]),
            *itertools.islice(project_files(root), limits.BUNDLE_FILES + 1),
        }
        sizes = {path.relative_to(root).as_posix(): path.stat().st_size for path in sorted(paths)}
        return cls(root, file.relative_to(root).as_posix() if file else "", sizes)

    def __str__(self) -> str:
        total = size(sum(self.sizes.values()))
        return f"{counted(len(self.sizes), 'file')} ({total}) from {self.root}"

    def check(self) -> None:
        """Raise `BundleError` if the project has too many files or bytes to upload."""
        if len(self.sizes) > limits.BUNDLE_FILES:
            raise BundleError(f"{self.root} holds over {limits.BUNDLE_FILES:,} files. {_REMEDY}")
        if sum(self.sizes.values()) > limits.BUNDLE_BYTES:
            largest = sorted(self.sizes, key=self.sizes.__getitem__, reverse=True)[:5]
            listed = ", ".join(f"{name} ({size(self.sizes[name])})" for name in largest)
            raise BundleError(
                f"The upload would be {self}, and the limit is {size(limits.BUNDLE_BYTES)}. "
                f"The largest: {listed}. {_REMEDY}"
            )

    @cached_property
    def content(self) -> bytes:
        self.check()
        try:
            paths = {name: self.root / name for name in self.sizes}
            return archive.pack(
                archive.Member(name, path.read_bytes(), os.access(path, os.X_OK))
                for name, path in paths.items()
            )
        except (OSError, UnicodeError) as error:
            raise BundleError(
                f"A file in {self.root} cannot be packed: {error}. {_REMEDY}"
            ) from None

    @cached_property
    def reference(self) -> BundleRef:
        names = get_args(ShellVariable) if self.uses_shell else ()
        shell = {name: os.environ[name] for name in names if os.environ.get(name)}
        return BundleRef(
            digest=archive.digest_of(self.content),
            file=self.file,
            git=git_state(self.root) if (self.root / ".git").exists() else None,
            code_digest=code_digest(self.root),
            origin=Origin(
                machine=machine_id(), root=str(self.root), cwd=str(Path.cwd()), shell=shell
            ),
        )


def gather(target: str | os.PathLike[str] | Script) -> tuple[Bundle, Code]:
    """Return the project of a factory or a script, and the description of how a job runs it."""
    script = as_script(target)
    if script is None:
        file, factory = locate(cast("str", target))
        return Bundle.around(file), Code(factory=factory)
    hints = {"lr_flag": script.lr_flag, "steps": script.steps}
    if script.launcher is not None:
        main, root = script.file(), script.project()
        is_in_project = main and main.is_relative_to(root) and not is_library_file(str(main))
        call = checked(ScriptCall, {"command": script.words} | hints)
        return Bundle.around(main if is_in_project else None, root), Code(script=call)
    if script.module and is_library_file(str(script.find())):
        raise BundleError(
            f"{script.module} is an installed module, so it has no project to upload. Probe it "
            f"with `trainprobe run`, or submit the whole command: -- {script.command}"
        )
    call = checked(ScriptCall, {"path": script.path, "args": script.args} | hints)
    bundle = Bundle.around(script.find(), script.project())
    return replace(bundle, uses_shell=shell_has_torch()), Code(script=call)


def git_state(folder: Path) -> Git | None:
    """Return the folder's commit and whether it has changes, or `None` if git cannot tell."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch"]
    try:
        status = subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    lines = status.stdout.decode(errors="replace").splitlines()
    commit = lines[0].removeprefix("# branch.oid ")
    dirty = any(not line.startswith("#") for line in lines)
    return Git(commit=None if commit == "(initial)" else commit, dirty=dirty)


@cache
def machine_id() -> str:
    """Return an id for this machine. Containers of one image differ by their host names."""
    file = Path("/etc/machine-id")
    identity = socket.gethostname() + (file.read_text() if file.is_file() else "")
    return hashlib.sha256(identity.encode()).hexdigest()[:32]
