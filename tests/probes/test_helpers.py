"""A search that shares its trials with other slots, played by a second copy of the workload."""

from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch

import trainprobe as tp
from tests.support.toys import codes, loader, toy
from trainprobe import probes
from trainprobe.caching.store import Cache
from trainprobe.probes.lr_search.helper_slot import start_fingerprint, train_offered
from trainprobe.probes.lr_search.probe import search_runner
from trainprobe.reporting.report import Report
from trainprobe.session import execute, open_context
from trainprobe.trials.helpers import HelperResults, Helpers, OfferedTrial
from trainprobe.trials.trial import TrialSpec


def workload():
    return toy(steps=400, train=loader())


def opened(target, probe, cache=None):
    return open_context(target, probe, {}, seed=0, device="cpu", cache=cache, emit=lambda _: None)


class ThreeSlots:
    def __init__(self, context, dies):
        self.context, self.dies, self.offers, self.answers = context, dies, [], []

    def offer(self, trials):
        self.offers.append(trials[:3])
        return len(self.offers[-1])

    def collect(self):
        answers = []
        sent = (OfferedTrial.model_validate_json(t.model_dump_json()) for t in self.offers[-1])
        train_offered(self.context, sent, answers.append)
        if self.dies:
            return HelperResults(dict.fromkeys(range(len(answers))), failure="Out of memory.")
        return HelperResults(dict(enumerate(answers)))


@contextmanager
def three_slots(probe, dies=False):
    with opened(workload, probe) as context:
        yield ThreeSlots(context, dies)


def search_with(slots, probe, cache=None, min_seconds=0):
    def work(options, context):
        probes.run(options, replace(context, helpers=Helpers(slots, min_seconds)))

    report = Report()
    execute(workload, probe, {}, seed=0, device="cpu", cache=cache, emit=report.add, work=work)
    return report


@pytest.fixture
def costly(monkeypatch):
    monkeypatch.setattr("trainprobe.probes.lr_search.allowance.CHEAP_SECONDS", 0)


@pytest.mark.parametrize("dies", [False, True])
def test_the_answer_is_that_of_one_slot_and_all_work_is_shown(costly, tmp_path, dies):
    probe, cache = tp.LrSearch(), Cache(tmp_path)
    with three_slots(probe, dies) as slots:
        alone = search_with(slots, probe, min_seconds=1e6)
        assert not slots.offers
        shared = search_with(slots, probe, None if dies else cache)
    assert shared.values | {"spent": 0} == alone.values | {"spent": 0}
    assert shared.series["scores"] == alone.series["scores"]
    assert shared.values["spent"] > alone.values["spent"]
    assert codes(shared).count("helper_failed") == dies
    assert slots.offers[-1] == []
    if not dies:
        theirs = {trial.label for offer in slots.offers for trial in offer}
        assert theirs & set(alone.series["trials"]["trial"])
        assert theirs <= set(shared.series["trials"]["trial"])
        slots.offers.clear()
        entries = len(cache.entries())
        assert search_with(slots, probe, cache).values["lr"] == alone.values["lr"]
        assert not any(slots.offers) and len(cache.entries()) == entries


@pytest.mark.parametrize("dies", [False, True])
def test_a_budget_covers_the_work_of_all_slots(dies):
    probe = tp.LrSearch(budget=0.3)
    with three_slots(probe, dies) as slots:
        report = search_with(slots, probe)
        theirs = slots.context.trainer.usage.work / slots.context.run_examples
    assert 0.05 < theirs < report.values["spent"] <= 0.3


def test_a_helper_trains_at_the_batch_size_that_the_search_has():
    spec, probe = TrialSpec(examples=256, lr=0.1, score_examples=64), tp.Checkup()
    with (
        three_slots(probe) as slots,
        opened(workload, probe) as context,
        replace(context, helpers=Helpers(slots)).resized(8, 2) as sized,
    ):
        runner = search_runner(sized, 1e6)
        runner.enable_helpers(1)
        local, others = runner.run_with_helpers(spec, "own", {"same": spec})
    assert len(local.losses) == 16
    assert replace(others["same"], seconds=0) == replace(local, seconds=0)


def test_jobs_match_only_if_their_first_steps_led_to_the_same_weights(tmp_path):
    probe, cache = tp.LrSearch(after_steps=2), Cache(tmp_path)

    def fingerprint(drift=0.0):
        with opened(workload, probe, cache) as context, torch.no_grad():
            context.trainer.workload.model[0].bias += drift
            return start_fingerprint(probe, context)

    assert fingerprint() == fingerprint() != fingerprint(drift=1e-6)
