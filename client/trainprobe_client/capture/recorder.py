"""Gather a tracked process's metrics, media, console output and GPU use for its sender."""

import math
import time
from collections.abc import Callable

from trainprobe.hook import cuda_graphs
from trainprobe.hook.capture.media_log import MediaLog
from trainprobe_client.capture.console import ConsoleCapture
from trainprobe_client.capture.metrics import MetricLog
from trainprobe_common.schemas import Histogram, JobEvent, Metrics

_SAMPLE_SECONDS = 10


class RunRecorder:
    def __init__(
        self,
        mask: Callable[[str], str],
        media: MediaLog,
        *,
        is_resumed: bool,
        console: bool,
        gpus: bool,
    ) -> None:
        from trainprobe_client.gpus import read_gpus  # slow to import, and only rank 0 gets here

        self.media, self.metrics = media, MetricLog(is_resumed=is_resumed, media=media)
        cuda_graphs.watch()
        self._read_gpus = read_gpus
        self._console = ConsoleCapture(mask) if console else None
        self._sampled_at = 0.0 if gpus else math.inf

    def collect(self, everything: bool) -> list[JobEvent]:
        """Return the new events. `everything` holds nothing back, for a process that may end."""
        events: list[JobEvent] = []
        with cuda_graphs.between_captures() as may_read:
            if may_read or everything:
                events += self.metrics.take()
                events += map(Histogram.model_validate, self.media.write(everything))
        if self._console:
            events += self._console.take(everything)
        if time.time() - self._sampled_at > _SAMPLE_SECONDS:
            self._sampled_at = time.time()
            events += self._sample_gpus()
        return events

    def close(self) -> None:
        if self._console:
            self._console.close()

    def _sample_gpus(self) -> list[Metrics]:
        use = {}
        for gpu in self._read_gpus():
            use[f"gpu{gpu.number} use (%)"] = float(gpu.percent)
            use[f"gpu{gpu.number} memory (GB)"] = gpu.used_gb
        if not use:
            return []
        step, is_relative = self.metrics.last_step
        sample = Metrics(
            stage="system",
            names=list(use),
            counts=[1] * len(use),
            steps=[step] * len(use),
            times=[self._sampled_at] * len(use),
            values=list(use.values()),
            relative=is_relative,
        )
        return [sample]
