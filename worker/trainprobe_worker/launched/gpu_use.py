"""Samples a job's GPU use against wall-clock time, since a command may log no steps."""

import time
from collections.abc import Iterator

from trainprobe.reporting.charts import Axis, Chart, Trace
from trainprobe.reporting.events import Drawing, Rows
from trainprobe_client.gpus import read_gpus

_SAMPLE_SECONDS = 10
_COLUMNS = {"percent": "GPU use (%)", "gb": "GPU memory (GB)"}


class GpuSampler:
    def __init__(self, uuids: list[str], seconds_before: float) -> None:
        self._uuids, self._began = uuids, time.monotonic() - seconds_before
        self._sampled_at: float | None = None

    def take(self) -> Iterator[Drawing | Rows]:
        """Yield a sample if one is due. The first is preceded by the charts' descriptions."""
        now, last = time.monotonic(), self._sampled_at
        if not self._uuids or (last and now - last < _SAMPLE_SECONDS):
            return
        self._sampled_at = now
        if last is None:
            for column, title in _COLUMNS.items():
                trace = Trace(series="gpus", x="minutes", y=column, split="gpu")
                chart = Chart(
                    title=title, x=Axis(title="minutes"), y=Axis(title=""), traces=[trace]
                )
                yield Drawing(stage="system", name=column, chart=chart)
        if gpus := [gpu for gpu in read_gpus() if gpu.uuid in self._uuids]:
            numbers = {
                "minutes": [(now - self._began) / 60] * len(gpus),
                "percent": [gpu.percent for gpu in gpus],
                "gb": [gpu.used_gb for gpu in gpus],
            }
            names = [f"gpu{gpu.number}" for gpu in gpus]
            yield Rows(stage="system", series="gpus", numbers=numbers, text={"gpu": names})
