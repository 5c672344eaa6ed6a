"""A drop-in replacement for `wandb` that records each `wandb.init` as a tracked run.

It supports `init`, `log`, `config`, `summary`, `define_metric`, `watch`, `save`, artifacts,
`alert`, `finish` and the media classes, with W&B's arguments. Any other call warns once and does
nothing. W&B need not be installed.

Example:
    import trainprobe_client.wandb as wandb

    with wandb.init(project="demo", config={"lr": 0.1}):
        wandb.log({"loss": 2.3})
"""

import hashlib
import re
import sys
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any

from trainprobe import OptionError
from trainprobe.hook import ranks
from trainprobe.hook.capture.wandb.module import Wandb
from trainprobe.hook.capture.wandb.run import Run
from trainprobe.hook.capture.wandb.unsupported import Inert, warn_once
from trainprobe_client import TrackedRun, track
from trainprobe_client.sending.launched import Job
from trainprobe_client.transport import Transport, run_path
from trainprobe_common.credentials import find_credentials
from trainprobe_common.errors import ClientError, Refused
from trainprobe_common.schemas import as_name

_LOOKUP_TIMEOUT_SECONDS = 5


def __getattr__(name: str) -> Any:
    """Let type checkers accept any name. At run time, the stand-in replaces this module."""


class _TrackedRunSink:
    """Passes a wandb run's data to a tracked run."""

    def __init__(self, run: TrackedRun) -> None:
        self._run, self.alert, self.finish = run, run.alert, run.finish

    def log(self, values: Mapping[str, Any], step: int, *, relative: bool) -> None:
        self._run._log(values, step, relative=relative)

    def configure(self, **fields: Any) -> None:
        self._run._configure(**fields)

    def save(self, path: Path, name: str) -> None:
        self._run.save(path, name)


def _start(options: dict[str, Any]) -> Run:
    if options["mode"] == "disabled":
        run = Run(Inert(), id=options["id"], disabled=True)
        run.config.update(options["config"])
        return run
    for name in ("sync_tensorboard", "resume_from", "fork_from"):
        if options.get(name):
            warn_once(f"`wandb.init({name}=...)` is not supported, and is ignored")
    run_id = _run_id(options["project"], options["id"])
    may_resume = options["resume"] not in (None, False, "never")
    earlier = _fetch_earlier_run(run_id) if may_resume else None
    if earlier is None and options["resume"] == "must":
        raise OptionError(
            f"There is no run `{options['id']}` to resume in this project. "
            'Check `id` and `project`, or use resume="allow".'
        )
    labels = {key: as_name(str(options[key] or "")) or None for key in ("name", "project", "group")}
    tracked = track(
        **labels,  # type: ignore[arg-type]
        config=options["config"],
        tags=[as_name(str(tag)) for tag in options["tags"] or () if tag],
        resume=None if earlier is None else run_id,
        id=run_id,
    )
    if tracked.link:
        print(f"trainprobe: {tracked.link}", file=sys.stderr, flush=True)
    known = earlier or {}
    attributes = {"id": options["id"], "url": tracked.link, "resumed": earlier is not None}
    run = Run(_TrackedRunSink(tracked), step=known.get("step"), **attributes)
    dict.update(run.config, known.get("params", {}) | options["config"])
    dict.update(run.summary, known.get("values", {}))
    tracked._before_finish = lambda error: run.flush(files=error is None)
    return run


def _run_id(project: str | None, given: str) -> str:
    """Map a wandb id to a run id. An id that the script chose is unique only within its project."""
    is_generated = re.fullmatch("[0-9a-f]{16}", given)
    return given if is_generated else hashlib.sha256(f"{project}/{given}".encode()).hexdigest()[:16]


def _fetch_earlier_run(run_id: str) -> dict[str, Any] | None:
    """Fetch the step, params and values of the run to resume.

    Return `None` if there is no such run, and an empty dict if the server cannot be asked.
    """
    if Job.present() or ranks.rank():
        return {}
    transport = Transport(find_credentials(None, None), timeout=_LOOKUP_TIMEOUT_SECONDS, retries=0)
    try:
        view = transport.request("GET", run_path(run_id, "/view"), params={"buckets": 1}).json()
    except ClientError as error:
        return None if isinstance(error, Refused) and error.status == HTTPStatus.NOT_FOUND else {}
    finally:
        transport.close()
    series = (
        each for name, each in view["report"]["series"].items() if not name.startswith("system/")
    )
    step = max((int(max(each["step"])) + 1 for each in series if each.get("step")), default=0)
    return {"step": step, "params": view["run"]["params"], "values": view["run"]["values"]}


sys.modules[__name__] = Wandb(__name__, _start)
