"""What the Lightning and Hugging Face callbacks share: choosing the run to report to."""

import logging
from collections.abc import Mapping
from typing import Any

from trainprobe_client.tracking import TrackedRun, track

log = logging.getLogger(__name__)
_IDENTITY_KEYS = ("name", "project")


class RunCallback:
    """Starts a run for each new training. Resumed training and evaluation join an earlier run."""

    def __init__(self, name: str | None = None, *, watch: bool = True, **options: Any) -> None:
        #: The open run, or else the most recent one.
        self.run: TrackedRun | None = None
        self._options: dict[str, Any] = options | {"name": name}
        self._watch = watch
        self._is_open = self._has_trained = False

    def _checkpoint_state(self) -> dict[str, Any]:
        """Return what a checkpoint must store so that training can resume this run."""
        identity = {key: self._options.get(key) for key in _IDENTITY_KEYS}
        return {"resume": self.run and self.run.id} | identity

    def _begin_training(
        self, config: Any, checkpoint: Mapping[str, Any], *, continues: bool
    ) -> TrackedRun:
        """Open the run for a training.

        `checkpoint` is the saved `_checkpoint_state`, if training starts from a checkpoint.
        `continues` means that this training continues the previous one in this process.
        """
        link = self._from_checkpoint(checkpoint)
        if not link and self.run and (continues or not self._has_trained):
            link = {"resume": self.run.id}
        self._has_trained = True
        return self._open({"config": config} | link)

    def _begin_evaluation(self, config: Any, checkpoint: Mapping[str, Any]) -> TrackedRun:
        """Open the run for an evaluation. If it joins an existing run, that keeps its config."""
        link = {"resume": self.run.id} if self.run else self._from_checkpoint(checkpoint)
        return self._open(link if "resume" in link else {"config": config} | link)

    def _try_to_watch(self, run: TrackedRun, model: Any, optimizer: Any, step: int) -> None:
        """Watch the model if possible. This is on by default, so it must never stop training."""
        try:
            if self._watch:
                run.watch(model, optimizer, step=step)
        except Exception as error:
            log.warning("trainprobe cannot record layer statistics for this training: %s", error)

    def _end(self, error: BaseException | None = None) -> None:
        if self.run and self._is_open:
            self._is_open = False
            self.run.finish(error)

    def _open(self, defaults: dict[str, Any]) -> TrackedRun:
        given = {key: value for key, value in self._options.items() if value is not None}
        self.run, self._is_open = track(**defaults | given), True
        return self.run

    def _from_checkpoint(self, checkpoint: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments of `track` that link a run to the checkpoint's run.

        Under another name or project, training becomes a child run and does not resume it.
        """
        if not checkpoint.get("resume"):
            return {}
        identity = {
            key: value for key in _IDENTITY_KEYS if (value := self._options.get(key)) is not None
        }
        is_branch = any(checkpoint.get(key, value) != value for key, value in identity.items())
        return {"parent" if is_branch else "resume": checkpoint["resume"]}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_is_open": False}
