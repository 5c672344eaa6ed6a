"""A callback that tracks Lightning's Trainer."""

from typing import Any

from lightning.pytorch import Callback

from trainprobe_client.callbacks import RunCallback

__all__ = ["TrackingCallback"]


class TrackingCallback(RunCallback, Callback):  # type: ignore[misc]
    """Records a Lightning module's metrics, loss and learning rate as a tracked run.

    The module's hyperparameters become the config. The run's id is stored in checkpoints, so
    training that resumes from one resumes the run.

    Args:
        name: The run's name.
        watch: Whether to record each layer's statistics too.
        **options: Any other arguments of `track`.

    Attributes:
        run: The open or most recent `TrackedRun`, or `None` before the first.

    Example:
        trainer = lightning.Trainer(callbacks=[TrackingCallback("baseline", project="gpt")])
    """

    def __init__(self, name: str | None = None, *, watch: bool = True, **options: Any) -> None:
        super().__init__(name, watch=watch, **options)
        self._checkpoint: dict[str, Any] = {}
        self._logged: dict[str, Any] = {}

    def state_dict(self) -> dict[str, Any]:
        return self._checkpoint_state()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._checkpoint = state_dict

    def on_train_start(self, trainer: Any, module: Any) -> None:
        checkpoint, self._checkpoint = self._checkpoint, {}
        continues = trainer.global_step > 0 and not trainer.ckpt_path
        run = self._begin_training(module.hparams, checkpoint, continues=continues)
        self._logged = dict(trainer.callback_metrics)
        self._try_to_watch(run, module, trainer.optimizers, trainer.global_step)

    def on_train_batch_end(self, trainer: Any, _module: Any, outputs: Any, *_: Any) -> None:
        groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
        lrs = [group["lr"] for group in groups if group.get("lr") is not None]
        extra = {"lr": max(lrs)} if lrs else {}
        if "loss" in (outputs or ()):
            # Lightning has divided the loss by the number of accumulated batches.
            extra = {"loss": outputs["loss"] * trainer.accumulate_grad_batches} | extra
        self._log(trainer, extra)

    def on_train_end(self, trainer: Any, _module: Any) -> None:
        self._log(trainer, {})
        self._end()

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if trainer.state.fn != "fit":
            self.on_test_end(trainer, module)
        elif not trainer.sanity_checking:
            self._log(trainer, {})

    def on_test_end(self, trainer: Any, module: Any) -> None:
        checkpoint, self._checkpoint = self._checkpoint, {}
        if trainer.callback_metrics:
            # A new Trainer reports step 0 even for a trained model, so use the run's next step.
            run = self._begin_evaluation(module.hparams, checkpoint)
            run.log(trainer.callback_metrics, step=trainer.global_step or None)
            self._end()

    def on_exception(self, _trainer: Any, _module: Any, exception: BaseException) -> None:
        self._end(exception)

    def _log(self, trainer: Any, extra: dict[str, Any]) -> None:
        if self.run and self._is_open:
            # The Trainer keeps each metric's last value, so log only those that were replaced.
            metrics = dict(trainer.callback_metrics)
            new = {name: v for name, v in metrics.items() if v is not self._logged.get(name)}
            self._logged = metrics
            self.run.log(extra | new, step=trainer.global_step)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_logged": {}}
