"""A callback that tracks the Hugging Face Trainer."""

from typing import Any

from transformers import TrainerCallback

from trainprobe import ProbeError
from trainprobe.hook import ranks
from trainprobe_client.callbacks import RunCallback

__all__ = ["TrackingCallback"]
# The key in `TrainerState.stateful_callbacks`. The callback is not an `ExportableState`, because
# the Trainer may replace such a callback with a copy of its own.
_STATE_KEY = "trainprobe"


class TrackingCallback(RunCallback, TrainerCallback):  # type: ignore[misc]
    """Records what a Hugging Face Trainer logs as a tracked run, with its arguments as the config.

    The run's id is stored in checkpoints, so training that resumes from one resumes the run. The
    Trainer does not pass exceptions to callbacks, so a failure is reported when the process exits.

    Args:
        name: The run's name.
        watch: Whether to record each layer's statistics too.
        **options: Any other arguments of `track`.

    Attributes:
        run: The open or most recent `TrackedRun`, or `None` before the first.

    Example:
        trainer = Trainer(model, args, callbacks=[TrackingCallback("baseline", project="gpt")])
    """

    def on_train_begin(self, args: Any, state: Any, _control: Any, **parts: Any) -> None:
        # `track` would take this process for rank 0.
        if not state.is_world_process_zero and not ranks.rank():
            return
        is_retry = self._is_open and args.auto_find_batch_size
        self._end(ProbeError("Training was interrupted by an exception, and then started again."))
        checkpoint = state.stateful_callbacks.get(_STATE_KEY, {})
        config = args.to_dict() | {"train_batch_size": state.train_batch_size}
        run = self._begin_training(config, checkpoint, continues=is_retry)
        state.stateful_callbacks[_STATE_KEY] = self._checkpoint_state()
        self._try_to_watch(run, parts["model"], parts["optimizer"], state.global_step)

    def on_log(self, args: Any, state: Any, _control: Any, logs: dict[str, Any], **_: Any) -> None:
        if self.run and self._is_open:
            self.run.log(logs, step=state.global_step)
        elif logs and state.is_world_process_zero:
            # A new Trainer reports step 0 even for a trained model, so use the run's next step.
            self._begin_evaluation(args.to_dict(), {}).log(logs, step=state.global_step or None)
            self._end()

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any, **_: Any) -> None:
        if self.run:  # plain inference must not create a run
            self.on_log(args, state, control, metrics)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._end()
