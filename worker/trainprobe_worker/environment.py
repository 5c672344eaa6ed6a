"""The interpreter, user and environment variables with which a job process runs."""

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

# Variables that any program needs, and those that configure or locate torch's libraries.
_ALWAYS_PASSED = (
    "PATH HOME USER LANG LC_* TZ TMPDIR LD_LIBRARY_PATH PYTHONPATH OMP_* MKL_* OPENBLAS_* CUDA_HOME"
)
_PRINT_VERSION_AND_PROBES = (
    "import importlib.util, json, trainprobe, trainprobe_worker.job as job;"
    "assert importlib.util.find_spec('torch'), 'torch is not installed';"
    "print(json.dumps([trainprobe.__version__, [*job.PROBES]]))"
)

_GPU_CHECK_SECONDS = 300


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
        """The job's environment: only allowed variables, and none of the service's credentials."""
        patterns = [*_ALWAYS_PASSED.split(), *re.split(r"[,\s]+", self.settings.pass_env)]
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
        # The default is in TMPDIR, which is deleted after each job.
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
        self.grant_to_job_user(folder := Path(tempfile.mkdtemp(prefix="trainprobe-job-")))
        return folder

    def grant_to_job_user(self, folder: Path) -> None:
        """Make the job's user the owner of a folder that the worker created."""
        if user := self.user:
            for parent, folders, files in os.walk(folder):
                for path in (Path(parent), *(Path(parent, name) for name in folders + files)):
                    os.chown(path, user.pw_uid, user.pw_gid, follow_symlinks=False)

    def check(self) -> list[str]:
        """Return the kinds of job that can run here. Raise if the interpreter cannot run jobs."""
        python, user = self.python, self.user
        if python == sys.executable and not user:
            return [*PROBES, HELPER, "command"]
        try:
            if user:
                self._home.mkdir(parents=True, exist_ok=True)
                os.chown(self._home, user.pw_uid, user.pw_gid)
            done = subprocess.run(
                [python, "-P", "-c", _PRINT_VERSION_AND_PROBES],
                capture_output=True,
                text=True,
                **self.popen_options,
            )
        except OSError as error:
            who = f" as {user.pw_name}" if user else ""
            raise OptionError(
                f"{python} cannot be started{who}: {error}. Check --python."
            ) from None
        if done.returncode:
            reason = last_line(done.stderr)
            raise OptionError(
                f"{python} cannot run jobs ({reason}). Install trainprobe {__version__} there."
            )
        version, kinds = json.loads(done.stdout.splitlines()[-1])
        if version.split(".")[:2] != __version__.split(".")[:2]:
            raise OptionError(
                f"{python} has trainprobe {version}. Install {__version__} there, as here."
            )
        return [*kinds, HELPER, "command"]

    def try_gpu(self) -> Device | str:
        """Return the device as a job's torch sees it, or the reason that torch cannot use it."""
        command = [self.python, "-P", "-m", "trainprobe_worker.cuda_check"]
        prefix = f"{self.device.slot} ({self.device.description}) cannot be used"
        try:
            done = subprocess.run(
                command,
                capture_output=True,
                text=True,
                timeout=_GPU_CHECK_SECONDS,
                **self.popen_options,
            )
        except subprocess.TimeoutExpired:
            return f"{prefix}: it does not respond. Check it with `nvidia-smi`."
        if done.returncode:
            return f"{prefix}: {last_line(done.stderr)}"
        return self.device.model_copy(update=json.loads(done.stdout.splitlines()[-1]))

    @property
    def _home(self) -> Path:
        home = self.settings.home.absolute()
        return home / "job-home" if self.settings.job_user else home
