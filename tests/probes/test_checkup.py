import math

import pytest
import torch
from torch import nn, optim

import trainprobe as tp
from tests.support.contract import Contract
from tests.support.toys import batches, codes, loader, mlp, toy
from trainprobe.engine.schedules import SHAPES, named_shape
from trainprobe.probes.batch_fit.probe import Fit
from trainprobe.trials.timing import StepTime


class TestContract(Contract):
    probe = tp.Checkup(keep_batch_size=True)

    def repeatable(self, report):
        untimed = {name: value for name, value in report.values.items() if "fit/" not in name}
        return untimed, report.recipe.code, report.series["rate/trials"]


def checkup(workload=None, **options):
    return tp.run(workload or toy(train=loader(count=8192), steps=1000), tp.Checkup(**options))


def changes(report):
    return {each.name: each.value for each in report.recipe.settings if each.confidence}


def test_a_poor_lr_is_changed_within_the_budget_and_nothing_else_is():
    summaries = []
    report = tp.run(
        toy(train=loader(count=8192), steps=2000),
        tp.Checkup(lr=1e-5, budget=0.4),
        on_event=lambda event: (
            event.type == "summary" and summaries.append((event.stage, event.text))
        ),
    )
    assert list(report.stages) == ["diagnose", "fit", "rate"]
    assert all(report.stages.values()) and "lr_too_low" in codes(report)
    assert changes(report) == {"lr": report.values["lr"]} and report.values["lr"] > 5e-3
    assert report.values["verdict"] == "change" and report.values["gain"] > 0.2
    assert report.cost.trained_examples + report.cost.evaluated_examples / 3 < 0.4 * 64_000
    assert report.recipe.seconds > 0 and report.recipe.memory_bytes > 0
    assert "The plan is" in summaries[0][1]
    assert [text[:6] for stage, text in summaries if not stage][1:] == [*["So far"] * 3, "Use a "]


@pytest.mark.parametrize("schedule", SHAPES)
def test_the_pasted_code_trains_at_the_recipes_lrs(schedule):
    def make():
        def groups(parameters, lr):
            return optim.Adam(
                [{"params": parameters[:2], "lr": lr / 2}, {"params": parameters[2:]}], lr
            )

        return toy(mlp, groups, train=loader(), steps=400, schedule=schedule)

    report = checkup(make())
    model, optimizer, loss, *_ = make().values()
    exec(report.recipe.code, pasted := {"optimizer": optimizer})

    steps, lrs, losses = pasted["steps"], [], []
    while len(lrs) < steps:
        for x, y in list(loader(pasted["batch_size"]))[: steps - len(lrs)]:
            lrs.append([group["lr"] for group in optimizer.param_groups])
            optimizer.zero_grad()
            losses.append(loss(model(x), y))
            losses[-1].backward()
            optimizer.step()
            pasted["scheduler"].step()
    # A run with no decay is given one.
    peak = report.values["decayed_lr" if schedule == "constant" else "lr"]
    settings = {setting.name: setting.value for setting in report.recipe.settings}
    assert (settings["lr"], settings["steps"], settings["warmup_steps"]) == (peak, steps, 20)
    assert settings["schedule"] == schedule.replace("constant", "cosine")
    shape = [named_shape(schedule.replace("constant", "cosine"), s, steps) for s in range(steps)]
    expected = torch.tensor(shape)[:, None] * torch.tensor([0.5, 1]) * peak
    assert torch.allclose(torch.tensor(lrs), expected, rtol=0.01)
    assert torch.stack(losses[-20:]).mean() < 0.2


def test_good_settings_are_kept():
    best = checkup(keep_batch_size=True).values["lr"]
    report = checkup(keep_batch_size=True, lr=best)
    assert report.summary.startswith("Keep your settings") and report.values["lr"] == best


def test_trials_use_the_advised_decay_and_the_lr_without_it_is_lower():
    workload, lrs = toy(train=loader(count=8192), steps=1000, schedule="constant"), []
    groups = workload["optimizer"].param_groups
    workload["optimizer"].register_step_pre_hook(lambda *_: lrs.append(groups[0]["lr"]))
    report = checkup(workload)
    values = report.values
    assert changes(report) == {"lr": values["decayed_lr"], "schedule": "cosine", "warmup_steps": 50}
    assert values["lr"] < values["decayed_lr"] and values["schedule"] == "constant"
    steps = values["rate/trial_steps"]
    last_share = named_shape("cosine", steps - 1, steps)
    assert any(math.log2(lr / last_share).is_integer() for lr in lrs if lr)


@pytest.mark.parametrize("is_noisy", [True, False])
def test_a_run_is_cut_short_only_where_it_is_seen_to_overfit(is_noisy):
    """`val` is harder than `train` in both."""
    x, y = (
        torch.cat(column) for column in zip(*batches(count=64 if is_noisy else 320), strict=True)
    )
    y = torch.where((torch.arange(len(y)) % 4 == 0) & is_noisy, (y + 1) % 3, y)

    def loss(outputs, targets):
        return nn.functional.cross_entropy(outputs, targets) + (not torch.is_grad_enabled())

    train = list(zip(x.split(32), y.split(32), strict=True))
    report = checkup(toy(train=train, val=batches(), steps=800, loss=loss), ignore_bugs=True)
    assert 100 in report.series["rate/trials"]["step"]
    assert changes(report).get("steps") == report.values.get("decayed_steps")
    assert changes(report).get("steps") == (100 if is_noisy else None)
    assert report.values["steps"] == 800


def test_only_a_recipe_that_was_trained_in_full_is_said_to_be_better():
    workload = toy(train=loader(count=8192), steps=400)
    short, verified = (checkup(workload, lr=1e-5, verify=each) for each in (False, True))
    assert "Short trials predict" in short.summary and "compare" not in short.stages
    assert "In a full run, the held-out loss ended at" in verified.summary
    assert verified.values["compare/recipe_loss"] < verified.values["compare/your_loss"]
    assert max(verified.series["compare/curves"]["examples"]) == 12_800


def test_a_cheap_run_is_swept_in_full_and_checked_on_other_batches(cheap):
    report = checkup(toy(train=loader(count=4096), val=batches(), steps=100), lr=1e-3)
    assert report.values["rate/trial_steps"] == 100 and report.values["rate/confidence"] == "high"
    ours, yours = report.values["compare/recipe_loss"], report.values["compare/your_loss"]
    assert report.values["gain"] == pytest.approx(1 - ours / yours) and ours < yours / 2


def test_a_recipe_that_loses_in_a_full_run_is_withdrawn():
    def step(model, batch):
        """The optimum moves away late in the run, and only a low learning rate stays put."""
        model.age += torch.is_grad_enabled()
        goal = 30.0 if model.age > 500 and torch.is_grad_enabled() else 1.0
        return (model.weight - goal).pow(2).sum()

    workload = toy(lambda: nn.Linear(8, 1, bias=False), loss=None, step=step, steps=1000)
    workload["model"].register_buffer("age", torch.tensor(0))
    report = checkup(workload, verify=True, ignore_bugs=True)
    assert report.values["rate/lr"] > 0.02 and report.values["lr"] == 0.01
    assert report.summary.startswith("Keep your settings: in a full run, they beat")


@pytest.mark.parametrize("is_resizable", [True, False])
def test_a_run_too_long_to_verify_says_so(is_resizable):
    train = loader() if is_resizable else list(loader())
    report = checkup(toy(train=train, steps=10**8), verify=True, max_steps=400, max_seconds=3600)
    assert "too_long_to_verify" in codes(report) and "In a full run" not in report.summary


@pytest.mark.parametrize(
    ("step", "is_noisy", "size"),
    [
        (StepTime(1, 0), True, 64),
        (StepTime(1, 0), False, 32),
        (StepTime(0.1, 0.1), True, None),
        (StepTime(1e-3, 0), True, None),
    ],
)
def test_the_batch_grows_only_if_that_is_clearly_faster_and_ends_no_worse(
    step, is_noisy, size, monkeypatch
):
    """The last two would save too small a share of the time, and too few seconds."""

    def loss(model, batch):
        """With noise, only the examples count. Without, only the steps do."""
        noise = batch[0].mean(0) * 30 * is_noisy * model.training
        error = model.weight - 1 + noise
        return (error.pow(2) * (1 if is_noisy else torch.logspace(-3, 0, 8))).sum()

    monkeypatch.setattr(Fit, "step_time", step)
    keys = {"loss": None, "step": loss, "train": loader(count=65536), "steps": 2000}
    report = checkup(toy(lambda: nn.Linear(8, 1), optim.SGD, **keys), lr=1e-6, ignore_bugs=True)
    assert ("batch" in report.stages) == bool(size)
    assert report.values["batch_size"] == (size or 32)
    assert report.values["batch_size"] * report.values["steps"] == 64_000


def test_a_bug_stops_it_early():
    def broken():
        return toy(lambda: nn.Sequential(mlp(), nn.Softmax(1)), train=loader(), steps=400)

    report = checkup(broken())
    assert (
        report.recipe is None and report.values["lr"] is None and "double_softmax" in report.summary
    )
    assert checkup(broken(), ignore_bugs=True).stages["rate"]


def test_a_stage_that_cannot_run_is_reported_and_the_rest_go_on():
    report = checkup(toy(steps=400))  # a list of batches has only one size
    assert "stage_failed" in codes(report) and report.values["batch_size"] == 32 and report.recipe
    [note] = (finding.message for finding in report.findings if finding.code == "stage_failed")
    assert note.startswith("No other batch size was tried, so yours is kept. The batch size of")


def test_a_workload_that_cannot_train_fails_with_its_own_error():
    with pytest.raises(ZeroDivisionError):
        checkup(toy(loss=lambda out, y: 1 / 0))


def test_a_batch_that_does_not_fit_is_accumulated_and_divided_among_gpus():
    def loss(outputs, targets):
        if len(targets) > 20:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return nn.functional.cross_entropy(outputs, targets)

    workload = toy(train=loader(64), loss=loss, steps=400)
    values = checkup(workload, world_size=2, keep_batch_size=True).values
    assert (values["batch_size"], values["per_gpu_batch_size"], values["accumulation"]) == (
        64,
        16,
        2,
    )
    assert math.isfinite(values["lr"])
