"""Helpers: free worker slots, each of which trains a trial that a search may need next."""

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
    #: The search's values, which a checkup may have changed from the workload's.
    batch_size: int
    accumulation: int


class HelperResults(NamedTuple):
    """The results of the trials that helpers took, by their index in the offer."""

    #: Each is a `TrialCache.record` as JSON, or `None` if the helper has not sent one.
    answers: dict[int, str | None]
    is_training: bool = False
    #: Why a helper has stopped, if one has.
    failure: str = ""


class TrialExchange(Protocol):
    """Carries trials to the helpers, and their results back."""

    def offer(self, trials: list[OfferedTrial]) -> int:
        """Replace the last offer, and return how many may be taken. `[]` ends the helpers."""

    def collect(self) -> HelperResults | None:
        """Withdraw the untaken trials, and return the results so far, or `None` on no reply."""


@dataclass(frozen=True)
class Helpers:
    exchange: TrialExchange
    #: A search that is expected to end sooner than this is not worth starting helpers for.
    min_seconds: float = 0

    def wait(
        self, offered: int, should_wait: Callable[[], bool]
    ) -> tuple[dict[int, dict[str, Any] | None], str]:
        """Return the record of each trial that may have been taken, and any helper's failure."""
        known = HelperResults(dict.fromkeys(range(offered)), is_training=True)
        while (known := self.exchange.collect() or known).is_training and should_wait():
            time.sleep(POLL_SECONDS)
        records = {at: json.loads(text) if text else None for at, text in known.answers.items()}
        return records, known.failure
