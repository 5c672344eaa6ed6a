"""Shares a search's trials between slots: the search offers them, and helper jobs train them."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from pydantic import BaseModel

from trainprobe import probes
from trainprobe.errors import ProbeError
from trainprobe.options import Probe
from trainprobe.probes.lr_search.helper_slot import start_fingerprint, train_offered
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.helpers import POLL_SECONDS, HelperResults, Helpers, OfferedTrial
from trainprobe_common import limits
from trainprobe_common.offers import Accepted, Collected, NumberedText, Offer, Take
from trainprobe_worker.messages import Action

#: Makes a request through the supervisor. The answer is empty if the server gave none.
Ask = Callable[[Action, BaseModel | None], bytes]


def search(ask: Ask, min_seconds: float, options: Probe, context: ProbeContext) -> None:
    """Run a search, and offer its trials if it is expected to last at least `min_seconds`."""
    exchange = _TrialExchange(ask, start_fingerprint(options, context))
    probes.run(options, replace(context, helpers=Helpers(exchange, min_seconds)))


def help_search(ask: Ask, options: Probe, context: ProbeContext) -> None:
    """Train offered trials. This never returns: the server cancels a helper that is not needed."""
    trials = _OfferedTrials(ask, start_fingerprint(options, context))
    train_offered(context, trials, trials.answer)


class _TrialExchange:
    def __init__(self, ask: Ask, fingerprint: str) -> None:
        self._ask, self._fingerprint = ask, fingerprint
        self._numbers = range(0)

    def offer(self, trials: list[OfferedTrial]) -> int:
        self._numbers = range(self._numbers.stop, self._numbers.stop + len(trials))
        numbered = [
            NumberedText(number=number, text=trial.model_dump_json())
            for number, trial in zip(self._numbers, trials, strict=True)
        ]
        reply = self._ask("offer", Offer(fingerprint=self._fingerprint, trials=numbered))
        return Accepted.model_validate_json(reply).count if reply else 0

    def collect(self) -> HelperResults | None:
        if not (reply := self._ask("collect", None)):
            return None
        found = Collected.model_validate_json(reply)
        answers = {self._numbers.index(number): text for number, text in found.answers.items()}
        return HelperResults(answers, found.is_training, found.failure)


class _OfferedTrials:
    def __init__(self, ask: Ask, fingerprint: str) -> None:
        self._ask, self._request, self._number = ask, Take(fingerprint=fingerprint), 0

    def __iter__(self) -> Iterator[OfferedTrial]:
        while True:
            if reply := self._ask("take", self._request):
                self._request.answer = None
            if reply and reply != b"null":
                trial = NumberedText.model_validate_json(reply)
                self._number = trial.number
                yield OfferedTrial.model_validate_json(trial.text)
            else:
                time.sleep(POLL_SECONDS)

    def answer(self, text: str) -> None:
        self._request.answer = NumberedText(number=self._number, text=text)
        if len(self._request.model_dump_json()) > limits.BODY_BYTES:
            raise ProbeError("A trial has too many steps for its losses to be sent.")
