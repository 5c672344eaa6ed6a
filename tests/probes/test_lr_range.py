import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn, optim

import trainprobe as tp
from tests.support.contract import Contract
from tests.support.toys import batches, codes, mlp, toy
from trainprobe.engine.trainer import Trainer
from trainprobe.measure.temperature import thermometer_for
from trainprobe.probes.lr_range.rules import DivergenceWatch, familiar_picks, find_valley
from trainprobe.workloads.workload import as_workload

LRS = np.geomspace(1e-7, 10, 100).tolist()


class TestContract(Contract):
    probe = tp.LrRange(steps=40, apt=True, repeats=2, after_steps=3)


def synthetic(seed):
    """Flat, a fall around 1e-3, and divergence above 0.1."""
    decades = np.log10(LRS)
    shape = 1 / (1 + np.exp(4 * (decades + 3))) + np.exp(4 * (decades + 0.5))
    return shape + np.random.default_rng(seed).normal(0, 0.03, 100)


def stop_of(losses):
    watch = DivergenceWatch(4)
    return next((step for step, loss in enumerate(losses) if watch.diverged(loss)), None)


@given(st.integers(0, 99), st.integers(-60, 60), st.integers(-100, 100))
@example(seed=22, power=0, offset=16)
def test_scaling_or_shifting_the_loss_changes_nothing(seed, power, offset):
    losses = synthetic(seed)
    changed = (losses + offset) * 2.0**power
    found, expected = find_valley(LRS, changed), find_valley(LRS, losses)
    # Neighbouring points can tie for the bottom, and then rounding picks one.
    assert found.bottom == pytest.approx(expected.bottom, rel=0.25)
    assert replace(found, bottom=expected.bottom) == expected
    assert 0.3 < LRS[stop_of(changed)] < 2 and stop_of(changed) == stop_of(losses)


@given(st.integers(0, 99), st.integers(0, 70), st.sampled_from([-5, 50]))
def test_one_outlier_decides_nothing(seed, position, size):
    losses = synthetic(seed)
    losses[position] += size
    assert 2e-3 < find_valley(LRS, losses).suggestion < 3e-2 and LRS[stop_of(losses)] > 0.3


def test_noise_is_rarely_read_as_a_fall_or_as_divergence():
    curves = np.random.default_rng(0).normal(size=(200, 100))
    assert sum(find_valley(LRS, losses) is not None for losses in curves) <= 4
    assert sum(stop_of(losses) is not None for losses in curves) <= 2


@given(st.lists(st.floats(), min_size=1, max_size=100))
def test_any_curve_can_be_read(losses):
    if valley := find_valley(LRS[: len(losses)], losses):
        assert 0 < valley.suggestion <= LRS[len(losses) - 1]
        assert len(familiar_picks(LRS, losses)) == 4


def test_the_picks_are_reported_and_marked():
    report = tp.run(toy(), tp.LrRange())
    values, markers = report.values, report.charts["range"].markers
    assert 3e-3 < values["lr"] < 0.3 and values["steepest"] < values["diverged_at"]
    assert {marker.x for marker in markers} == set(values.values()) and len(markers) == 6
    assert report.series["range"]["lr"][-1] == values["diverged_at"]


def test_smoothing_is_debiased_and_the_rise_may_be_linear():
    probe = tp.LrRange(start_lr=1e-3, end_lr=3e-3, steps=3, mode="linear", smoothing=0.5)
    series = tp.run(toy(), probe).series["range"]
    first, second, _ = series["loss"]
    assert series["lr"] == pytest.approx([1e-3, 2e-3, 3e-3])
    assert series["smoothed"][:2] == pytest.approx([first, (first + 2 * second) / 3])


def test_the_validation_loss_is_weighted_by_examples():
    x, y = batches(100)[0]
    workload = toy(val=[(x[:90], y[:90]), (x[90:], y[90:])])
    [loss, _] = tp.run(workload, tp.LrRange(loss="val", steps=2)).series["range"]["loss"]
    assert loss == pytest.approx(F.cross_entropy(workload["model"](x), y).item(), rel=1e-4)
    with pytest.raises(tp.WorkloadError, match="Add `val`"):
        tp.run(toy(), tp.LrRange(loss="val"))


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ({"end_lr": 1e-5}, "loss_never_fell", "raise `end_lr`"),
        ({"end_lr": 1e-2}, "range_too_narrow", "Raise `end_lr`"),
        ({"start_lr": 0.05}, "range_too_narrow", "Lower `start_lr`"),
        ({"skip_start": 98}, "loss_never_fell", "skip fewer"),
    ],
)
def test_a_poor_range_says_what_to_change(options, code, words):
    report = tp.run(toy(), tp.LrRange(**options))
    assert any(f.code == code and words in f.message for f in report.findings)
    assert (report.values["lr"] is None) == (code == "loss_never_fell")


def test_a_sweep_too_coarse_to_read_is_not_said_to_have_stayed_flat():
    def step(model, batch):
        lr = workload["optimizer"].param_groups[0]["lr"]
        return 0 * model.weight.sum() + (250 if lr > 5 else 0.65 if lr > 2 else 5)

    workload = toy(lambda: nn.Linear(8, 1), optim.SGD, loss=None, step=step)
    report = tp.run(workload, tp.LrRange(steps=20, end_lr=10))
    [message] = [each.message for each in report.findings if each.code == "loss_never_fell"]
    assert "raise `steps`" in message and "did not diverge" not in message


def test_the_point_that_diverged_is_kept():
    workload = toy(mlp, optim.SGD, loss=lambda out, y: (out - y[:, None]).pow(4).mean())
    report = tp.run(workload, tp.LrRange(start_lr=1e3, end_lr=1e9))
    assert not math.isfinite(report.series["range"]["loss"][-1])
    assert report.values["lr"] is None and "loss_never_fell" in codes(report)


def test_each_group_can_have_its_start_lr():
    workload = toy(mlp, lambda p, lr: optim.Adam([{"params": p[:2]}, {"params": p[2:]}], lr))
    report = tp.run(workload, tp.LrRange(start_lr=[1e-6, 1e-4], end_lr=1, steps=2))
    assert report.series["groups"]["group_lr"] == pytest.approx([1e-6, 1e-4, 1e-2, 1])
    with pytest.raises(tp.OptionError, match="2 parameter groups"):
        tp.run(workload, tp.LrRange(start_lr=[1e-6] * 3))


def test_repeats_give_a_spread():
    report = tp.run(toy(), tp.LrRange(repeats=5))
    values, markers = report.values, report.charts["range"].markers
    assert values["lr_low"] <= values["lr"] <= values["lr_high"] != values["lr_low"]
    [label] = [marker.label for marker in markers if marker.role == "danger"]
    assert label.endswith(" of 5 repeats diverged")


def test_a_spike_that_passes_is_not_marked_as_divergence():
    train = batches(count=4096)
    train[70:73] = [(1000 * x, (y + 1) % 3) for x, y in train[70:73]]
    options = {"start_lr": 1e-3, "end_lr": 2e-2}
    workload = toy(train=train)
    assert tp.run(workload, tp.LrRange(**options)).values["diverged_at"]
    assert tp.run(workload, tp.LrRange(**options, early_stop=False)).values["diverged_at"] is None


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = mlp(nn.BatchNorm1d(32), nn.Dropout(), nn.ReLU(inplace=True), nn.Linear(32, 32))

    def forward(self, x):
        return F.gelu(self.body(x))


def test_the_temperature_is_zero_at_lr_zero_and_leaves_training_alone():
    trainer = Trainer(as_workload(toy(Functional)), torch.device("cpu"), 0, "auto")
    trainer.step(0.0, thermometer := thermometer_for(trainer))
    assert thermometer.layers == {"body.3": 0, "body.5": 0, "model": 0}

    probes = (tp.LrRange(apt=apt, loss="val") for apt in (True, False))
    with_apt, without = (tp.run(toy(Functional, val=batches()), p).series["range"] for p in probes)
    assert with_apt["loss"] == without["loss"] and with_apt["apt"][0] < 1e-3 < max(with_apt["apt"])


def test_the_temperature_is_the_share_of_flipped_signs():
    trainer = Trainer(as_workload(toy()), torch.device("cpu"), 0, "auto")
    x, layer = batches()[0][0], trainer.model[0]
    before = layer(x) > 0
    trainer.step(0.1, thermometer := thermometer_for(trainer))
    assert thermometer.overall == (before != (layer(x) > 0)).double().mean().item() > 0


def test_a_models_own_temperature_is_read_in_its_order():
    calls = []

    class WithTemperature(nn.Sequential):
        temperature = property(lambda self: calls.append("read") or 0.25)

        def reset_APT(self):
            calls.append("reset")

        def disable_APT(self):
            calls.append("disable")

        def forward(self, x):
            calls.append("forward")
            return super().forward(x)

    report = tp.run(
        toy(lambda: WithTemperature(*mlp()), accumulation=2), tp.LrRange(apt=True, steps=2)
    )
    assert calls == ["forward", "reset", "forward", "forward", "read", "disable"] * 2
    assert report.series["range"]["apt"] == [0.25] * 2 and report.values["apt_source"] == "model"
