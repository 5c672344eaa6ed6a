"""Other slots, which each train one offered trial while a search trains its own."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from pydantic import BaseModel

from trainprobe.trials.trial import TrialSpec

POLL_SECONDS = 0.2


class OfferedTrial(BaseModel):
    spec: TrialSpec
    label: str
    #: Those of the search, which a checkup may have changed from the workload's.
    batch_size: int
    accumulation: int


class Taken(NamedTuple):
    """What became of the trials that helpers took, by their places in the offer."""

    #: Each is a `TrialCache.record`, as JSON. It is `None` if the helper has not given one.
    answers: dict[int, str | None]
    is_training: bool = False
    #: Why some helper has stopped.
    failure: str = ""


class Exchange(Protocol):
    """Carries trials to the helpers, and their results back."""

    def offer(self, trials: list[OfferedTrial]) -> int:
        """In place of the last offer. Gives how many may be taken. With none, the helpers end."""

    def collect(self) -> Taken | None:
        """Withdraws the trials that are not yet taken. `None` if there was no answer."""


@dataclass(frozen=True)
class Helpers:
    exchange: Exchange
    #: A search that is expected to end sooner is not worth their start.
    min_seconds: float = 0

    def wait(
        self, offered: int, should_wait: Callable[[], bool]
    ) -> tuple[dict[int, dict[str, Any] | None], str]:
        """The record of each trial that was taken, or may have been; and any helper's failure."""
        known = Taken(dict.fromkeys(range(offered)), is_training=True)
        while (known := self.exchange.collect() or known).is_training and should_wait():
            time.sleep(POLL_SECONDS)
        records = {at: json.loads(text) if text else None for at, text in known.answers.items()}
        return records, known.failure
