"""One start of a command that is being probed: it changes no file, and uploads nothing."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from trainprobe.errors import ProbeError
from trainprobe.hook import startup
from trainprobe.hook.sandbox import trackers
from trainprobe.hook.sandbox.plan import VARIABLE, Overlay, Plan, is_inside
from trainprobe.workspace import mirroring
from trainprobe.workspace.changes import remove
from trainprobe.workspace.workspace import ISOLATION, SANDBOX_ARGUMENTS, put_first

_DEVICES = ["/dev", "/proc", "/sys"]


@dataclass(frozen=True)
class Traceless:
    """Give `Popen` the `words`, with `variables` as the whole environment, in `cwd`."""

    words: list[str]
    variables: dict[str, str]
    cwd: Path
    plan: Plan

    def loaded(self) -> None:
        """Call it once the script has loaded its data, at its first backward pass."""
        Path(self.plan.loaded).touch()

    def with_real_paths(self, text: str) -> str:
        """For a traceback or a file's name: in a mirror, the command knows other paths."""
        return text.replace(self.plan.tree, "")


@contextmanager
def traceless(words: Sequence[str], project: Path) -> Iterator[Traceless]:
    """From the present working folder. End the command's processes before the block ends."""
    cwd, project = Path.cwd(), project.resolve()
    if is_inside(str(project), _DEVICES):
        raise ProbeError(f"A probe cannot keep {project} from being changed. Move it to a disk.")
    folder = Path(tempfile.mkdtemp(prefix="trainprobe-")).resolve()
    try:
        tree, shared = folder / "tree", folder / "shared"
        shared.mkdir()
        real = [*_DEVICES, str(shared)]
        plan = Plan(str(tree), ["/"], real, str(cwd), [], False, str(shared))
        variables = os.environ | trackers.VARIABLES
        if mounted := _mounted(plan, [cwd, project, Path.home(), *_paths_in(words)]):
            plan = mounted
        else:
            remove(tree)
            plan = mirroring.mirror_disk(plan._replace(real=[*_DEVICES, str(folder)]), project)
            tops = "|".join(re.escape(str(top)) for top in {cwd, project} - {Path("/")})
            inside = re.compile(rf"(?<![\w./-])(?=({tops})(?![\w.-]))")
            words = [words[0], *(inside.sub(plan.tree, word) for word in words[1:])]
            variables |= mirroring.variables(plan)
        variables |= {VARIABLE: plan.to_json(), "PWD": plan.cwd}
        variables["PYTHONPATH"] = put_first(startup.SITE_FOLDER, variables.get("PYTHONPATH"))
        yield Traceless(
            [sys.executable, *SANDBOX_ARGUMENTS, *words], variables, Path(plan.cwd), plan
        )
    finally:
        remove(folder)


def _mounted(plan: Plan, places: list[Path]) -> Plan | None:
    """The plan with overlays, if they can be mounted. `places` are where writes are likely."""
    status = Path(plan.cwd).stat()
    # In a user namespace, an overlay cannot copy a folder of another user or group.
    is_foreign = os.geteuid() and (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())
    if sys.platform != "linux" or os.environ.get(ISOLATION) == "copy" or is_foreign:
        return None
    for place in filter(os.path.isdir, places):
        Path(plan.tree + str(place.resolve())).mkdir(parents=True, exist_ok=True)
    try:
        os.setxattr(plan.tree, "user.trainprobe", b"")  # an overlay marks folders so
    except OSError:
        return None
    (work := Path(plan.tree).with_name("work")).mkdir()
    plan = plan._replace(overlays=[Overlay("/", ["/"], plan.tree, str(work))])
    command = [sys.executable, *SANDBOX_ARGUMENTS]
    tried = subprocess.run(command, env={VARIABLE: plan.to_json()}, capture_output=True)
    return None if tried.returncode else plan


def _paths_in(words: Sequence[str]) -> list[Path]:
    named = [Path(word.rpartition("=")[2]) for word in words]
    return [folder for path in named for folder in (path, *path.parents)]
