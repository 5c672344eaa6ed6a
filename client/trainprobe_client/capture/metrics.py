"""From what `log` is given to `metrics` events."""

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
from trainprobe.hook.capture.complaints import Complaints
from trainprobe.hook.capture.media import Media, as_media
from trainprobe.hook.capture.media_log import MediaLog
from trainprobe.reporting.wire import storable
from trainprobe_common import limits
from trainprobe_common.schemas import Metrics

_PLAIN = (float, int)
# The rest are for the monitor and the GPUs.
MOST_METRICS = limits.SERIES_PER_RUN - 100
_POINTS_PER_EVENT = 20_000
_DEEPEST = 8
# In the year 5138. A later time is most likely in milliseconds.
_LATEST_TIME = 1e11
#: By metric, each point's step, time and value.
Tables = dict[str, list[tuple[float, float, float]]]


def metric_name(key: object) -> str:
    """One that the server takes."""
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


class _Logged(NamedTuple):
    #: A number, or a copy of a tensor. So are the values.
    step: Any
    is_relative: bool
    at: float
    values: dict[Any, Any]


class MetricLog:
    """`add` copies, in the training thread; `take` reads the copies, which may wait for a device.

    A value that cannot be used draws one warning. It never stops a training run.
    """

    def __init__(self, *, is_resumed: bool, media: MediaLog | None = None) -> None:
        self._media = media
        #: Whether steps count from where the run had got to, which only the server knows.
        self.is_relative = is_resumed
        self._next_step: Any = 0
        #: The last step that was taken, and whether it is relative.
        self.last_step = (0.0, is_resumed)
        self._logged: deque[_Logged] = deque()
        self._names: dict[Any, str] = {}
        self._complain = Complaints()

    @property
    def next_step(self) -> int:
        return max(0, int(self._next_step))

    @property
    def present_step(self) -> tuple[float, bool]:
        """The last that was logged, and whether it is relative."""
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
        self._flatten(metrics, None, values, _DEEPEST, step)
        at = time.time() if at is None else self._seconds(at)
        self._logged.append(_Logged(step, self.is_relative, at, values))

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

    def _seconds(self, at: Any) -> float:
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            seconds = at.timestamp() if isinstance(at, datetime) else float(at)
            if 0 <= seconds <= _LATEST_TIME:
                return seconds
        self._complain(
            "a time is no datetime or seconds since 1970, so the present takes its place"
        )
        return time.time()

    def _flatten(
        self, metrics: Any, prefix: str | None, into: dict[Any, Any], depth: int, step: Any
    ) -> None:
        for key, value in metrics.items():
            name = key if prefix is None else f"{prefix}/{key}"
            if type(value) in _PLAIN:
                into[name] = value
            elif depth and isinstance(value, Mapping):
                self._flatten(value, str(name), into, depth - 1, step)
            elif self._media and (media := self._as_media(name, value)):
                self._media.add(name, media, step, relative=self.is_relative)
            elif (copy := self._copy(name, value)) is not None:
                into[name] = copy

    def _as_media(self, name: object, value: Any) -> list[Media]:
        try:
            return [] if hasattr(value, "detach") else as_media(value)
        except Exception as error:  # a figure may fail to draw
            self._complain(f"`{name}` cannot be read: {error}")
            return []

    def _copy(self, name: object, value: Any) -> Any:
        """The caller may change a value before it is read. A tensor is copied on its device."""
        try:
            if hasattr(value, "detach") and value.numel() == 1:
                return value.detach().clone()
            if isinstance(value, list | tuple) and len(value) == 1:
                return self._copy(name, value[0])
            return float(value.item() if hasattr(value, "item") else value)
        except Exception:  # the value's own code may raise anything
            self._complain(
                f"`{name}` is left out: a {type(value).__name__} is not one number. "
                "Wrap it in Image, Histogram, Table, Text or Audio"
            )
            return None

    def _tabulate(self, logged: _Logged, tables: Tables) -> int:
        step = self._read("step", logged.step)
        if step is None or not math.isfinite(step):
            self._complain("a step is no finite number, so the one after the last takes its place")
            step = self.last_step[0] + 1
        self.last_step = step, logged.is_relative
        for key, value in logged.values.items():
            number = value if type(value) is float else self._read(key, value)
            if number is not None and (name := self._names.get(key) or self._new_name(key)):
                tables.setdefault(name, []).append((step, logged.at, number))
        return len(logged.values)

    def _read(self, name: object, value: Any) -> float | None:
        try:
            return float(value)
        except Exception as error:
            self._complain(f"`{name}` is left out: {str(error).partition(chr(10))[0]}")
            return None

    def _new_name(self, key: object) -> str | None:
        if len(self._names) >= MOST_METRICS:
            self._complain(f"a run may have {MOST_METRICS:,} metrics, so new ones are left out")
            return None
        self._names[key] = metric_name(key)
        return self._names[key]
