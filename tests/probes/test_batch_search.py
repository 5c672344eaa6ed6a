import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import trainprobe as tp
from tests.support.contract import Contract
from tests.support.toys import codes, loader, toy, with_own_update
from trainprobe.engine.data.loaders import split
from trainprobe.probes.batch_fit.probe import Fit
from trainprobe.probes.batch_search.advice import SizeEvidence, advise
from trainprobe.probes.batch_search.critical_size import (
    examples_needed,
    extrapolate,
    fastest_size,
    fit_critical,
    run_seconds,
)
from trainprobe.probes.batch_search.size_trials import SizeTrial
from trainprobe.trials.timing import StepTime

UNTIMED = ("critical_batch_size", "critical_low", "trial_critical_batch_size", "trial_noise_scale")


class TestContract(Contract):
    probe = tp.BatchSearch(budget=0.15)

    def repeatable(self, report):
        values = [report.values[name] for name in UNTIMED]
        return values, report.series["scores"], report.series["trials"], report.cost.steps


def workload(**keys):
    return toy(**{"train": loader(64), "val": loader(128, 256, shuffle=False), "steps": 200} | keys)


def search(workload, **options):
    return tp.run(workload, tp.BatchSearch(**options))


def evidence(critical=100, step_time=StepTime(1.0, 0.01), max_size=10_000, limit="memory"):  # noqa: B008
    """Scores that follow the trade-off exactly, halving with each doubling of the data."""

    def trial(size, examples, noise=None):
        score = examples_needed(size, critical) / examples
        unused = {"seconds": 0, "examples": examples, "losses": []}
        return SizeTrial(size=size, lr=0.01 * size**0.5, score=score, noise_scale=noise, **unused)

    half, full = trial(4, 4500), trial(4, 9000, noise=critical)
    tuned = [trial(64, 9000), trial(256, 9000)]
    return SizeEvidence(9000, half, full, tuned, step_time, Fit(max_size, limit, []), 10**6)


@given(st.floats(10, 1000), st.sets(st.sampled_from([32, 64, 256, 1024]), min_size=1))
def test_the_critical_size_is_recovered_from_any_sizes(critical, sizes):
    lost = {size: math.log2((critical + size) / (critical + 4)) for size in sizes}
    expected = min(critical, 4 * max(sizes))
    assert fit_critical(4, lost) == pytest.approx(expected, rel=0.03)


@given(st.floats(1, 1e5), st.floats(1e-4, 1), st.floats(1e-7, 1e-2), st.floats(0.1, 10))
def test_no_size_finishes_sooner_than_the_fastest(critical, overhead, slope, factor):
    step_time = StepTime(overhead, slope)
    best = fastest_size(critical, step_time)
    assert (
        run_seconds(best, critical, step_time)
        <= run_seconds(best * factor, critical, step_time) * 1.000001
    )


@given(st.integers(1, 10**6), st.integers(1, 10**4))
def test_a_split_fits_and_comes_near(size, max_size):
    batch, accumulation = split(size, max_size)
    assert 1 <= batch <= max_size and abs(batch * accumulation - size) <= accumulation / 2


def test_the_interval_widens_with_distance_and_with_disagreement():
    def width(estimates, longer):
        critical = extrapolate(estimates, 10_000, longer)
        return critical.high / critical.low

    assert width([50, 50], 4) < width([50, 50], 64) < width([20, 125], 64) < width([50], 64)


@given(st.floats(1, 1e4), st.floats(1.01, 100), st.integers(100, 10**7), st.floats(1, 1000))
def test_a_larger_estimate_never_gives_a_smaller_size(estimate, factor, examples, longer):
    lower, higher = (extrapolate([e], examples, longer) for e in (estimate, estimate * factor))
    assert estimate * 0.999 < lower.size < higher.size


def test_an_outlying_noise_scale_has_a_bounded_effect():
    wild, wilder = extrapolate([50, 1e3], 10_000, 1), extrapolate([50, 1e6], 10_000, 1)
    assert wild.size == wilder.size < 150 and wild.high < wilder.high


def test_the_advice_follows_from_the_evidence():
    advice = advise(evidence(), baseline_size=64, run_examples=144_000)
    assert advice.critical.size == pytest.approx(400, rel=0.02)
    assert (advice.batch_size, advice.accumulation) == (192, 1)  # sqrt(400 * 100) is 200
    assert advice.extra_examples == pytest.approx(592 / 464 - 1, rel=0.02)
    assert advice.steps == pytest.approx(144_000 * 592 / 464 / 192, rel=0.01)
    assert advice.speedup == pytest.approx((2250 * 1.64) / (advice.steps * 2.92), rel=0.01)
    assert 0.05 < advice.lr < 0.01 * math.sqrt(192)


@pytest.mark.parametrize(("limit", "expected"), [("memory", (64, 3)), ("cap", (80, 1))])
def test_what_does_not_fit_is_accumulated_and_what_was_not_timed_is_not_advised(limit, expected):
    advice = advise(evidence(max_size=80, limit=limit), 64, 144_000)
    assert (advice.micro_batch_size, advice.accumulation) == expected
    assert advice.is_capped == (limit == "cap")


def test_a_step_time_that_never_grows_still_gives_a_size():
    assert advise(evidence(step_time=StepTime(1.0, 0.0)), 64, 144_000).batch_size == 768


def test_it_keeps_to_its_budget_whatever_the_baseline_lr():
    report, again = search(workload()), search(workload(), lr=1e-7)
    values, cost = report.values, report.cost
    assert 0.3 < (cost.trained_examples + cost.evaluated_examples / 3) / (200 * 64) <= 0.5
    assert values["critical_low"] < values["critical_batch_size"] < values["critical_high"]
    assert values["extrapolation"] == 20 and "extrapolated" in codes(report)
    assert again.values["critical_batch_size"] == values["critical_batch_size"]
    scores = report.series["scores"]
    assert len(set(scores["batch_size"])) > 1 and len(set(scores["lr"])) > 2
    [critical] = [m for m in report.charts["trade_off"].markers if "critical" in m.label]
    assert critical.x == values["critical_batch_size"]
    assert report.summary.endswith(f"{critical.label.split()[-1]}.")


def test_trials_that_do_not_fit_are_accumulated():
    def loss(outputs, targets):
        if len(targets) > 6 and torch.is_grad_enabled():
            raise torch.OutOfMemoryError("CUDA out of memory")
        return F.cross_entropy(outputs, targets)

    values = (report := search(workload(loss=loss, train=loader(16), steps=400))).values
    assert max(report.series["scores"]["batch_size"]) > 6 >= values["micro_batch_size"]
    assert values["batch_size"] == values["micro_batch_size"] * values["accumulation"]


def test_a_workload_with_an_update_function_is_judged_by_trials_alone():
    report = search(with_own_update(workload()))
    assert report.values["critical_batch_size"] and report.values["trial_noise_scale"] is None
    assert {"no_raw_gradients", "weak_evidence"} <= set(codes(report))


def test_a_score_that_never_improves_gives_no_size_and_a_reason():
    report = search(workload(score=lambda model, val: 1.0))
    assert report.values["batch_size"] is report.values["critical_batch_size"] is None
    assert "no_gain_from_data" in codes(report)


def test_a_loss_that_is_never_finite_gives_no_size_and_a_reason():
    report = search(workload(val=None, loss=lambda outputs, _: outputs.sum() * math.nan))
    assert report.values["batch_size"] is None and "trials_diverged" in codes(report)


def test_too_small_a_budget_is_refused():
    with pytest.raises(tp.OptionError, match="Raise `budget`"):
        search(workload(), budget=0.01)
