"""Counting a batch's examples, and weighting accumulated batches by their labels."""

import math
from types import SimpleNamespace

import accelerate
import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import trainprobe as tp
from tests.support.toys import batches, codes, loader, mlp, rows, toy
from trainprobe.engine.data.stream import BatchStream

FOUR_STEPS = tp.LrRange(steps=4, end_lr=1e-3)
RISING = tp.LrRange(start_lr=1e-2, end_lr=1e-1, steps=12, early_stop=False)


def of_any_batch(train, **keys):
    return toy(loss=None, step=lambda model, _: model(torch.ones(8)).sum(), train=train, **keys)


def collated(collate, size=20):
    return DataLoader(range(200), size, collate_fn=lambda indices: collate(len(indices)))


class Graphs(SimpleNamespace):
    def to(self, device):
        return self


SHAPES = {
    "time first": lambda n: (torch.ones(35, n), torch.ones(35 * n)),
    "as many time steps as rows": lambda n: (torch.ones(20, n), torch.ones(20, n)),
    "graphs": lambda n: Graphs(nodes=torch.ones(7 * n, 3), num_graphs=n),
    "two views of each": lambda n: (torch.ones(2 * n, 3), torch.ones(n)),
    "images of any size": lambda n: ([torch.ones(3, 4, 5)] * n, [{"boxes": torch.ones(2, 4)}] * n),
    "text": lambda n: {"text": ["a"] * n},
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("stated_by", ["loader", "factory"])
def test_examples_are_counted_at_the_baseline_size_and_at_others(shape, stated_by):
    def factory(batch_size=20):
        train = collated(SHAPES[shape], batch_size)
        return of_any_batch(train if stated_by == "loader" else list(train))

    baseline = tp.run(factory, FOUR_STEPS)
    assert (baseline.workload["batch_size"], baseline.cost.trained_examples) == (20, 80)
    assert "batch_size_unclear" not in codes(baseline)
    assert tp.run(factory, tp.BatchFit(cap=50)).values["max_batch_size"] == 50


@pytest.mark.parametrize(
    "batch",
    [
        (torch.ones(35, 20, 3), torch.ones(20)),
        (torch.arange(720).view(36, 20)[:-1], torch.arange(20, 720)),
        SHAPES["graphs"](20),
    ],
)
def test_the_size_is_inferred_from_a_batch_alone(batch):
    assert tp.run(of_any_batch([batch] * 3), FOUR_STEPS).workload["batch_size"] == 20


def test_a_short_last_batch_is_not_taken_for_its_features():
    report = tp.run(toy(train=loader(8, count=11)), FOUR_STEPS)
    assert report.cost.trained_examples == 22


@pytest.mark.parametrize(
    ("factory", "size"),
    [
        (lambda: of_any_batch(collated(lambda n: torch.ones(1, 7 * n))), 20),
        (lambda batch_size=64: toy(), 32),
        (lambda batch_size=64: toy(train=loader()), 32),
        (lambda: of_any_batch([(torch.ones(50, 3), torch.ones(7))]), 50),
    ],
    ids=["packed rows", "ignored in a list", "ignored in a loader", "nothing stated"],
)
def test_counts_that_disagree_give_a_warning(factory, size):
    report = tp.run(factory, FOUR_STEPS)
    assert report.workload["batch_size"] == size
    assert "batch_size_unclear" in codes(report, "warning")


@pytest.mark.parametrize("form", [lambda loader: loader, list, iter])
def test_batches_of_many_sizes_are_taken_at_their_mean(form):
    sampler = [range(size) for size in (4, 8, 16, 52) * 3 + (1,)]
    train = DataLoader(TensorDataset(*rows()), batch_sampler=sampler)
    report = tp.run(toy(train=form(train)), FOUR_STEPS)
    assert (report.workload["batch_size"], report.cost.trained_examples) == (20, 80)
    assert "from 4 to 52" in report.findings[-1].message


def test_a_factory_may_state_the_size_of_a_whole_step():
    report = tp.run(lambda batch_size=64: toy(train=loader(16), accumulation=4), FOUR_STEPS)
    assert "batch_size_unclear" not in codes(report)


def test_a_loader_prepared_by_accelerate_changes_size():
    train = accelerate.Accelerator(cpu=True).prepare(loader())
    report = tp.run(toy(train=train), FOUR_STEPS.model_copy(update={"batch_size": 128}))
    assert (report.workload["batch_size"], report.cost.trained_examples) == (128, 512)
    assert len(next(iter(train))[0]) == 32


def test_an_optimizer_prepared_by_accelerate_is_unwrapped():
    workload, probe = toy(), tp.Curvature(iterations=4)
    shell = accelerate.Accelerator(cpu=True).prepare(workload["optimizer"])
    report = tp.run(workload | {"optimizer": shell}, probe)
    assert report.workload["optimizer"] == "Adam"
    assert report.values == tp.run(workload, probe).values


class Delegating(DataLoader):
    def __iter__(self):
        return iter(loader())


@pytest.mark.parametrize(
    "target", [lambda: toy(train=Delegating(range(2048), 32)), lambda batch_size=32: toy()]
)
def test_a_batch_size_that_the_data_ignores_is_not_reported(target):
    with pytest.raises(tp.WorkloadError, match="batches of 64, but gave 32"):
        tp.run(target, tp.LrRange(batch_size=64))
    fit = tp.run(target, tp.BatchFit(cap=64))
    assert fit.values["limit"] == "error"
    assert fit.values["max_batch_size"] < 36


def test_a_sampler_that_shuffles_by_epoch_reshuffles_and_is_left_unchanged():
    sampler = DistributedSampler(range(64), num_replicas=1, rank=0)
    stream = BatchStream(DataLoader(range(64), 64, sampler=sampler), seed=0)
    assert not torch.equal(next(stream), next(stream))
    assert sampler.epoch == 0


def tagging(size, labelled, ignored=-100, **keys):
    tokens = torch.randint(1, 12, (256, 8), generator=torch.Generator().manual_seed(0))
    labels = tokens.clone()
    for row in range(len(labels)):
        labels[row, labelled(row) :] = ignored

    def loss(outputs, targets):
        return F.cross_entropy(outputs.transpose(1, 2), targets, ignore_index=ignored)

    train = DataLoader(TensorDataset(tokens, labels), size)
    return toy(lambda: nn.Embedding(12, 12), optim.SGD, **{"train": train, "loss": loss} | keys)


def curve(workload):
    return tp.run(workload, RISING).series["range"]["loss"]


@pytest.mark.parametrize("ignored", [-100, 0])
@pytest.mark.parametrize("min_labels", [0, 1])
def test_accumulation_over_padded_rows_equals_the_large_batch(ignored, min_labels):
    def labelled(row):
        return min_labels if row % 8 < 4 else 8

    parts = curve(tagging(4, labelled, ignored, accumulation=2))
    assert parts == pytest.approx(curve(tagging(8, labelled, ignored)), rel=1e-5)


def test_a_custom_masked_mean_is_weighted_by_the_labels():
    def loss(outputs, targets):
        each = F.cross_entropy(outputs.transpose(1, 2), targets, reduction="none")
        return each.sum() / (targets >= 0).sum()

    parts = tagging(4, lambda row: 1 + row % 8, loss=loss, accumulation=2)
    assert curve(parts) == pytest.approx(curve(tagging(8, lambda row: 1 + row % 8)), rel=1e-5)


def with_a_masked_batch(position=2, **keys):
    train = batches()
    train.insert(position, (train[0][0], torch.full((32,), -100)))
    return toy(train=train, steps=200, **keys)


def test_a_batch_with_no_labels_is_skipped_and_reported():
    report = tp.run(with_a_masked_batch(), RISING)
    assert report.series["range"]["loss"] == curve(toy())
    assert "from 0: 2)" in report.findings[-1].message
    assert "batches_without_loss" in codes(report, "note")


def test_a_held_out_batch_with_no_labels_is_left_out():
    probe = RISING.model_copy(update={"loss": "val"})
    val = with_a_masked_batch()["train"][:3]
    assert tp.run(toy(val=val), probe).series == tp.run(toy(val=val[:2]), probe).series


@pytest.mark.parametrize(
    ("probe", "value"),
    [
        (tp.LrSearch(), "lr"),
        (tp.NoiseScale(after_steps=0), "noise_scale"),
        (tp.Curvature(), "sharpness"),
    ],
)
def test_a_batch_with_no_labels_stops_no_probe(probe, value):
    assert tp.run(with_a_masked_batch(0), probe).values[value] > 0


@pytest.mark.parametrize("probe", [tp.BatchFit(cap=64), tp.BatchSearch(budget=0.5)])
def test_steps_are_timed_on_a_batch_that_has_labels(probe):
    report = tp.run(tagging(16, lambda row: 0 if row < 64 else 8, steps=200), probe)
    assert "batches_without_loss" in codes(report)
    assert not codes(report, "error")


def test_a_batch_with_no_labels_gives_no_warning_in_the_diagnosis():
    assert codes(tp.run(with_a_masked_batch(), tp.Diagnose()), "error", "warning") == []


def test_data_with_no_labels_at_all_is_refused():
    with pytest.raises(tp.WorkloadError, match="every label was masked"):
        curve(toy(train=[(rows(32)[0], torch.full((32,), -100))]))


def test_a_nan_loss_that_has_a_gradient_is_not_skipped():
    workload = toy(mlp, loss=lambda outputs, targets: F.nll_loss(outputs.log(), targets))
    assert math.isnan(curve(workload)[0])
