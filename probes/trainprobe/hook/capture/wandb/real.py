"""Mirror a script's calls to the real wandb, which keeps working as the script configured it."""

import contextlib
import glob
import io
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ...patching import wrap
from ..tapping import listen, tap
from .config import AttributeDict
from .files import Artifact
from .module import Wandb
from .recorded import start
from .run import Run
from .unsupported import warn_once

_RUNS = "wandb.sdk.wandb_run:Run", "wandb.sdk.lib.noop_run:NoopRun"
#: The stand-in run that mirrors each real run, by the real run's id.
_mirrors: dict[str, Run] = {}


def install() -> None:
    if isinstance(sys.modules["wandb"], Wandb):
        return
    wrap("wandb:init", _init)
    wrap("wandb:login", _login)
    for kind in _RUNS:
        # `watch` calls `_log`. These are tapped first, since they change or delete their inputs.
        for name in ("log", "_log", "finish", "_finish"):
            tap(f"{kind}.{name}", _run_listener(name.lstrip("_")), before=True)
        for name in ("define_metric", "save", "alert"):
            tap(f"{kind}.{name}", _run_listener(name))
    for name in ("update", "setdefaults", "__setitem__", "__setattr__"):
        tap(f"wandb.sdk.wandb_config:Config.{name}", _record_config)
    tap("wandb.sdk.wandb_summary:SummaryDict.update", _record_summary)
    for name in ("add_file", "add_dir"):
        tap(f"wandb.sdk.artifacts.artifact:Artifact.{name}", _artifact_listener(name))


def _init(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    def signed_in_or_offline() -> Any:
        with _suppress_login_error():
            return real(*args, **kwargs)
        warn_once("wandb is not signed in, so it runs offline")
        return real(*args, **kwargs | {"mode": "offline"})

    return listen("wandb", signed_in_or_offline, _start_mirror)


def _login(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with _suppress_login_error():
        return real(*args, **kwargs)
    return False


@contextlib.contextmanager
def _suppress_login_error() -> Iterator[None]:
    """Suppress wandb's error about a missing API key, and keep it from prompting for one."""
    stdin, sys.stdin = sys.stdin, io.StringIO()
    try:
        yield
    except sys.modules["wandb"].errors.UsageError as error:
        if not re.search("api.key.*configured", str(error), re.IGNORECASE):
            raise
    finally:
        sys.stdin = stdin


def _start_mirror(run: Any) -> None:
    if run.id in _mirrors and not _mirrors[run.id].is_finished:
        return
    project = None if run.disabled else run.project
    options = {"id": run.id, "project": project, "config": dict(run.config)}
    _mirrors.pop(run.id, None)
    _mirrors[run.id] = start(options | {"starting_step": run.resumed and run.step})
    if run.disabled:  # its summary is a plain dict
        run.summary = sys.modules["wandb"].summary = AttributeDict((), _on_disabled_summary)  # type: ignore[attr-defined]
    else:  # wandb uploads what the script writes there
        _mirrors[run.id].save(f"{glob.escape(run.dir)}/*")


def _run_listener(name: str) -> Callable[..., None]:
    def forward(run: Any, /, *args: Any, **kwargs: Any) -> None:
        if mirror := _mirrors.get(run.id):
            getattr(mirror, name)(*args, **kwargs)

    return forward


def _artifact_listener(name: str) -> Callable[..., None]:
    def add(artifact: Any, /, *args: Any, **kwargs: Any) -> None:
        if mirror := _latest_mirror():
            getattr(Artifact(mirror.save_file, artifact.name), name)(*args[:2], **kwargs)

    return add


def _record_config(config: Any, *_: Any, **__: Any) -> None:
    if mirror := _latest_mirror():
        mirror.config.update(dict(config))


def _record_summary(_summary: Any, d: Any) -> None:
    if mirror := _latest_mirror():
        mirror.summary.update(d)


def _on_disabled_summary(values: Any) -> None:
    listen("wandb", lambda: None, lambda _: _record_summary(None, values))


def _latest_mirror() -> Run | None:
    return next((run for run in reversed(_mirrors.values()) if not run.is_finished), None)
