"""The module object that replaces `wandb`."""

import os
import secrets
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from . import values
from .config import AttributeDict, as_mapping
from .files import Artifact
from .run import Run
from .unsupported import Inert, unsupported, warn_once

_RUN_METHODS = {"log", "save", "watch", "unwatch", "define_metric", "alert"}
_RUN_METHODS |= {"log_artifact", "log_model"}
# These only concern wandb's own server and output.
_IGNORED = {"setup", "teardown", "require", "termlog", "termwarn", "termerror", "tensorboard"}
_IGNORED |= {"Settings", "AlertLevel"}
_VARIABLES = {"id": "RUN_ID", "group": "RUN_GROUP"} | {
    name: name.upper() for name in ("project", "name", "notes", "tags", "resume", "mode")
}


class Wandb(ModuleType):
    """The stand-in for the `wandb` module. `start` creates a run from `init`'s arguments."""

    __version__ = "0.32.0"  # the release that it is tested against
    Image, Audio, Histogram = values.Image, values.Audio, values.Histogram
    Html, Table, Plotly = values.Html, values.Table, staticmethod(values.Plotly)

    def __init__(self, name: str, start: Callable[[dict[str, Any]], Run]) -> None:
        super().__init__(name)
        self._start = start
        self._latest: Run | None = None
        self._pending_files: list[tuple[Path, str]] = []
        self.config, self.summary = AttributeDict(), AttributeDict()
        self.Run = self.RunDisabled = Run
        self.Artifact = partial(Artifact, self._save_file)
        self.util = SimpleNamespace(generate_id=generate_id)

    @property
    def run(self) -> Any:
        return None if self._latest is None or self._latest.is_finished else self._latest

    def init(self, entity: str | None = None, project: str | None = None, **options: Any) -> Any:
        if self.run and options.get("reinit") in (None, False, "default", "return_previous"):
            return self.run
        if options.get("reinit") != "create_new":
            self.finish()
        options["project"] = project
        for name, variable in _VARIABLES.items():
            options[name] = options.get(name) or os.environ.get(f"WANDB_{variable}")
        if isinstance(options["tags"], str):
            options["tags"] = options["tags"].split(",")
        options["config"] = as_mapping(options.get("config"))
        options["id"] = options["id"] or generate_id()
        run = self._start(options)
        run.entity, run.name = entity or "", options["name"] or run.id
        vars(run).update({name: options.get(name) for name in ("project", "group", "job_type")})
        vars(run).update(notes=options["notes"], tags=tuple(options["tags"] or ()))
        vars(self).update(_latest=run, config=run.config, summary=run.summary)
        while self._pending_files:
            run.save_file(*self._pending_files.pop(0))
        return run

    def finish(self, exit_code: int | None = None, quiet: object = None) -> None:
        if self.run:
            self.run.finish(exit_code)

    join = finish

    def login(self, *_: object, **__: object) -> bool:
        return True

    def _save_file(self, path: Path, name: str) -> None:
        if self.run:
            self.run.save_file(path, name)
        else:
            self._pending_files.append((path, name))

    def _call_run(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if self.run:
            return getattr(self.run, name)(*args, **kwargs)
        warn_once(f"`wandb.{name}` does nothing outside a run. Call `wandb.init` first")
        return Inert()

    def __getattr__(self, name: str) -> Any:
        if name in _RUN_METHODS:
            return partial(self._call_run, name)
        return Inert() if name in _IGNORED else unsupported("wandb", name)


def generate_id(*_: object, **__: object) -> str:
    return secrets.token_hex(8)
