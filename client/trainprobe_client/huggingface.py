"""Tracking for the Hugging Face Trainer: `Trainer(callbacks=[TrackingCallback("baseline")])`."""

from typing import Any

from transformers import TrainerCallback

from trainprobe_client.tracking import TrackedRun, track

__all__ = ["TrackingCallback"]


class TrackingCallback(TrainerCallback):  # type: ignore[misc]
    """Logs what the Trainer logs. It takes the arguments of `track`.

    The Trainer tells callbacks of no exception, so a failure is reported when the process exits.
    """

    def __init__(self, name: str | None = None, *, watch: bool = True, **options: Any) -> None:
        self.run: TrackedRun | None = None
        self._options: dict[str, Any] = options | {"name": name}
        self._watch = watch
        self._training = False

    def on_train_begin(self, args: Any, state: Any, _control: Any, **parts: Any) -> None:
        if state.is_world_process_zero:
            self._options.setdefault("config", args.to_dict())  # which hides its tokens
            self.run = track(**self._options)
            self._training = True
            if self._watch:
                self.run.watch(parts["model"], parts["optimizer"], step=state.global_step)

    def on_log(self, _args: Any, state: Any, _control: Any, logs: dict[str, Any], **_: Any) -> None:
        if self.run and self._training:
            self.run.log(logs, step=state.global_step)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._training = False
        if self.run:
            self.run.finish()
