"""Which run a framework's callback reports to, across trainings, evaluations and checkpoints."""

import logging
from collections.abc import Mapping
from typing import Any

from trainprobe_client.tracking import TrackedRun, track

log = logging.getLogger(__name__)
_IDENTITY = ("name", "project")


class RunCallback:
    """Each training is a run of its own, unless it carries one on. An evaluation joins the last."""

    def __init__(self, name: str | None = None, *, watch: bool = True, **options: Any) -> None:
        #: The present run, or else the last.
        self.run: TrackedRun | None = None
        self._options: dict[str, Any] = options | {"name": name}
        self._watch = watch
        self._is_open = self._has_trained = False

    def _saved(self) -> dict[str, Any]:
        """What a checkpoint keeps."""
        identity = {key: self._options.get(key) for key in _IDENTITY}
        return {"resume": self.run and self.run.id} | identity

    def _begin_training(
        self, config: Any, checkpoint: Mapping[str, Any], *, carries_on: bool
    ) -> TrackedRun:
        """`checkpoint` is what `_saved` gave, if training starts from one."""
        link = self._from_checkpoint(checkpoint)
        if not link and self.run and (carries_on or not self._has_trained):
            link = {"resume": self.run.id}
        self._has_trained = True
        return self._open({"config": config} | link)

    def _begin_evaluation(self, config: Any, checkpoint: Mapping[str, Any]) -> TrackedRun:
        """It leaves the config of a run that it joins as it is."""
        link = {"resume": self.run.id} if self.run else self._from_checkpoint(checkpoint)
        return self._open(link if "resume" in link else {"config": config} | link)

    def _try_to_watch(self, run: TrackedRun, model: Any, optimizer: Any, step: int) -> None:
        """Nobody asked for it by name, so an optimizer with no hooks must not stop training."""
        try:
            if self._watch:
                run.watch(model, optimizer, step=step)
        except Exception as error:
            log.warning("trainprobe records no layers' statistics here: %s", error)

    def _end(self, error: BaseException | None = None) -> None:
        if self.run and self._is_open:
            self._is_open = False
            self.run.finish(error)

    def _open(self, defaults: dict[str, Any]) -> TrackedRun:
        given = {key: value for key, value in self._options.items() if value is not None}
        self.run, self._is_open = track(**defaults | given), True
        return self.run

    def _from_checkpoint(self, checkpoint: Mapping[str, Any]) -> dict[str, Any]:
        """Under another name or project, training branches off, and leaves that run alone."""
        if not checkpoint.get("resume"):
            return {}
        own = {key: value for key in _IDENTITY if (value := self._options.get(key)) is not None}
        is_branch = any(checkpoint.get(key, value) != value for key, value in own.items())
        return {"parent" if is_branch else "resume": checkpoint["resume"]}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_is_open": False}
