"""Tracking for Lightning: `Trainer(callbacks=[TrackingCallback("baseline")])`."""

from typing import Any

from lightning.pytorch import Callback

from trainprobe_client.tracking import TrackedRun, track

__all__ = ["TrackingCallback"]


class TrackingCallback(Callback):  # type: ignore[misc]
    """Logs what the module logs, and the rate. It takes the arguments of `track`.

    The run's id goes into checkpoints, so training that resumes from one resumes the run.
    """

    def __init__(self, name: str | None = None, *, watch: bool = True, **options: Any) -> None:
        self.run: TrackedRun | None = None
        self._options: dict[str, Any] = options | {"name": name}
        self._watch = watch
        self._logged: dict[str, Any] = {}

    def state_dict(self) -> dict[str, Any]:
        return {"resume": self.run and self.run.id}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._options = state_dict | self._options

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._options.setdefault("config", dict(module.hparams))
        self.run = track(**self._options)
        if self._watch:
            self.run.watch(module, trainer.optimizers, step=trainer.global_step)

    def on_train_batch_end(self, trainer: Any, _module: Any, outputs: Any, *_: Any) -> None:
        rate = max(
            group["lr"] for optimizer in trainer.optimizers for group in optimizer.param_groups
        )
        # Lightning hands over the loss divided by the accumulation.
        loss = (
            {"loss": outputs["loss"] * trainer.accumulate_grad_batches}
            if "loss" in (outputs or ())
            else {}
        )
        self._log(trainer, loss | {"lr": rate})

    def on_validation_end(self, trainer: Any, _module: Any) -> None:
        self._log(trainer, {})

    def on_train_end(self, trainer: Any, _module: Any) -> None:
        self._log(trainer, {})
        self._finish(None)

    def on_exception(self, _trainer: Any, _module: Any, exception: BaseException) -> None:
        self._finish(exception)

    def _log(self, trainer: Any, own: dict[str, Any]) -> None:
        if self.run and trainer.state.fn == "fit" and not trainer.sanity_checking:
            # The Trainer keeps each metric's last value, but only a new one is a point.
            metrics = dict(trainer.callback_metrics)
            new = {name: v for name, v in metrics.items() if v is not self._logged.get(name)}
            self._logged = metrics
            self.run.log(own | new, step=trainer.global_step)

    def _finish(self, error: BaseException | None) -> None:
        if self.run:
            self.run.finish(error)
