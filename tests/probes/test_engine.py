"""The engine against a plain loop, on unusual models, optimizers and data."""

import dataclasses
import itertools
import math
from collections import UserDict, namedtuple

import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.utils.data import DataLoader, IterableDataset

import trainprobe as tp
from tests.support.toys import batches, codes, loader, mlp, rows, toy, with_own_update
from trainprobe.engine.callback import StepCallback
from trainprobe.engine.data.batches import copy_to, count_examples
from trainprobe.engine.data.stream import BatchStream
from trainprobe.engine.schedules import ScheduleShape
from trainprobe.engine.trainer import Trainer
from trainprobe.workloads.workload import as_workload

RISING = tp.LrRange(start_lr=1e-3, end_lr=1e-1, steps=20, early_stop=False)


def curve(workload, probe=RISING):
    return tp.run(workload, probe).series["range"]["loss"]


def plain_loop(workload, clip=None):
    model, optimizer, losses = workload["model"], workload["optimizer"], []
    for lr, (x, y) in zip(torch.logspace(-3, -1, 20).tolist(), workload["train"], strict=False):
        optimizer.param_groups[0]["lr"] = lr
        optimizer.zero_grad()
        (loss := F.cross_entropy(model(x), y)).backward()
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
        losses.append(loss.item())
    return pytest.approx(losses, rel=1e-3)


@pytest.mark.parametrize("clip", [None, 0.05])
def test_the_curve_is_that_of_a_plain_loop(clip):
    assert curve(toy(mlp, optim.SGD, clip=clip)) == plain_loop(toy(mlp, optim.SGD), clip)


def test_unequal_accumulated_batches_weigh_as_one():
    parts = [part for x, y in batches() for part in ((x[:5], y[:5]), (x[5:], y[5:]))]
    assert curve(toy(train=parts, accumulation=2)) == plain_loop(toy())


def test_several_fused_or_compiled_parts_train_as_one():
    def halves(parameters, lr):
        return [optim.Adam(parameters[:2], lr), optim.Adam(parameters[2:], lr, fused=True)]

    compiled = toy(lambda: torch.compile(mlp(), backend="eager"))
    assert curve(toy(mlp, halves)) == plain_loop(toy())
    assert curve(compiled) == plain_loop(toy())
    assert max(tp.run(compiled, tp.LrRange(apt=True)).series["range"]["apt"]) > 0


def test_a_workloads_update_trains_as_a_plain_loop_does():
    assert curve(with_own_update(toy(), float)) == plain_loop(toy())


def test_groups_keep_their_ratio_at_the_zero_start_of_a_warm_up():
    def groups(parameters, lr):
        return optim.SGD(
            [{"params": parameters[:2], "lr": lr / 10}, {"params": parameters[2:]}], lr
        )

    workload = toy(mlp, groups)
    optim.lr_scheduler.LambdaLR(workload["optimizer"], lambda step: step / 100)
    assert tp.run(workload, RISING).series["groups"]["group_lr"][:2] == pytest.approx([1e-4, 1e-3])
    assert [group["lr"] for group in workload["optimizer"].param_groups] == [0, 0]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_follows_full_precision(precision):
    assert curve(toy(precision=precision)) == pytest.approx(curve(toy()), abs=0.05)


def test_a_step_that_overflows_is_retried_and_callbacks_see_unscaled_gradients():
    def first_gradient(precision):
        workload = toy(loss=lambda out, y: 1000 * F.cross_entropy(out, y), precision=precision)
        workload["train"] = batches()[:1]
        trainer, seen = Trainer(as_workload(workload), torch.device("cpu"), 0, "auto"), []
        callback = StepCallback()
        callback.after_backward = lambda: seen.append(float(trainer.parameters[0].grad.norm()))
        trainer.step(1e-3, callback)
        return seen, trainer.stream.position

    (half, batches_used), (full, _) = first_gradient("fp16"), first_gradient("fp32")
    assert batches_used > 1 and half == pytest.approx(full, rel=0.02)


def test_sparse_gradients_are_clipped_too():
    ids = torch.arange(640) % 20
    train = list(zip(ids.split(32), (ids % 3).split(32), strict=True))
    sparse, dense = (
        toy(lambda flag=flag: nn.Embedding(20, 3, sparse=flag), optim.SGD, train=train, clip=0.01)
        for flag in (True, False)
    )
    assert curve(sparse) == plain_loop(dense, 0.01)


def test_an_optimizer_that_needs_a_closure_learns():
    losses = curve(toy(mlp, lambda parameters, lr: optim.LBFGS(parameters, lr, max_iter=3)))
    assert min(losses) < 0.8 * losses[0]


def test_a_distributed_wrapper_is_refused(tmp_path):
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        with pytest.raises(tp.WorkloadError, match="Pass the plain model"):
            curve(toy(lambda: nn.parallel.DistributedDataParallel(mlp())))
    finally:
        torch.distributed.destroy_process_group()


def test_batches_of_any_shape_are_copied_to_the_device():
    @dataclasses.dataclass(frozen=True)
    class Sample:
        x: torch.Tensor
        name: str

    class Graph:
        def __init__(self):
            self.nodes = torch.ones(2)

        def to(self, device):
            self.nodes = self.nodes.to(device)

    pair = namedtuple("Pair", "sample rest")
    batch = UserDict(a=pair(Sample(torch.ones(7), "n"), [Graph(), {"deep": (torch.ones(1), None)}]))
    moved = copy_to(batch, torch.device("meta"))

    sample, (graph, inner) = moved["a"].sample, moved["a"].rest
    assert type(moved) is UserDict and sample.name == "n" and inner["deep"][1] is None
    assert sample.x.is_meta and graph.nodes.is_meta and inner["deep"][0].is_meta
    assert not batch["a"].rest[0].nodes.is_meta and count_examples(batch) == 7


def test_a_step_that_changes_its_batch_leaves_the_users_data_alone():
    train = [{"x": x, "y": y} for x, y in batches()[:2]]
    curve(
        toy(
            train=train, loss=None, step=lambda m, b: F.cross_entropy(m(b["x"].mul_(2)), b.pop("y"))
        )
    )
    assert torch.equal(train[0]["x"], batches()[0][0]) and "y" in train[0]


def test_a_nan_batch_is_skipped_before_it_reaches_batch_norm():
    train = batches()
    spoiled = [*train[:3], (train[3][0] * math.nan, train[3][1]), *train[3:]]
    probe = RISING.model_copy(update={"loss": "val"})
    reports = [
        tp.run(toy(lambda: mlp(nn.BatchNorm1d(32)), train=data, val=train[-2:]), probe)
        for data in (spoiled, train)
    ]
    assert reports[0].series == reports[1].series
    assert "non_finite_input" in codes(reports[0]) and "0: 3)" in reports[0].findings[-1].message


def test_infinities_that_the_model_expects_are_left_alone():
    train = [(x, y, torch.full((3,), -math.inf)) for x, y in batches()]
    assert curve(toy(train=train)) == plain_loop(toy())


class Stream(IterableDataset):
    def __init__(self, examples):
        self.examples = examples

    def __iter__(self):
        return iter(self.examples)


@pytest.mark.parametrize(
    "make",
    [
        lambda: loader(count=160),
        lambda: loader(count=160, num_workers=1, persistent_workers=True),
        lambda: iter(loader(count=160)),
        lambda: DataLoader(Stream(itertools.cycle(zip(*rows(), strict=True))), 32),
        lambda: DataLoader(Stream(zip(*rows(160), strict=True)), 32),
    ],
    ids=["loader", "workers", "iterator", "endless", "stream that runs out"],
)
def test_a_stream_gives_the_same_batches_from_any_position(make):
    stream = BatchStream(make(), seed=0)
    whole = [x for x, _ in itertools.islice(stream, 13)]
    for position in (0, 7, 5):
        stream.seek(position)
        torch.rand(1)
        assert torch.equal(
            torch.cat([x for x, _ in itertools.islice(stream, 6)]), torch.cat(whole[position:][:6])
        )


def test_a_users_pass_with_persistent_workers_goes_on_undisturbed():
    train = loader(count=160, shuffle=False, num_workers=1, persistent_workers=True)
    own = iter(train)
    next(own)
    curve(toy(train=train))
    assert len(list(own)) == 4


def test_a_users_scheduler_gives_its_shape_whatever_numbers_it_holds():
    optimizer = toy()["optimizer"]
    before = optimizer.state_dict()
    schedule = ScheduleShape(lambda o, n: optim.lr_scheduler.OneCycleLR(o, 7.0, n), 1000, optimizer)
    shape = schedule.compressed(10)
    assert shape.index(max(shape)) in (2, 3) and 0.9 < max(shape) <= 1 and shape[-1] < 0.05
    assert schedule.first_steps(1) == pytest.approx([1 / 25]) and optimizer.state_dict() == before


def test_losses_that_need_gradients_or_training_mode_are_cached_and_evaluated():
    def penalised(model, batch):
        x = batch[0].requires_grad_()
        loss = F.cross_entropy(model(x), batch[1])
        return loss + torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()

    def only_in_training(model, batch):
        return F.cross_entropy(model(batch[0]), batch[1]) if model.training else None

    for step in (penalised, only_in_training):
        report = tp.run(
            toy(loss=None, step=step, val=batches()), tp.LrRange(loss="val"), cache=True
        )
        assert 1e-3 < report.values["lr"] < 1


def test_a_scheduler_with_fixed_numbers_keeps_its_shape_at_another_batch_size():
    def one_cycle(optimizer, _):
        return optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=100)

    workload = toy(train=loader(), steps=100, schedule=one_cycle)
    lrs = tp.run(workload, tp.LrRange(batch_size=16, after_steps=200)).series["warm_up"]["lr"]
    assert lrs.index(max(lrs)) == 58 and lrs[-1] < 1e-6


def test_a_stream_that_raises_is_not_taken_to_have_ended():
    def stream():
        yield from batches()[:3]
        raise OSError("gone")

    stream = BatchStream(stream(), seed=0)
    for _ in range(2):
        stream.seek(0)
        with pytest.raises(OSError, match="gone"):
            list(stream.peek(5))
