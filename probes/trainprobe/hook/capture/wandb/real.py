"""Listening to the real wandb, which goes on as the script has set it up."""

import contextlib
import glob
import io
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ...patching import wrap
from ..tapping import listen, tap
from .config import Settings
from .files import Artifact
from .module import Wandb
from .recorded import start
from .run import Run
from .unsupported import complain

_RUNS = "wandb.sdk.wandb_run:Run", "wandb.sdk.lib.noop_run:NoopRun"
#: By the real run's id.
_mirrors: dict[str, Run] = {}


def install() -> None:
    if isinstance(sys.modules["wandb"], Wandb):
        return
    wrap("wandb:init", _init)
    wrap("wandb:login", _login)
    for kind in _RUNS:
        # `watch` calls `_log`. Logging and finishing change or delete what they are given.
        for name in ("log", "_log", "finish", "_finish"):
            tap(f"{kind}.{name}", _forwarding(name.lstrip("_")), before=True)
        for name in ("define_metric", "save", "alert"):
            tap(f"{kind}.{name}", _forwarding(name))
    for name in ("update", "setdefaults", "__setitem__", "__setattr__"):
        tap(f"wandb.sdk.wandb_config:Config.{name}", _note_config)
    tap("wandb.sdk.wandb_summary:SummaryDict.update", _note_summary)
    for name in ("add_file", "add_dir"):
        tap(f"wandb.sdk.artifacts.artifact:Artifact.{name}", _adding(name))


def _init(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    def signed_in_or_offline() -> Any:
        with _unless_signed_out():
            return real(*args, **kwargs)
        complain("wandb is not signed in, so it runs offline")
        return real(*args, **kwargs | {"mode": "offline"})

    return listen("wandb", signed_in_or_offline, _mirror)


def _login(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with _unless_signed_out():
        return real(*args, **kwargs)
    return False


@contextlib.contextmanager
def _unless_signed_out() -> Iterator[None]:
    """With no terminal to ask at, wandb raises an error. That one ends only this block."""
    stdin, sys.stdin = sys.stdin, io.StringIO()
    try:
        yield
    except sys.modules["wandb"].errors.UsageError as error:
        if not re.search("api.key.*configured", str(error), re.IGNORECASE):
            raise
    finally:
        sys.stdin = stdin


def _mirror(run: Any) -> None:
    if run.id in _mirrors and not _mirrors[run.id].is_finished:
        return
    project = None if run.disabled else run.project
    options = {"id": run.id, "project": project, "config": dict(run.config)}
    _mirrors.pop(run.id, None)
    _mirrors[run.id] = start(options | {"starting_step": run.resumed and run.step})
    if run.disabled:  # its summary is a plain dict
        run.summary = sys.modules["wandb"].summary = Settings((), _on_disabled_summary)  # type: ignore[attr-defined]
    else:  # wandb uploads what the script writes there
        _mirrors[run.id].save(f"{glob.escape(run.dir)}/*")


def _forwarding(name: str) -> Callable[..., None]:
    def forward(run: Any, /, *args: Any, **kwargs: Any) -> None:
        if mirror := _mirrors.get(run.id):
            getattr(mirror, name)(*args, **kwargs)

    return forward


def _adding(name: str) -> Callable[..., None]:
    def add(artifact: Any, /, *args: Any, **kwargs: Any) -> None:
        if mirror := _latest():
            getattr(Artifact(mirror.keep, artifact.name), name)(*args[:2], **kwargs)

    return add


def _note_config(config: Any, *_: Any, **__: Any) -> None:
    if mirror := _latest():
        mirror.config.update(dict(config))


def _note_summary(_summary: Any, d: Any) -> None:
    if mirror := _latest():
        mirror.summary.update(d)


def _on_disabled_summary(values: Any) -> None:
    listen("wandb", lambda: None, lambda _: _note_summary(None, values))


def _latest() -> Run | None:
    return next((run for run in reversed(_mirrors.values()) if not run.is_finished), None)
