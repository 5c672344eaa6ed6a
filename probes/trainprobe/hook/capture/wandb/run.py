"""The stand-in for wandb's `Run`: rows that are committed step by step, a config and a summary."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from ..media import Histogram, Text
from .config import AttributeDict
from .files import Artifact, PathName, SavedPatterns
from .unsupported import Inert, unsupported, warn_once
from .values import snapshot

_BINS = 64


class Sink(Protocol):
    """Receives a run's data. A `relative` step is an offset from the resumed run's last step."""

    def log(self, values: Mapping[str, Any], step: int, *, relative: bool) -> None: ...
    def configure(self, **fields: Any) -> None:
        """Update the run with the fields of a `config` event."""

    def save(self, path: Path, name: str) -> None: ...
    def alert(self, message: str) -> None: ...
    def finish(self, error: BaseException | None) -> None: ...


class Run:
    def __init__(self, sink: Sink, *, step: int | None = None, **attributes: Any) -> None:
        """Set `attributes` such as `id` on the run. With no `step`, steps are relative."""
        self._sink, self._saved = sink, SavedPatterns(self.save_file)
        self.id = self.name = self.project = self.entity = self.url = self.notes = ""
        self.group = self.job_type = self.sweep_id = None
        self.tags, self.resumed, self.disabled, self.offline = (), False, False, False
        vars(self).update(attributes)
        self.step = self.starting_step = step or 0
        self.config = AttributeDict((), lambda values: sink.configure(params=values))
        self.summary = AttributeDict((), self._log_summary)
        self.is_finished, self._is_relative = False, step is None
        self._row: dict[str, Any] = {}
        self._first_open_step = self._last_step = 0
        self._texts: dict[str, str] = {}
        self._axes: dict[str, str] = {}
        self._hooks: list[Any] = []

    def log(
        self, data: Mapping[Any, Any], step: Any = None, commit: bool | None = None, **_: Any
    ) -> None:
        """Add to this step's row, which is sent when the step ends. A key's last value wins."""
        if self.is_finished:
            return warn_once("values logged after `wandb.finish` are left out")
        if step is not None:
            if (step := int(step)) < self._first_open_step:
                return warn_once("as in wandb, values logged at an earlier step are left out")
            if step != self.step:
                self._send_row()
            self.step, self._first_open_step, self._is_relative = step, step, False
        self._row |= snapshot(data)
        if commit or (commit is None and step is None):
            self._send_row()
            self.step = self._first_open_step = self.step + 1
        return None

    def define_metric(self, name: str, step_metric: Any = None, *_: Any, **__: Any) -> Any:
        """Record the x axis, and ignore the rest: every metric gets its min, max and last value."""
        axis = getattr(step_metric, "name", step_metric)
        if axis and self._axes.get(name) != axis:
            self._axes[name] = str(axis)
            self._sink.configure(environment={"x_axes": dict(self._axes)})
        return AttributeDict({"name": name})

    def watch(
        self,
        models: Any,
        criterion: Any = None,
        log: Any = "gradients",
        log_freq: int = 1000,
        **_: Any,
    ) -> None:
        """Log histograms of each parameter's gradient, of its values, or of both."""
        for model in models if isinstance(models, list | tuple) else [models]:
            for name, weight in model.named_parameters():
                if weight.requires_grad and log:
                    calls = itertools.count(1)
                    hook = functools.partial(self._on_gradient, name, weight, log, log_freq, calls)
                    # Otherwise saving the model warns.
                    vars(hook)["__torch_unserializable__"] = True
                    self._hooks.append(weight.register_hook(hook))

    def unwatch(self, *_: object) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    def save(self, glob_str: PathName = "", *_: Any, **__: Any) -> list[str]:
        return self._saved.add(glob_str)

    def save_file(self, path: Path, name: str) -> None:
        """Save one file or folder with the run. An error becomes a warning."""
        try:
            self._sink.save(path, name)
        except Exception as error:  # a full disk, or a name that cannot be stored
            warn_once(f"{name} is not saved: {str(error).removesuffix('.')}")

    def log_artifact(
        self, artifact_or_path: Any, name: str | None = None, *_: Any, **__: Any
    ) -> Any:
        if not isinstance(artifact_or_path, str | os.PathLike):
            return artifact_or_path
        path = Path(artifact_or_path)
        artifact = Artifact(self.save_file, name or path.name)
        (artifact.add_dir if path.is_dir() else artifact.add_file)(path)
        return artifact

    def log_model(self, path: PathName, name: str | None = None, *_: Any, **__: Any) -> None:
        self.log_artifact(path, name)

    def alert(self, title: str, text: str, *_: Any, **__: Any) -> None:
        self._sink.alert(f"{title}: {text}")

    @functools.cached_property
    def dir(self) -> str:
        """The run's folder. Whatever the script writes there is saved at the end."""
        folder = Path("wandb", f"run-{self.id}", "files").resolve()
        folder.mkdir(parents=True, exist_ok=True)
        self._saved.add(folder / "**")
        return str(folder)

    def get_url(self) -> str:
        return self.url

    def flush(self, *, files: bool = True) -> None:
        """Send the open row, and with `files` the changed files, before the run or process ends."""
        self._send_row()
        if files:
            self._saved.save_again()

    def finish(self, exit_code: int | None = None, quiet: object = None) -> None:
        self._end(SystemExit(exit_code) if exit_code else None)

    def _end(self, error: BaseException | None) -> None:
        if not self.is_finished:
            self.unwatch()
            self.flush(files=error is None)  # after a failure, a file may be half written
            self.is_finished = True
            self._sink.finish(error)

    def _send_row(self) -> None:
        row, self._row = self._row, {}
        if row:
            self._last_step = self.step
            self._send(row)
            dict.update(self.summary, {k: v for k, v in row.items() if type(v) is not list})

    def _log_summary(self, values: Mapping[str, Any]) -> None:
        self._send(snapshot(values, "summary/"))

    def _send(self, row: dict[str, Any]) -> None:
        """Send a row. A text is sent only when it changes."""
        texts = {name: value for name, value in row.items() if type(value) is str}
        values = {name: value for name, value in row.items() if name not in texts} if texts else row
        values |= {name: [Text(text)] for name, text in texts.items() - self._texts.items()}
        self._texts |= texts
        self._sink.log(values, self._last_step, relative=self._is_relative)

    def _on_gradient(
        self, name: str, weight: Any, kinds: str, every: int, calls: Any, gradient: Any
    ) -> None:
        if every and next(calls) % every == 0:
            for kind, tensor in ("gradients", gradient), ("parameters", weight):
                if kinds in (kind, "all") and (histogram := _histogram(tensor)):
                    self._row[f"{kind}/{name}"] = [histogram]

    def _ignore(self, *_: object, **__: object) -> None:
        pass

    # Frameworks call these, but they matter only to wandb's server.
    _label = mark_preempting = _ignore

    def __getattr__(self, name: str) -> Any:
        return unsupported("wandb.run", name)

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._end(error)

    def __reduce__(self) -> tuple[Callable[[], Any], tuple[()]]:
        return Inert, ()


def _histogram(tensor: Any) -> Histogram | None:
    """Compute a histogram on the tensor's device. Copies of every weight might not fit there."""
    try:
        values = tensor.detach().float()
        low, high = map(float, values.aminmax())
        if not math.isfinite(high - low):
            return None
        low, high = (low, high) if low < high else (low - 0.5, high + 0.5)
        edges = [low + (high - low) * n / _BINS for n in range(_BINS + 1)]
        return Histogram(counts=values.histc(_BINS, low, high).tolist(), edges=edges)
    except RuntimeError as error:  # a sparse or a sharded tensor
        warn_once(f"`wandb.watch` leaves out a tensor: {str(error).partition(chr(10))[0]}")
        return None
