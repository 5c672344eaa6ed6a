import gc
import math
import weakref
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn, optim
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import trainprobe as tp
from tests.support.contract import Contract
from tests.support.toys import batches, codes, loader, rows, toy
from trainprobe.measure import stepping
from trainprobe.probes.batch_fit import search as fit_search
from trainprobe.trials import memory
from trainprobe.trials.timing import fit_step_time

OUT_OF_MEMORY = "CUDA out of memory"


class TestContract(Contract):
    caches_its_work = False
    probe = tp.BatchFit(cap=256, steps=1)

    def repeatable(self, report):
        sizes = report.series["sizes"]["batch_size"]
        return sizes, report.values["max_batch_size"], report.values["limit"], report.cost.steps


@pytest.fixture(autouse=True)
def quick_collection(monkeypatch):
    """A full collection takes a tenth of a second for each size that fails."""
    monkeypatch.setattr(stepping, "gc", SimpleNamespace(collect=lambda: gc.collect(1)))


@pytest.fixture
def clock(monkeypatch):
    """A fake clock that advances only when a test advances it."""
    clock = SimpleNamespace(now=0.0)

    def read():
        clock.now += 1e-9
        return clock.now

    for module in (stepping, fit_search):
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=read))
    return clock


def watched(watch, size=4, **keys):
    def loss(outputs, targets):
        watch(len(targets))
        return F.cross_entropy(outputs, targets)

    return toy(loss=loss, **{"train": loader(size)} | keys)


def limited(max_size, error=torch.OutOfMemoryError, message=OUT_OF_MEMORY, **keys):
    def watch(count):
        if count > max_size:
            raise error(message)

    return watched(watch, **keys)


def fit(workload, **options):
    return tp.run(workload, tp.BatchFit(**{"steps": 1} | options))


def answer(report):
    return report.values["max_batch_size"], report.values["limit"]


@pytest.mark.parametrize("max_size", [1, 3, 100, 777])
def test_the_answer_ran_and_keeps_a_margin(max_size):
    report = fit(limited(max_size))
    size, limit = answer(report)
    assert limit == "memory" and size in report.series["sizes"]["batch_size"]
    assert int(0.87 * max_size) <= size <= max(1, 0.9 * max_size)
    assert ("batch_too_large" in codes(report)) == (max_size < 4)


def test_running_out_of_memory_inside_the_optimizer_step_is_recovered_from():
    class Greedy(optim.Adam):
        def step(self):
            if seen[-1] > 20:
                self.state[self.param_groups[0]["params"][0]]["step"] = torch.tensor(0.0)
                raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")
            super().step()

    seen = []
    assert answer(fit(watched(seen.append, 64, make_optimizer=Greedy))) == (18, "memory")


def test_a_failed_steps_tensors_are_gone_before_the_next():
    held = []

    def watch(count):
        assert not any(reference() is not None for reference in held)
        if count > 50:
            activations = torch.zeros(10)
            held.append(weakref.ref(activations))
            raise torch.OutOfMemoryError(OUT_OF_MEMORY)

    assert answer(fit(watched(watch))) == (45, "memory") and held


def test_another_error_is_named_and_needs_no_margin():
    report = fit(limited(24, RuntimeError, "invalid configuration argument"))
    assert answer(report) == (24, "error")
    assert (
        "invalid configuration"
        in next(f for f in report.findings if f.code == "batch_error").message
    )


def test_a_workload_that_never_runs_says_why():
    with pytest.raises(tp.WorkloadError, match="Not even one example fits in memory"):
        fit(limited(0))
    with pytest.raises(KeyError, match="labels"):
        fit(limited(0, KeyError, "labels"))
    with pytest.raises(tp.WorkloadError, match="Give the factory a `batch_size`"):
        fit(toy())


class Stream(IterableDataset):
    def __iter__(self):
        return zip(*rows(100), strict=True)


@pytest.mark.parametrize(
    ("train", "expected"),
    [
        (lambda size: loader(size, 100, drop_last=True), 100),
        (lambda size: batches(size, 100), 100),
        (lambda size: DataLoader(Stream(), size), 100),
        (lambda size: DataLoader(Stream(), size, drop_last=True), 64),
    ],
)
def test_the_data_can_be_the_limit(train, expected):
    assert answer(fit(lambda batch_size=16: toy(train=train(batch_size)))) == (expected, "dataset")


@pytest.mark.parametrize("cap", [2, 50])
def test_nothing_above_the_cap_is_tried(cap):
    seen = []
    assert answer(fit(watched(seen.append), cap=cap)) == (cap, "cap") and max(seen) == cap


def test_the_longest_inputs_decide():
    lengths = [40 if row == 1500 else 10 for row in range(2000)]
    sequences = [torch.ones(length, 8) for length in lengths]
    train = DataLoader(sequences, 32, collate_fn=lambda rows: pad_sequence(rows, batch_first=True))

    def step(model, batch):
        if batch.shape[0] * batch.shape[1] > 4000:
            raise torch.OutOfMemoryError(OUT_OF_MEMORY)
        return model(batch).square().mean()

    size, _ = answer(fit(toy(train=train, loss=None, step=step)))
    assert 85 <= size <= 90


def test_the_host_is_never_asked_for_more_than_it_has(monkeypatch):
    seen = [0]
    monkeypatch.setattr(memory, "host_in_use", lambda _: 10**9 + 10**6 * max(seen))
    monkeypatch.setattr(memory, "host_free", lambda: 10**6 * (500 - max(seen)))
    report = fit(watched(seen.append))
    assert 300 < report.values["max_batch_size"] < max(seen) <= 500
    assert report.values["limit"] == "memory" and "host's free" in report.findings[0].message


def test_a_containers_limit_counts(tmp_path, monkeypatch):
    files = {"memory.max": "1000", "memory.current": "700", "memory.stat": "inactive_file 50\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_CGROUP", tmp_path)
    assert memory.host_free() == 350
    (tmp_path / "memory.max").write_text("max")
    assert memory.host_free() > 10**6


@pytest.mark.parametrize("loading", [0.0, 0.5])
def test_loading_is_timed_apart_from_compute(clock, loading):
    class Slow(TensorDataset):
        def __getitem__(self, row):
            clock.now += loading
            return super().__getitem__(row)

    def watch(count):
        clock.now += 1 + count / 100

    train = DataLoader(Slow(*rows(256)), 8)
    report = fit(watched(watch, train=train), cap=64, max_seconds=1e6)
    assert report.values["step_overhead"] == pytest.approx(1)
    assert report.values["example_time"] == pytest.approx(0.01 + loading)
    assert report.series["sizes"]["loading_seconds"][0] == pytest.approx(8 * loading, abs=1e-6)
    assert ("loader_bottleneck" in codes(report)) == bool(loading)


def test_the_clock_can_be_the_limit(clock):
    def watch(count):
        clock.now += count

    report = fit(watched(watch), max_seconds=200)
    assert answer(report) == (32, "time") and clock.now < 200 and "out_of_time" in codes(report)


@given(st.floats(1e-4, 1), st.floats(1e-6, 1e-2))
def test_a_straight_line_is_recovered(overhead, slope):
    sizes = [4, 16, 64, 1024]
    line = fit_step_time(sizes, [overhead + slope * size for size in sizes])
    assert (line.overhead, line.per_example) == pytest.approx((overhead, slope))


@given(st.lists(st.floats(1e-6, 1e3), min_size=3, max_size=3))
def test_any_timings_give_a_positive_time(seconds):
    line = fit_step_time([1, 8, 64], seconds)
    assert min(line.overhead, line.per_example) >= 0 and 0 < line.at(1) < math.inf


@pytest.mark.gpu
def test_a_real_device_runs_out_and_recovers():
    total = torch.cuda.get_device_properties(0).total_memory

    def step(model, batch):  # each example takes a thousandth of the device
        outputs = model(batch[0])
        ballast = torch.ones(len(outputs), total // 4000, device=outputs.device)
        return F.cross_entropy(outputs, batch[1]) + (outputs[:, :1] * ballast).mean()

    workload = toy(lambda: nn.Linear(8, 3).cuda(), train=loader(4), loss=None, step=step)
    fit(workload, cap=8)  # the libraries allocate their workspaces once
    baseline = torch.cuda.memory_allocated()
    report = fit(workload)
    size, limit = answer(report)
    assert limit == "memory" and size < 500 and report.values["peak_memory"] > total / 1000 * size
    assert torch.cuda.memory_allocated() == baseline
    x, y = (column[:size].cuda() for column in rows())
    step(workload["model"], (x, y)).backward()
