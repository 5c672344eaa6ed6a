"""Turn the values that `log` receives into `metrics` events."""

import contextlib
import hashlib
import itertools
import math
import time
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from trainprobe import OptionError
from trainprobe.hook.capture.media import MediaItem, as_media
from trainprobe.hook.capture.media_log import MediaLog
from trainprobe.hook.capture.warn_once import WarnOnce
from trainprobe.reporting.wire import storable
from trainprobe_common import limits
from trainprobe_common.schemas import Metrics

_NUMBER_TYPES = (float, int)
# The other 100 series are reserved for the monitor and the GPUs.
MAX_METRICS = limits.SERIES_PER_RUN - 100
_POINTS_PER_EVENT = 20_000
_MAX_DEPTH = 8
# This is in the year 5138. A larger timestamp is most likely in milliseconds.
MAX_TIMESTAMP = 1e11
#: The step, time and value of each point, by the metric's name.
Tables = dict[str, list[tuple[float, float, float]]]


def metric_name(key: object) -> str:
    """Return a name that the server accepts. A long one is cut, and ends in a hash."""
    name = storable(str(key)) or "(no name)"
    if len(name) > limits.NAME_CHARACTERS:
        digest = hashlib.sha256(name.encode()).hexdigest()[:8]
        name = f"{name[: limits.NAME_CHARACTERS - 9]}…{digest}"
    return name


def as_event(tables: Tables, *, relative: bool = False) -> Metrics:
    steps, times, values = map(list, zip(*itertools.chain(*tables.values()), strict=True))
    return Metrics(
        names=list(tables),
        counts=list(map(len, tables.values())),
        steps=steps,
        times=times,
        values=values,
        relative=relative,
    )


class _LoggedMetrics(NamedTuple):
    #: The step and each value are numbers, or copies of tensors.
    step: Any
    is_relative: bool
    at: float
    values: dict[Any, Any]


class MetricLog:
    """Buffers logged values between the training thread and the writer thread.

    `add` only copies the values. `take` reads the copies, which may wait for the GPU. An unusable
    value causes one warning, and never stops training.
    """

    def __init__(self, *, is_resumed: bool, media: MediaLog | None = None) -> None:
        self._media = media
        #: Whether steps are offsets from the resumed run's last step, which only the server knows.
        self.is_relative = is_resumed
        self._next_step: Any = 0
        #: The last step that `take` has read, and whether it is relative.
        self.last_step = (0.0, is_resumed)
        self._logged: deque[_LoggedMetrics] = deque()
        self._names: dict[Any, str] = {}
        self._warn_once = WarnOnce()

    @property
    def next_step(self) -> int:
        return max(0, int(self._next_step))

    @property
    def current_step(self) -> tuple[float, bool]:
        """The last logged step, and whether it is relative."""
        return max(0, self.next_step - 1), self.is_relative

    def add(
        self,
        metrics: Mapping[Any, Any],
        step: Any = None,
        at: Any = None,
        *,
        relative: bool = False,
    ) -> None:
        if not hasattr(metrics, "items"):
            raise OptionError(
                f"`log` takes names and values, and was given a {type(metrics).__name__}. "
                'Write it as run.log({"loss": loss}, step=step).'
            )
        if step is not None and type(step) is not int:
            step = self._copy("step", step)
        if step is None:
            step = self._next_step
        else:
            self.is_relative &= relative
        self._next_step = step + 1
        values: dict[Any, Any] = {}
        self._flatten(metrics, None, values, _MAX_DEPTH, step)
        at = time.time() if at is None else self._to_timestamp(at)
        self._logged.append(_LoggedMetrics(step, self.is_relative, at, values))

    def take(self) -> Iterator[Metrics]:
        logged = [self._logged.popleft() for _ in range(len(self._logged))]
        for is_relative, group in itertools.groupby(logged, lambda each: each.is_relative):
            tables: Tables = {}
            count = 0
            for each in group:
                count += self._tabulate(each, tables)
                if count >= _POINTS_PER_EVENT:
                    yield as_event(tables, relative=is_relative)
                    tables, count = {}, 0
            if tables:
                yield as_event(tables, relative=is_relative)

    def _to_timestamp(self, at: Any) -> float:
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            seconds = at.timestamp() if isinstance(at, datetime) else float(at)
            if 0 <= seconds <= MAX_TIMESTAMP:
                return seconds
        self._warn_once(
            "`time` is neither a datetime nor seconds since 1970, so the current time is used"
        )
        return time.time()

    def _flatten(
        self, metrics: Any, prefix: str | None, into: dict[Any, Any], depth: int, step: Any
    ) -> None:
        for key, value in metrics.items():
            name = key if prefix is None else f"{prefix}/{key}"
            if type(value) in _NUMBER_TYPES:
                into[name] = value
            elif depth and isinstance(value, Mapping):
                self._flatten(value, str(name), into, depth - 1, step)
            elif self._media and (media := self._as_media(name, value)):
                self._media.add(name, media, step, relative=self.is_relative)
            elif (copy := self._copy(name, value)) is not None:
                into[name] = copy

    def _as_media(self, name: object, value: Any) -> list[MediaItem]:
        try:
            return [] if hasattr(value, "detach") else as_media(value)
        except Exception as error:  # a figure may fail to draw
            self._warn_once(f"`{name}` cannot be read: {error}")
            return []

    def _copy(self, name: object, value: Any) -> Any:
        """Copy a value, since the caller may change it. A tensor is copied on its device."""
        try:
            if hasattr(value, "detach") and value.numel() == 1:
                return value.detach().clone()
            if isinstance(value, list | tuple) and len(value) == 1:
                return self._copy(name, value[0])
            return float(value.item() if hasattr(value, "item") else value)
        except Exception:  # the value's own code may raise anything
            self._warn_once(
                f"`{name}` is left out: a {type(value).__name__} is not one number. "
                "Wrap it in Image, Histogram, Table, Text or Audio"
            )
            return None

    def _tabulate(self, logged: _LoggedMetrics, tables: Tables) -> int:
        """Add one call's values to `tables`, and return how many it had."""
        step = self._to_float("step", logged.step)
        if step is None or not math.isfinite(step):
            self._warn_once("a step is not a finite number, so the last step plus one is used")
            step = self.last_step[0] + 1
        self.last_step = step, logged.is_relative
        for key, value in logged.values.items():
            number = value if type(value) is float else self._to_float(key, value)
            if number is not None and (name := self._names.get(key) or self._register_name(key)):
                tables.setdefault(name, []).append((step, logged.at, number))
        return len(logged.values)

    def _to_float(self, name: object, value: Any) -> float | None:
        try:
            return float(value)
        except Exception as error:
            self._warn_once(f"`{name}` is left out: {str(error).partition(chr(10))[0]}")
            return None

    def _register_name(self, key: object) -> str | None:
        if len(self._names) >= MAX_METRICS:
            self._warn_once(f"a run may have {MAX_METRICS:,} metrics, so new ones are left out")
            return None
        self._names[key] = metric_name(key)
        return self._names[key]
