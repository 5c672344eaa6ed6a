"""Tracking for the Hugging Face Trainer: `Trainer(callbacks=[TrackingCallback("baseline")])`."""

from typing import Any

from transformers import TrainerCallback

from trainprobe import ProbeError
from trainprobe.hook import ranks
from trainprobe_client.callbacks import RunCallback

__all__ = ["TrackingCallback"]
# Not as an `ExportableState`: the Trainer may replace such a callback with a copy that it builds.
_IN_CHECKPOINT = "trainprobe"


class TrackingCallback(RunCallback, TrainerCallback):  # type: ignore[misc]
    """Logs what the Trainer logs. It takes the arguments of `track`.

    The run's id goes into checkpoints, so training that resumes from one resumes the run. The
    Trainer tells callbacks of no exception, so a failure is reported when the process exits.
    """

    def on_train_begin(self, args: Any, state: Any, _control: Any, **parts: Any) -> None:
        if not state.is_world_process_zero and not ranks.rank():  # `track` could not tell
            return
        is_retry = self._is_open and args.auto_find_batch_size
        self._end(ProbeError("Training was broken off by an exception, and then begun again."))
        checkpoint = state.stateful_callbacks.get(_IN_CHECKPOINT, {})
        config = args.to_dict() | {"train_batch_size": state.train_batch_size}
        run = self._begin_training(config, checkpoint, carries_on=is_retry)
        state.stateful_callbacks[_IN_CHECKPOINT] = self._saved()
        self._try_to_watch(run, parts["model"], parts["optimizer"], state.global_step)

    def on_log(self, args: Any, state: Any, _control: Any, logs: dict[str, Any], **_: Any) -> None:
        if self.run and self._is_open:
            self.run.log(logs, step=state.global_step)
        elif logs and state.is_world_process_zero:
            # A new Trainer is at step 0, which is not where the model is.
            self._begin_evaluation(args.to_dict(), {}).log(logs, step=state.global_step or None)
            self._end()

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any, **_: Any) -> None:
        if self.run:  # or plain inference would make runs
            self.on_log(args, state, control, metrics)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._end()
