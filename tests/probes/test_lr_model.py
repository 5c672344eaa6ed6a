"""The search and its forecast, on trials whose losses come from a formula."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import optim

from tests.support.toys import batches, mlp, toy
from trainprobe.options import Probe
from trainprobe.probes.lr_model.facts import RunFacts, facts_of
from trainprobe.probes.lr_model.features import Reading
from trainprobe.probes.lr_model.finished import orderings
from trainprobe.probes.lr_model.forecast import Forecast
from trainprobe.probes.lr_model.model import shipped_model
from trainprobe.probes.lr_search.procedure import find_lr
from trainprobe.probes.lr_search.search import RungSearch
from trainprobe.probes.lr_search.verdict import WORTH_CHANGING, decide
from trainprobe.session import open_context
from trainprobe.trials.recorded import RecordedRunner
from trainprobe.trials.trial import TrialResult

PLAIN = RunFacts(
    own_lr=1e-3,
    steps=4096,
    step_examples=64,
    passes=1,
    weights_per_example=0.1,
    weight_size=0.1,
    mean_share=0.5,
    last_share=0,
    weight_decay=0,
    is_adaptive=False,
    has_batch_norm=False,
    gains=(),
)
RUN = PLAIN.steps * PLAIN.step_examples
READING = Reading(steps=128, centre=-6, progress=0.6)


def new_search(best, *, cliff=math.inf, scale=1.0, share=0.25, **facts):
    """Build a search whose loss is lowest at the power `best`, and NaN from `cliff` up."""

    def table(spec):
        power, cost = math.log2(spec.lr or 1e-99), spec.examples + spec.score_examples / 3
        if power >= cliff:
            return TrialResult(state="diverged", losses=[math.nan], cost=cost)
        distance = power - best
        fall = 2**distance * (1 - distance * math.log(2)) if distance < 0 else 1 - distance**2 / 12
        scores = scale * (3 - 2 * fall + np.random.default_rng(0).normal(0, 0.01, 4))
        return TrialResult(state="complete", losses=[3 * scale], scores=scores.tolist(), cost=cost)

    return RungSearch(RecordedRunner(table, 2 * share * RUN), replace(PLAIN, **facts), share * RUN)


def searched(best, *, baseline=1e-3, **options):
    search = new_search(best, own_lr=baseline, **options)
    search.run()
    return search


def verdict(best, **options):
    return decide(shipped_model(), searched(best, **options))


def forecast(facts=PLAIN, reading=READING):
    return Forecast.of(shipped_model(), shipped_model().search, facts, reading)


def measured_facts(workload):
    keys = {"seed": 0, "device": "cpu", "cache": None, "emit": lambda _: None}
    with open_context(workload, Probe(kind="facts"), {}, **keys) as context:
        return facts_of(context)


@given(st.floats(-20, 2), st.integers(-14, -4))
def test_the_valley_is_found_from_any_start(best, baseline):
    reading = searched(best, cliff=best + 5, baseline=2.0**baseline).reading()
    assert abs(reading.centre - best) < 0.5 and not reading.is_coarse


@given(st.floats(-14, 0), st.integers(-40, 40))
def test_scaling_the_loss_changes_nothing(best, power):
    assert verdict(best, scale=2.0**power).lr == pytest.approx(verdict(best).lr, rel=1e-2)


@given(st.integers(-14, 0), st.integers(-2, 2), st.integers(-14, 0))
def test_the_answer_stays_well_below_divergence(best, gap, baseline):
    assert verdict(best, cliff=best + gap, baseline=2.0**baseline).lr <= 2.0 ** (best + gap - 1)


@given(st.floats(-14, 0), st.floats(0.01, 1))
def test_the_budget_is_kept_and_the_range_contains_the_answer(best, share):
    search = searched(best, share=share)
    found = decide(shipped_model(), search)
    assert search.spent <= 2 * share * RUN and found.lr_low < found.lr < found.lr_high


@given(st.floats(-14, 0))
def test_the_baseline_changes_only_if_a_gain_is_likely(baseline):
    found = verdict(-7, baseline=2.0**baseline)
    assert found.lr == 2.0**baseline if found.is_kept else found.chance_to_beat_own > 0.5
    assert found.is_kept or abs(baseline - found.forecast.answer) > 0.25
    assert not found.is_kept or abs(baseline - found.forecast.answer) < 3


@pytest.mark.parametrize(
    "change",
    [
        {"steps": 2**20},
        {"last_share": 1, "mean_share": 1},
        {"weight_decay": 0.5},
        {"passes": 50, "weights_per_example": 10},
    ],
)
def test_length_no_decay_weight_decay_and_passes_each_lower_the_answer(change):
    assert forecast(replace(PLAIN, **change)).answer < forecast().answer - 0.2


def test_what_the_trials_cannot_show_widens_the_forecast():
    for change in ({"steps": 2**26}, {"passes": 50, "weights_per_example": 10}):
        unsure = forecast(replace(PLAIN, **change))
        assert unsure.chance_of_hit(unsure.answer) < forecast().chance_of_hit(forecast().answer)


@pytest.mark.parametrize(("at_baseline", "is_kept"), [(1.01, False), (0.999, True)])
def test_with_no_clear_gain_an_lr_that_raised_the_loss_is_not_kept(at_baseline, is_kept):
    def table(spec):
        score = {2**-12: 0.99, 2**-10: at_baseline}.get(spec.lr, 2 if spec.lr > 2**-10 else 1)
        scores = [score - 0.1, score + 0.1] if spec.lr else [1, 1]
        return TrialResult(state="complete", losses=[1], scores=scores, cost=spec.examples)

    search = RungSearch(RecordedRunner(table, RUN / 2), PLAIN, RUN / 4)
    search.run()
    found = decide(shipped_model(), search)
    assert found.is_kept == is_kept
    assert found.lr == 1e-3 if is_kept else found.lr < 2**-12


def test_the_answer_leans_low_and_towards_the_baseline():
    plain = forecast()
    assert plain.answer <= plain.location and plain.chances.sum() == pytest.approx(1)
    low, high = (plain.given_baseline(2 ** (plain.location + side)) for side in (-1.5, 1.5))
    assert low.answer < high.answer
    assert plain.given_baseline(1e-30).answer == plain.answer


def test_large_first_steps_raise_the_answer_and_small_ones_lower_it():
    def answer(kind):
        gains = measured_facts(toy(mlp, kind, steps=1000)).gains
        return forecast(replace(PLAIN, steps=1000, gains=gains), replace(READING, steps=32)).answer

    assert answer(optim.RAdam) + 0.5 < answer(optim.Adam) < answer(optim.RMSprop) - 0.5


@pytest.mark.parametrize(
    ("kind", "options", "decay", "is_adaptive"),
    [
        (optim.AdamW, {}, 0.1, True),
        (optim.Adam, {}, 0, True),
        (optim.SGD, {"momentum": 0.9}, 1.0, False),
    ],
)
def test_the_facts_are_read_from_the_workload(kind, options, decay, is_adaptive):
    def make(weights, lr):
        return kind(weights, lr, weight_decay=0.1, **options)

    def drop(optimizer, steps):
        return torch.optim.lr_scheduler.StepLR(optimizer, steps // 2, 0.1)

    facts = measured_facts(toy(mlp, make, steps=640, train=batches(count=1024), schedule=drop))
    assert (facts.weight_decay, facts.is_adaptive) == (pytest.approx(decay), is_adaptive)
    assert (facts.passes, facts.mean_share, facts.last_share) == pytest.approx((20, 0.55, 0.1))


def test_trials_far_shorter_than_the_run_confirm_no_lr():
    assert (verdict(-7, baseline=2**-7.5).action, verdict(-7).confidence) == ("keep", "medium")
    short = verdict(-7, baseline=2**-7.5, share=0.06)
    assert (short.action, short.confidence, short.lr) == ("unsure", "low", 2**-7.5)


@pytest.mark.parametrize(("is_lucky", "power"), [(False, -7), (True, -8)])
def test_a_full_run_next_to_divergence_must_survive_twice(is_lucky, power):
    def table(spec):
        asked = math.log2(spec.lr or 1e-99)
        if asked > -7 or (asked == -7 and spec.seed and is_lucky):
            return TrialResult(state="diverged", losses=[math.nan], cost=spec.examples)
        scores = [3 - 2 ** (asked + 8)]
        return TrialResult(state="complete", losses=[3], scores=scores, cost=spec.examples)

    search = RungSearch(RecordedRunner(table, 10 * RUN), PLAIN, RUN / 4, RUN / 2)
    found = find_lr(shipped_model(), search, has_full_runs=True)
    assert found.lr == pytest.approx(2**power, rel=0.01) and found.confidence == "high"


def test_an_unsure_guess_is_followed_only_as_far_as_a_gain_is_likely():
    found = [verdict(-7, baseline=2 ** (power / 4)) for power in range(-48, -28)]
    partial = [each for each in found if 1.1 * each.lr < 2**each.forecast.answer]
    changes = [each for each in partial if not each.is_kept]
    assert changes and all(each.chance_to_beat_own >= WORTH_CHANGING for each in changes)


def test_trials_far_shorter_than_the_run_raise_the_lr_at_most_fourfold():
    assert verdict(-4, baseline=1e-4, share=0.06).lr == pytest.approx(4e-4)
    assert verdict(-4, baseline=1e-4).lr > 1e-2
    proven = orderings([(1e-4, 2.0), (2e-3, 1.0)])
    assert verdict(-4, baseline=1e-4, share=0.06, orderings=proven).lr == pytest.approx(
        8e-3, rel=0.01
    )


def test_a_settled_search_skips_its_longest_trials_and_an_unsure_one_does_not():
    def longest(**facts):
        search = new_search(-7, share=0.4, **facts)
        find_lr(shipped_model(), search, may_end_early=True)
        return search.rungs[-1].steps

    assert (longest(own_lr=2**-7.5), longest(passes=50, weights_per_example=10)) == (64, 256)


def test_finished_runs_outweigh_short_trials():
    def advised(*runs):
        search = new_search(-7, own_lr=2**-7.5, orderings=orderings(runs))
        return find_lr(shipped_model(), search).lr

    assert advised() == advised((2**-7.5, 1.0), (2**-9.5, 1.005)) == 2**-7.5
    assert 2**-10.5 < advised((2**-7.5, 1.2), (2**-8.5, 1.1), (2**-9.5, 1.0)) < 2**-8.5


@given(st.integers(-14, 0), st.integers(1, 3))
def test_the_range_ends_at_an_lr_that_diverged(best, gap):
    found = verdict(best, cliff=best + gap)
    assert found.lr_high <= 1.01 * (found.diverged_at or math.inf)
