"""Optimizers with modes, schedulers of other kinds, losses that raise, state beside the model."""

import copy
import dataclasses
import functools
import math

import pytest
import schedulefree
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.optim import lr_scheduler
from torch.optim.optimizer import register_optimizer_step_post_hook

import trainprobe as tp
from tests.support.toys import TimmStyleScheduler, batches, codes, mlp, toy
from trainprobe.caching.digest import digest
from trainprobe.engine.schedules import ScheduleShape

SHORT = tp.LrRange(start_lr=1e-3, end_lr=1e-1, steps=8, early_stop=False)
AVERAGE = None


def wrapped_sgd(parameters, lr):
    return schedulefree.ScheduleFreeWrapper(optim.SGD(parameters, lr))


@pytest.mark.parametrize("make", [schedulefree.AdamWScheduleFree, wrapped_sgd])
def test_a_schedule_free_optimizer_is_switched_as_in_a_plain_loop(make):
    model, optimizer, loss, train = toy(mlp, make).values()
    expected = []
    for lr, (x, y) in zip(torch.logspace(-3, -1, 8).tolist(), train, strict=False):
        optimizer.train()
        optimizer.param_groups[0]["lr"] = lr
        optimizer.zero_grad()
        loss(model(x), y).backward()
        optimizer.step()
        optimizer.eval()
        expected.append(loss(model(train[-1][0]), train[-1][1]).item())

    workload = toy(mlp, make, val=train[-1:])
    before = digest([workload["model"], workload["optimizer"]])
    report = tp.run(workload, SHORT.model_copy(update={"loss": "val"}))
    assert report.series["range"]["loss"] == pytest.approx(expected, rel=1e-4)
    assert digest([workload["model"], workload["optimizer"]]) == before
    assert "schedule_free_with_decay" in codes(report)


def by_epoch(share):
    return lambda optimizer, _: lr_scheduler.LambdaLR(optimizer, share)


def dry_run(make, epochs=10):
    schedule = ScheduleShape(make, 1000, toy()["optimizer"], epochs)
    return schedule.compressed(1000), schedule.doubt


@pytest.mark.parametrize("t_in_epochs", [True, False])
def test_a_scheduler_that_takes_the_time_as_an_argument_is_followed(t_in_epochs):
    shape, doubt = dry_run(functools.partial(TimmStyleScheduler, t_in_epochs=t_in_epochs))
    assert shape == pytest.approx([1 - step / 1000 for step in range(1000)])
    assert doubt is None


@pytest.mark.parametrize(
    ("make", "halfway"),
    [
        (lambda o, _: lr_scheduler.StepLR(o, 1, 0.7), 0.7**5),
        (lambda o, _: lr_scheduler.MultiStepLR(o, [4, 8]), 0.1),
        (lambda o, _: lr_scheduler.MultiStepLR(o, [4, 13]), 0.1),
        (lambda o, _: lr_scheduler.CosineAnnealingLR(o, 10), 0.5),
        (lambda o, _: lr_scheduler.CosineAnnealingLR(o, 15), 0.75),
        (lambda o, _: lr_scheduler.OneCycleLR(o, 1, 10, anneal_strategy="linear"), 4 / 7),
        (lambda o, _: TimmStyleScheduler(o, 10), 0.5),
        (by_epoch(lambda epoch: (1 - epoch / 10) ** 0.9), 0.5**0.9),
        (by_epoch(lambda epoch: torch.tensor(1 - epoch / 10).sqrt().item()), 0.5**0.5),
        (by_epoch(lambda epoch: ([1] * 5 + [0.2] * 5)[epoch]), 0.2),
    ],
)
def test_a_scheduler_meant_for_epochs_is_stepped_by_epoch(make, halfway):
    shape, doubt = dry_run(make)
    assert shape[500:600] == pytest.approx([halfway] * 100, rel=1e-3)
    assert "each of 10 epochs" in doubt


@pytest.mark.parametrize(
    ("make", "halfway"),
    [
        (lambda o, _: TimmStyleScheduler(o, 10), 0.5),
        (lambda o, _: lr_scheduler.MultiStepLR(o, [30, 80]), 0.1),
        (lambda o, _: lr_scheduler.CosineAnnealingLR(o, 90), 0.5),
        (lambda o, _: lr_scheduler.OneCycleLR(o, 1, 10, anneal_strategy="linear"), 4 / 7),
    ],
)
def test_with_epochs_of_unknown_length_the_schedule_is_stretched(make, halfway):
    shape, doubt = dry_run(make, epochs=None)
    assert shape[500] == pytest.approx(halfway, rel=1e-3)
    assert "stretched" in doubt


def test_a_short_trial_of_a_cyclic_schedule_has_its_mean_lr():
    def cycling(optimizer, _):
        return lr_scheduler.CyclicLR(optimizer, 0, 0.01, 50, cycle_momentum=False)

    assert ScheduleShape(cycling, 1000, toy()["optimizer"]).compressed(5) == pytest.approx(
        [0.5] * 5
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda o, n: lr_scheduler.CosineAnnealingLR(o, n),
        lambda o, n: lr_scheduler.StepLR(o, n // 3),
        lambda o, _: lr_scheduler.LinearLR(o, total_iters=10),
        lambda o, _: lr_scheduler.CosineAnnealingWarmRestarts(o, 5),
    ],
)
@pytest.mark.parametrize("epochs", [10, None])
def test_a_scheduler_meant_for_steps_gives_no_warning(make, epochs):
    assert dry_run(make, epochs)[1] is None


def test_the_report_names_a_scheduler_meant_for_epochs():
    workload = toy(steps=640, schedule=lambda o, _: lr_scheduler.StepLR(o, 1, 0.7))
    report = tp.run(workload, tp.LrRange(after_steps=65, steps=2))
    assert report.series["warm_up"]["lr"][-2:] == pytest.approx([0.01, 0.007])
    assert "scheduler_for_epochs" in codes(report, "warning")


def test_a_scheduler_that_needs_a_metric_is_refused():
    with pytest.raises(tp.WorkloadError, match="no shape"):
        dry_run(lambda o, _: lr_scheduler.ReduceLROnPlateau(o))


def gaussian(outputs, targets):
    # Any use of torch.compile turns the validation off for the whole process.
    normal = torch.distributions.Normal(outputs[:, 0], outputs[:, 1].exp(), validate_args=True)
    return -normal.log_prob(targets).mean()


def test_a_loss_that_raises_on_a_diverged_model_is_divergence():
    probe = tp.LrRange(end_lr=1e4, steps=30, early_stop=False)
    assert math.isnan(tp.run(toy(mlp, optim.SGD, loss=gaussian), probe).series["range"]["loss"][-1])


def test_the_same_error_before_any_training_is_raised():
    with pytest.raises(ValueError, match="constraint"):
        tp.run(toy(loss=lambda outputs, targets: gaussian(outputs * math.nan, targets)), SHORT)


class AverageOfModule:
    def __init__(self, model):
        self.steps, self.copy = 0, copy.deepcopy(model)

    def update(self, model):
        self.steps += 1
        self.copy.load_state_dict(model.state_dict())


class AverageOfTensors:
    def __init__(self, model):
        self.steps, self.shadow = 0, {n: p.detach().clone() for n, p in model.named_parameters()}

    def update(self, model):
        self.steps += 1
        for name, weight in model.named_parameters():
            self.shadow[name] = self.shadow[name].lerp_(weight.detach(), 0.1).clone()


class AverageFromALibrary(AverageOfTensors):
    __module__ = "json"

    def state_dict(self):
        return vars(self)


@pytest.mark.parametrize("kind", [AverageOfModule, AverageOfTensors, AverageFromALibrary])
@pytest.mark.parametrize("reached_by", ["hook", "global", "attribute"])
def test_an_average_of_the_weights_is_restored(kind, reached_by, monkeypatch):
    workload, log = toy(loss=None), []
    model = workload["model"]
    average = kind(model)

    def step(model, batch):
        log.append(1)
        if reached_by != "hook":
            (AVERAGE or model.average).update(model)
        return F.cross_entropy(model(batch[0]), batch[1])

    if reached_by == "hook":
        workload["optimizer"].register_step_post_hook(lambda *_: average.update(model))
    elif reached_by == "global":
        monkeypatch.setitem(globals(), "AVERAGE", average)
    else:
        model.average = average
    before = digest(vars(average))
    tp.run(workload | {"step": step}, SHORT)
    assert digest(vars(average)) == before
    assert len(log) == SHORT.steps


@dataclasses.dataclass(slots=True)
class Slotted:
    state: dict


@pytest.mark.parametrize("hook_on", ["every optimizer", "a weight", "a module's backward pass"])
def test_an_average_behind_any_hook_is_restored_with_its_buffers(hook_on):
    workload = toy(lambda: mlp(nn.BatchNorm1d(32)))
    model = workload["model"]
    average = Slotted(copy.deepcopy(model.state_dict()))
    flat = nn.utils.parameters_to_vector(model.parameters()).detach()

    def update(*_):
        flat.mul_(0.9)
        for name, value in model.state_dict().items():
            average.state[name].copy_(value)

    register = {
        "every optimizer": register_optimizer_step_post_hook,
        "a weight": model[0].weight.register_post_accumulate_grad_hook,
        "a module's backward pass": model[-1].register_full_backward_hook,
    }[hook_on]
    before = digest([average.state, flat])
    with register(update):
        tp.run(workload, SHORT)
    assert digest([average.state, flat]) == before


def test_each_trial_starts_from_the_same_teacher(tmp_path):
    def factory():
        workload = toy(loss=None, train=batches()[:1])
        model, teacher = workload["model"], AverageOfTensors(workload["model"])
        workload["optimizer"].register_step_post_hook(lambda *_: teacher.update(model))

        def step(model, batch):
            pull = F.mse_loss(model[0].weight, teacher.shadow["0.weight"])
            return F.cross_entropy(model(batch[0]), batch[1]) + 100 * pull

        return workload | {"step": step}

    probe = SHORT.model_copy(update={"repeats": 2, "after_steps": 3})
    miss, hit = (tp.run(factory, probe, cache=tmp_path).series for _ in range(2))
    assert miss["repeats"]["loss"] == miss["range"]["loss"]
    assert hit == miss


def test_a_list_of_loaders_is_refused():
    train = [torch.utils.data.DataLoader(range(4))] * 2
    with pytest.raises(tp.WorkloadError, match="not of loaders"):
        tp.run(toy(lambda: nn.Linear(8, 3), train=train), SHORT)
