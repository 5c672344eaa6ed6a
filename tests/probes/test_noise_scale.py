import math
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn, optim
from torch.utils._python_dispatch import TorchDispatchMode

import trainprobe as tp
from tests.support.contract import Contract
from tests.support.toys import batches, codes, loader, rows, toy
from trainprobe.probes.noise_scale.estimate import NoiseSums, RunningScale


class TestContract(Contract):
    probe = tp.NoiseScale(after_steps=2, trace_steps=10, max_batches=16)


def measure(workload, **options):
    return tp.run(workload, tp.NoiseScale(**{"after_steps": 0} | options))


def folded(gradients, counts):
    sums, mean = NoiseSums(), np.zeros(gradients.shape[1])
    for gradient, count in zip(gradients, counts, strict=True):
        sums.add(count, (gradient - mean) @ (gradient - mean), gradient @ mean, mean @ mean)
        mean = mean + (gradient - mean) * count / sums.examples
    return sums


def textbook(gradients, size):
    k, m, big_m = len(gradients), (gradients**2).sum(1).mean(), (gradients.mean(0) ** 2).sum()
    return float((k * big_m - m) / (k - 1)), float(size * k * (m - big_m) / (k - 1))


def gradients_of(workload, parameters):
    losses = (F.cross_entropy(workload["model"](x), y) for x, y in workload["train"])
    each = (torch.autograd.grad(loss, parameters) for loss in losses)
    return torch.stack([torch.cat([g.flatten() for g in gs]) for gs in each]).double()


def least_squares(label_noise, sizes, loss=F.mse_loss, **keys):
    """Its noise scale is 11 + 10 * label_noise**2."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(sum(sizes), 10, generator=generator)
    y = x[:, :1] + label_noise * torch.randn(len(x), 1, generator=generator)
    model = nn.Linear(10, 1, bias=False)
    nn.init.zeros_(model.weight)
    train = list(zip(x.split(sizes), y.split(sizes), strict=True))
    return toy(lambda: model, optim.SGD, train=train, loss=loss, **keys)


@given(st.integers(0, 999), st.integers(2, 30), st.integers(1, 64))
def test_the_running_sums_are_the_textbooks(seed, count, size):
    gradients = np.random.default_rng(seed).normal(0.5, 1, (count, 5))
    sums = folded(gradients, [size] * count)
    assert (sums.signal, sums.noise) == pytest.approx(textbook(gradients, size))


@given(st.integers(0, 999), st.integers(-100, 100))
def test_scaling_the_gradients_changes_nothing(seed, power):
    gradients = np.random.default_rng(seed).normal(1, 1, (40, 5))
    plain, scaled = (folded(g, [8] * 40).estimate() for g in (gradients, gradients * 2.0**power))
    assert plain == scaled and plain.low < plain.scale < plain.high


@pytest.mark.parametrize(("dimensions", "scale"), [(1, 20), (20, 100), (500, 2000)])
def test_the_interval_covers_the_truth_with_unequal_batches(dimensions, scale):
    def covers(seed):
        random = np.random.default_rng(seed)
        counts = random.integers(8, 64, 60)
        noise = random.normal(size=(60, dimensions)) * np.sqrt(scale / counts)[:, None]
        estimate = folded(1 + noise, counts.tolist()).estimate()
        return estimate.low <= scale <= estimate.high

    assert sum(map(covers, range(100))) >= 90


def test_pure_noise_is_seldom_given_a_scale():
    samples = np.random.default_rng(0).normal(size=(100, 40, 10))
    assert sum(folded(sample, [8] * 40).estimate().scale is not None for sample in samples) <= 3


def test_the_trace_divides_averages_and_is_unbiased_from_its_first_point():
    running = RunningScale(decay=0.5)
    assert running.add(folded(np.array([[1.0], [3.0]]), [10, 10])) == pytest.approx(20 / 3)
    assert running.add(folded(np.array([[1.0], [-1.0]]), [10, 10])) == pytest.approx(30 / 0.5)


@pytest.mark.parametrize(
    ("sizes", "loss"),
    [
        ([64] * 500, F.mse_loss),
        ([8, 120] * 250, F.mse_loss),
        ([8, 120] * 250, nn.MSELoss(reduction="sum")),
        ([8, 120] * 250, lambda outputs, targets: (outputs - targets).square().sum()),
    ],
    ids=["equal", "unequal", "declared sum", "hidden sum"],
)
def test_least_squares_has_its_closed_form(sizes, loss):
    report = measure(least_squares(2, sizes, loss))
    assert report.values["noise_scale"] == pytest.approx(51, rel=0.15)
    assert report.values["batches"] < 500 and report.units["noise_scale"] == "examples"
    assert ("summed_loss" in codes(report)) == (loss is not F.mse_loss)


def test_the_unit_is_what_the_workload_counts():
    plain, tokens = (
        measure(least_squares(0, [32] * 40, count=count))
        for count in (None, lambda batch: 7 * len(batch[0]))
    )
    assert tokens.values["noise_scale"] == pytest.approx(7 * plain.values["noise_scale"])
    assert tokens.units["noise_scale"] == "counted units"


def test_whole_layers_and_preconditioned_match_autograd():
    workload = toy(train=batches(128))
    model, optimizer = workload["model"], workload["optimizer"]
    F.cross_entropy(model(rows()[0]), rows()[1]).backward()
    optimizer.step()
    report = measure(workload)
    parameters = list(model.parameters())
    squares = torch.cat([optimizer.state[p]["exp_avg_sq"].flatten() for p in parameters])
    everything = gradients_of(workload, parameters)
    for found, gradients in [
        (report.values["noise_scale"], everything),
        (report.series["layers"]["noise_scale"][1], gradients_of(workload, parameters[2:])),
    ]:
        signal, noise = textbook(gradients, 128)
        assert found == pytest.approx(noise / signal, rel=1e-4)
    assert report.series["layers"]["layer"] == ["0", "2"]

    for parameter in parameters:
        optimizer.state[parameter]["exp_avg_sq"] += squares.mean()
    signal, noise = textbook(everything / (squares + squares.mean()).sqrt(), 128)
    found = measure(workload).values["preconditioned_noise_scale"]
    assert found == pytest.approx(noise / signal, rel=1e-3)


def test_sparse_gradients_give_what_dense_ones_do():
    ids = torch.randint(50, (1024,), generator=torch.Generator().manual_seed(0))
    train = list(zip(ids.split(32), (ids % 3).split(32), strict=True))
    sparse, dense = (
        measure(toy(lambda s=s: nn.Embedding(50, 3, sparse=s), optim.SGD, train=train)).values
        for s in (True, False)
    )
    assert sparse["noise_scale"] == pytest.approx(dense["noise_scale"])
    assert sparse["preconditioned_noise_scale"] is None


def test_fp16s_scaling_is_undone():
    full, half = (measure(toy(precision=name), max_batches=16).values for name in ("fp32", "fp16"))
    assert half["gradient_variance"] == pytest.approx(full["gradient_variance"], rel=0.01)


def test_by_default_it_is_traced_and_measured_after_a_warm_up():
    start, later = measure(toy(steps=400)), tp.run(toy(steps=400), tp.NoiseScale())
    assert later.values["trained_steps"] == later.series["trace"]["step"][-1] == 60
    assert later.values["noise_scale_low"] > start.values["noise_scale_high"]
    assert "preconditioned" in later.series["trace"] and "only_a_guide" in codes(start)


def test_at_a_minimum_there_is_only_a_lower_bound_and_no_example_is_seen_twice():
    workload = least_squares(2, [16] * 40)
    workload["model"].weight.data[0, 0] = 1
    report = measure(workload)
    assert report.values["noise_scale"] is report.values["noise_scale_high"] is None
    assert report.values["noise_scale_low"] > 200 and report.values["batches"] == 40
    assert {"lower_bound_only", "small_dataset"} <= set(codes(report))


def test_what_cannot_be_measured_is_named():
    assert "too_few_batches" in codes(measure(toy(train=loader(512))))
    with pytest.raises(tp.WorkloadError, match="raw gradient"):
        measure(toy(update=lambda model, batch: 0.0))
    with pytest.raises(tp.WorkloadError, match="not finite"):
        measure(toy(loss=lambda outputs, _: outputs.mean() * math.nan))


class PeakMemory(TorchDispatchMode):
    """The peak of the bytes in all tensors that were made while it is active."""

    def __init__(self):
        super().__init__()
        self.live, self.peak = weakref.WeakSet(), 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        aliases = any(returned.alias_info for returned in function._schema.returns)
        if isinstance(result, torch.Tensor) and not aliases:
            self.live.add(result.untyped_storage())
            self.peak = max(self.peak, sum(storage.nbytes() for storage in self.live))
        return result


@pytest.mark.parametrize(
    ("width", "count", "max_copies"), [(256, 12, 3), (256, 36, 3), (1024, 12, 1.5)]
)
def test_it_holds_at_most_three_extra_copies_of_the_gradient(width, count, max_copies):
    inputs, targets = torch.randn(2, width), torch.arange(2)
    workload = toy(lambda: nn.Linear(width, width), train=[(inputs, targets)] * count)
    F.cross_entropy(workload["model"](inputs), targets).backward()
    workload["optimizer"].step()
    with PeakMemory() as memory:
        report = measure(workload, snapshot="disk", tolerance=1e-30)
    extra_copies = memory.peak / (4 * width * (width + 1)) - 1
    assert report.values["batches"] == count and 1 <= round(extra_copies, 1) <= max_copies


def test_the_trace_keeps_both_parts_of_the_ratio():
    workload = least_squares(2, [256] * 200)
    trace = tp.run(workload, tp.NoiseScale(lr=1e-9, trace_steps=20, max_batches=12)).series["trace"]
    noise, signal = np.array(trace["gradient_variance"]), np.array(trace["gradient_norm_squared"])
    assert noise / signal == pytest.approx(trace["noise_scale"])
    assert signal == pytest.approx([4] * 4, rel=0.3)


@pytest.mark.parametrize(
    ("size", "words"), [(16, "below that. Doubling"), (256, "above that. Halving")]
)
def test_the_summary_says_what_it_means_for_the_baseline_batch_size(size, words):
    report = measure(least_squares(2, [size] * 200))
    scale = report.values["noise_scale"]
    assert report.values["steps_multiple"] == pytest.approx(1 + scale / size)
    assert report.values["examples_multiple"] == pytest.approx(1 + size / scale)
    assert f"Your batch size of {size} is {words}" in report.summary
    smaller, larger = sorted([size, scale])
    assert f"about {larger / 2 / (smaller + larger):.0%} fewer" in report.summary
