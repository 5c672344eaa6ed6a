import copy
import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import optim
from torch.utils.data import DataLoader, DistributedSampler, WeightedRandomSampler

import trainprobe as tp
from trainprobe import batching
from trainprobe.batching import BatchSizeIncreaser, BatchSizeScheduler, growth_twin

GROWTH = {"start": 2, "factor": 2, "first": 3, "interval": 4, "maximum": 6}


def sgd(*lrs):
    return optim.SGD([{"params": [torch.zeros(1)], "lr": lr} for lr in lrs or [1.0]])


def train(scheduler, steps, optimizer=None, loader=None):
    """Return each step's rows and learning rates."""
    seen = []
    for batch in itertools.chain.from_iterable(itertools.repeat(loader or scheduler)):
        lrs = [group["lr"] for group in optimizer.param_groups] if optimizer else []
        seen.append(([int(row) for row in batch], *lrs))
        scheduler.step()
        if len(seen) == steps:
            return seen
    return None


def test_the_exports():
    assert batching.__all__ == ["BatchSizeIncreaser", "BatchSizeScheduler", "growth_twin"]


@given(
    st.integers(9, 40),
    st.lists(st.integers(1, 9), min_size=1, max_size=5),
    st.sampled_from(["step", "epoch", "example"]),
    st.booleans(),
)
def test_each_row_comes_once_an_epoch_in_batches_of_the_scheduled_size(rows, sizes, by, drop_last):
    def size(time):
        return sizes[time % len(sizes)]

    scheduler = BatchSizeScheduler(range(rows), size, by=by, drop_last=drop_last)
    done = {"step": 0, "example": 0}
    for done["epoch"] in range(3):
        seen, length, before = [], len(scheduler), done["step"]
        for batch in list(scheduler):  # loaded ahead, as by workers
            assert len(batch) == (
                size(done[by]) if drop_last else min(size(done[by]), rows - len(seen))
            )
            assert len(scheduler) == length and scheduler.epoch == done["epoch"]
            seen += batch
            done["step"], done["example"] = done["step"] + 1, done["example"] + len(batch)
            scheduler.step()
        assert done["step"] - before == length
        assert len(set(seen)) == len(seen) >= rows - drop_last * (max(sizes) - 1)


def test_workers_that_load_ahead_change_nothing():
    def history(**workers):
        scheduler = BatchSizeIncreaser(range(30), optimizer := sgd(), **GROWTH)
        loader = DataLoader(range(30), batch_sampler=scheduler, **workers)
        return train(scheduler, 5, optimizer, loader) + train(scheduler, 12, optimizer, loader)

    ahead = history(num_workers=2, persistent_workers=True)
    assert ahead == history()
    assert [len(rows) for rows, _ in ahead[:9]] == [2, 2, 2, 4, 4, 4, 4, 6, 2]


@given(st.integers(1, 24))
def test_a_saved_state_resumes_exactly(stop):
    def build(seed):
        optimizer = sgd(1.0, 0.1)
        return BatchSizeIncreaser(range(20), optimizer, seed=seed, **GROWTH), optimizer

    scheduler, optimizer = build(seed=5)
    train(scheduler, stop)
    saved = copy.deepcopy([scheduler.state_dict(), optimizer.state_dict()])
    resumed, fresh = build(seed=0)
    fresh.load_state_dict(saved[1])
    resumed.load_state_dict(saved[0])
    assert train(resumed, 15, fresh) == train(scheduler, 15, optimizer)


def test_each_epoch_and_seed_shuffles_anew_and_leaves_torchs_generator_alone():
    before = torch.get_rng_state()
    orders = [train(BatchSizeScheduler(range(20), lambda _: 20, seed=seed), 2) for seed in (0, 1)]
    assert len({tuple(rows) for order in orders for (rows,) in order}) == 4
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(("rows", "maximum"), [(100, 6), (6, 100)])
def test_the_increaser_keeps_step_decays_ratio_of_lr_to_batch_size(rows, maximum):
    optimizer = sgd(1.0, 0.1)
    scheduler = BatchSizeIncreaser(range(rows), optimizer, **GROWTH | {"maximum": maximum})
    for changes in [0] * 3 + [1] * 4 + [2] * 4 + [3] * 4:
        high, low = (group["lr"] for group in optimizer.param_groups)
        assert scheduler.batch_size == min(6, 2 * 2**changes) and low == pytest.approx(high / 10)
        assert high / scheduler.batch_size == pytest.approx(0.5 / 2**changes)
        scheduler.step()


def test_a_twin_keeps_the_warm_up_and_the_ratio_at_each_example():
    lrs = [0, 0.05] + [0.1 * (1 + math.cos(math.pi * step / 100)) / 2 for step in range(101)]
    twin = growth_twin(range(10_000), optimizer := sgd(0.1), lrs, batch_size=50, maximum=400)
    history, seen = train(twin, 62, optimizer), 0
    for rows, lr in history:
        assert lr / len(rows) == pytest.approx(lrs[min(seen // 50, 102)] / 50, rel=0.011)
        seen += len(rows)
    assert [len(rows) for rows, _ in history[:3]] == [50] * 3 and len(history[-1][0]) == 400
    assert seen >= 50 * len(lrs)


def test_a_twin_by_epoch():
    twin = growth_twin(range(8), optimizer := sgd(), [4, 2, 1], batch_size=2, maximum=4, by="epoch")
    steps = [(len(rows), lr) for rows, lr in train(twin, 8, optimizer)]
    assert steps == [(2, 1)] * 4 + [(4, 1)] * 2 + [(4, 0.5)] * 2


def test_a_forgotten_step_gives_a_warning():
    scheduler = BatchSizeScheduler(range(4), lambda _: 2)
    list(scheduler)
    with pytest.warns(UserWarning, match=r"step\(\) was not called"):
        list(scheduler)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: BatchSizeScheduler(range(9), 4), "must be a function"),
        (lambda: BatchSizeScheduler(range(9), lambda _: 2.5), "whole number"),
        (lambda: BatchSizeScheduler(range(9), lambda _: 10, drop_last=True), "exceeds the 9 rows"),
        (lambda: BatchSizeScheduler(range(9), lambda _: 2, by="epochs"), "mean `epoch`"),
        (lambda: BatchSizeScheduler(range(9), lambda _: 2, optimizer=sgd()), "go together"),
        (lambda: BatchSizeScheduler([], lambda _: 2), "empty"),
        (lambda: BatchSizeScheduler(DataLoader(range(9), None), lambda _: 2), "a `batch_size`"),
        (lambda: BatchSizeScheduler(iter([1]), lambda _: 2), "has no length"),
        (lambda: BatchSizeScheduler(range(9), lambda _: 2).loader, "not given a DataLoader"),
        (lambda: BatchSizeIncreaser(range(9), sgd(), then="cosine", **GROWTH), "rate scheduler"),
        (lambda: BatchSizeScheduler(range(9), lambda _: 2).load_state_dict({}), "has no"),
        (lambda: BatchSizeIncreaser(range(9), sgd(), **GROWTH | {"maximum": 1}), "2 or more"),
        (lambda: BatchSizeIncreaser(range(9), sgd(), **GROWTH | {"factor": 0.5}), "`factor`"),
        (lambda: growth_twin(range(9), sgd(), [0.0], batch_size=2, maximum=4), "not all 0"),
    ],
)
def test_bad_input_raises_an_error_that_explains_it(build, message):
    with pytest.raises(tp.OptionError, match=message):
        build()


def test_a_state_from_other_data_is_refused():
    state = BatchSizeScheduler(range(9), lambda _: 2).state_dict()
    with pytest.raises(tp.OptionError, match="for 9 rows"):
        BatchSizeScheduler(range(10), lambda _: 2).load_state_dict(state)


def epochs_of(scheduler, count):
    passes = [[] for _ in range(count)]
    for drawn in passes:
        for batch in scheduler.loader:
            drawn.append(batch)
            scheduler.step()
    return passes


def test_a_loader_keeps_its_weighted_sampler_and_its_collate_function():
    def build():
        torch.manual_seed(0)
        sampler = WeightedRandomSampler([0, 0, 1, 1, 1, 1], 13)
        loader = DataLoader("abcdef", 5, sampler=sampler, collate_fn="".join, drop_last=True)
        return loader, BatchSizeScheduler(loader, lambda epoch: 3 + epoch, by="epoch")

    loader, scheduler = build()
    before = torch.get_rng_state()
    list(scheduler)
    assert torch.equal(torch.get_rng_state(), before)
    scheduler.step()
    state, rest = scheduler.state_dict(), epochs_of(scheduler, 2)
    assert [list(map(len, drawn)) for drawn in rest] == [[3] * 3, [4] * 3]
    assert set("".join(rest[0] + rest[1])) == set("cdef")
    assert len(next(iter(loader))) == 5

    _, resumed = build()
    resumed.load_state_dict(state)
    assert epochs_of(resumed, 2) == rest


def test_ranks_split_each_epoch_as_their_distributed_samplers_do():
    for rank in (0, 1):
        sampler = DistributedSampler(range(20), num_replicas=2, rank=rank)
        loader = DataLoader(range(20), 2, sampler=sampler, collate_fn=list)
        passes = epochs_of(BatchSizeIncreaser(loader, sgd(), **GROWTH), 2)
        assert list(map(len, passes[0])) == [2, 2, 2, 4]
        for epoch, drawn in enumerate(passes):
            sampler.set_epoch(epoch)
            assert list(itertools.chain(*drawn)) == list(sampler)


@pytest.mark.parametrize(
    ("make", "after"),
    [
        (lambda optimizer: optim.lr_scheduler.ExponentialLR(optimizer, 0.5), [1, 0.5, 0.25]),
        (lambda optimizer: optim.lr_scheduler.LinearLR(optimizer, 0.5, 0, 2), [0.5, 0.25, 0]),
    ],
)
@pytest.mark.filterwarnings("ignore:Detected call of")
def test_an_lr_scheduler_takes_over_at_the_maximum_batch_size(make, after):
    def build():
        optimizer = sgd()
        return BatchSizeIncreaser(range(99), optimizer, then=make(optimizer), **GROWTH), optimizer

    seen, (scheduler, optimizer) = [], build()
    for _ in range(10):
        seen.append((scheduler.batch_size, optimizer.param_groups[0]["lr"]))
        scheduler.step()
        state, (scheduler, optimizer) = copy.deepcopy(scheduler.state_dict()), build()
        scheduler.load_state_dict(state)
    assert seen == [(2, 1)] * 3 + [(4, 1)] * 4 + [(6, lr) for lr in after]
