"""What a job process runs as: its interpreter, its user and its variables."""

import json
import os
import pwd
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from trainprobe import OptionError, __version__
from trainprobe.options import PROBES
from trainprobe.redaction import secret_values
from trainprobe_common.offers import HELPER
from trainprobe_worker.devices import Device
from trainprobe_worker.settings import WorkerSettings

# What any program needs, and what tunes or locates the libraries under torch.
_ALWAYS = (
    "PATH HOME USER LANG LC_* TZ TMPDIR LD_LIBRARY_PATH PYTHONPATH OMP_* MKL_* OPENBLAS_* CUDA_HOME"
)
_ASK = (
    "import importlib.util, json, trainprobe, trainprobe_worker.job as job;"
    "assert importlib.util.find_spec('torch'), 'torch is not installed';"
    f"helper = [{HELPER!r}] * bool(importlib.util.find_spec('trainprobe_worker.sharing'));"
    "print(json.dumps([trainprobe.__version__, [*job.PROBES, *helper]]))"
)


_HUNG_SECONDS = 300


def last_line(output: str) -> str:
    return (output.strip().splitlines() or ["no reason given"])[-1]


@dataclass(frozen=True)
class JobEnvironment:
    settings: WorkerSettings
    device: Device

    @property
    def python(self) -> str:
        return self.settings.python or sys.executable

    @property
    def path(self) -> str:
        """PATH, with that interpreter's programs first."""
        return os.pathsep.join([str(Path(self.python).parent), *os.get_exec_path()])

    @property
    def user(self) -> pwd.struct_passwd | None:
        name = self.settings.job_user
        try:
            return pwd.getpwnam(name) if name else None
        except KeyError:
            raise OptionError(f"There is no user `{name}`. Check TRAINPROBE_JOB_USER.") from None

    @property
    def variables(self) -> dict[str, str]:
        """Only those that are asked for, and never the server's, database's or broker's."""
        patterns = [*_ALWAYS.split(), *re.split(r"[,\s]+", self.settings.pass_env)]
        variables = {
            name: value
            for name, value in os.environ.items()
            if name in ("TRAINPROBE_CACHE_GB", "TRAINPROBE_ISOLATION")
            or (
                not name.startswith(("TRAINPROBE_", "CELERY_"))
                and name not in ("VIRTUAL_ENV", "CONDA_PREFIX")  # a job may use another
                and any(fnmatchcase(name, p) for p in patterns)
            )
        }
        variables["TRAINPROBE_HOME"] = str(self._home)
        variables["PYTHONIOENCODING"] = "utf-8:backslashreplace"
        variables["CUDA_VISIBLE_DEVICES"] = self.device.uuid
        # OpenMP's threads spin for milliseconds by default, and starve the server beside them.
        variables.setdefault("GOMP_SPINCOUNT", "20000")
        # Its default is in TMPDIR, which is emptied after each job.
        variables.setdefault("TORCHINDUCTOR_CACHE_DIR", str(self._home / "torchinductor"))
        if self.settings.data:
            variables["TRAINPROBE_DATA"] = str(self.settings.data.absolute())
        if user := self.user:
            variables |= {"HOME": str(self._home), "USER": user.pw_name}
        return variables

    @property
    def secrets(self) -> list[str]:
        """The values to mask in what a job prints."""
        return [*secret_values(self.variables), self.settings.token or ""]

    @property
    def identity(self) -> dict[str, Any]:
        """The options with which `Popen` starts a process as the job's user."""
        user = self.user
        return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if user else {}

    @property
    def popen_options(self) -> dict[str, Any]:
        return {"env": self.variables, **self.identity}

    def make_temporary_folder(self) -> Path:
        self.hand_over(folder := Path(tempfile.mkdtemp(prefix="trainprobe-job-")))
        return folder

    def hand_over(self, folder: Path) -> None:
        """Let the job write in a folder that the supervisor made."""
        if user := self.user:
            for parent, folders, files in os.walk(folder):
                for path in (Path(parent), *(Path(parent, name) for name in folders + files)):
                    os.chown(path, user.pw_uid, user.pw_gid, follow_symlinks=False)

    def check(self) -> list[str]:
        """The kinds of job that can run here. Raises if they can run none."""
        python, user = self.python, self.user
        if python == sys.executable and not user:
            return [*PROBES, HELPER, "command"]
        try:
            if user:
                self._home.mkdir(parents=True, exist_ok=True)
                os.chown(self._home, user.pw_uid, user.pw_gid)
            asked = subprocess.run(
                [python, "-P", "-c", _ASK], capture_output=True, text=True, **self.popen_options
            )
        except OSError as error:
            who = f" as {user.pw_name}" if user else ""
            raise OptionError(
                f"{python} cannot be started{who}: {error}. Check --python."
            ) from None
        if asked.returncode:
            reason = last_line(asked.stderr)
            raise OptionError(
                f"{python} cannot run jobs ({reason}). Install trainprobe {__version__} there."
            )
        version, kinds = json.loads(asked.stdout.splitlines()[-1])
        if version.split(".")[:2] != __version__.split(".")[:2]:
            raise OptionError(
                f"{python} has trainprobe {version}. Install {__version__} there, as here."
            )
        return [*kinds, "command"]

    def try_gpu(self) -> Device | str:
        """The device as a job's torch sees it, or why that cannot use it."""
        command = [self.python, "-P", "-m", "trainprobe_worker.cuda_check"]
        refusal = f"{self.device.slot} ({self.device.description}) cannot be used"
        try:
            asked = subprocess.run(
                command, capture_output=True, text=True, timeout=_HUNG_SECONDS, **self.popen_options
            )
        except subprocess.TimeoutExpired:
            return f"{refusal}: it does not answer. See what `nvidia-smi` says of it."
        if asked.returncode:
            return f"{refusal}: {last_line(asked.stderr)}"
        return self.device.model_copy(update=json.loads(asked.stdout.splitlines()[-1]))

    @property
    def _home(self) -> Path:
        home = self.settings.home.absolute()
        return home / "job-home" if self.settings.job_user else home
