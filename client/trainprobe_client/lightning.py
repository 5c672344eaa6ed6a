"""Tracking for Lightning: `Trainer(callbacks=[TrackingCallback("baseline")])`."""

from typing import Any

from lightning.pytorch import Callback

from trainprobe_client.callbacks import RunCallback

__all__ = ["TrackingCallback"]


class TrackingCallback(RunCallback, Callback):  # type: ignore[misc]
    """Logs what the module logs, and the rate. It takes the arguments of `track`.

    The run's id goes into checkpoints, so training that resumes from one resumes the run.
    """

    def __init__(self, name: str | None = None, *, watch: bool = True, **options: Any) -> None:
        super().__init__(name, watch=watch, **options)
        self._checkpoint: dict[str, Any] = {}
        self._logged: dict[str, Any] = {}

    def state_dict(self) -> dict[str, Any]:
        return self._saved()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._checkpoint = state_dict

    def on_train_start(self, trainer: Any, module: Any) -> None:
        checkpoint, self._checkpoint = self._checkpoint, {}
        carries_on = trainer.global_step > 0 and not trainer.ckpt_path
        run = self._begin_training(module.hparams, checkpoint, carries_on=carries_on)
        self._logged = dict(trainer.callback_metrics)
        self._try_to_watch(run, module, trainer.optimizers, trainer.global_step)

    def on_train_batch_end(self, trainer: Any, _module: Any, outputs: Any, *_: Any) -> None:
        groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
        rates = [group["lr"] for group in groups if group.get("lr") is not None]
        own = {"lr": max(rates)} if rates else {}
        if "loss" in (outputs or ()):
            # Lightning hands over the loss divided by the accumulation.
            own = {"loss": outputs["loss"] * trainer.accumulate_grad_batches} | own
        self._log(trainer, own)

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
            # A new Trainer is at step 0, which is not where the model is.
            run = self._begin_evaluation(module.hparams, checkpoint)
            run.log(trainer.callback_metrics, step=trainer.global_step or None)
            self._end()

    def on_exception(self, _trainer: Any, _module: Any, exception: BaseException) -> None:
        self._end(exception)

    def _log(self, trainer: Any, own: dict[str, Any]) -> None:
        if self.run and self._is_open:
            # The Trainer keeps each metric's last value, but only a new one is a point.
            metrics = dict(trainer.callback_metrics)
            new = {name: v for name, v in metrics.items() if v is not self._logged.get(name)}
            self._logged = metrics
            self.run.log(own | new, step=trainer.global_step)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_logged": {}}
