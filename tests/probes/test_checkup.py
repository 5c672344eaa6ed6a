import math

import pytest
import torch
from torch import nn, optim

import trainprobe as tp
from tests.support.contract import Contract
from tests.support.toys import codes, loader, mlp, toy
from trainprobe.engine.schedules import SHAPES, named_shape
from trainprobe.words import number


class TestContract(Contract):
    probe = tp.Checkup(keep_batch_size=True)

    def repeatable(self, report):
        untimed = {name: value for name, value in report.values.items() if "fit/" not in name}
        return untimed, report.recipe.code, report.series["compare/curves"]


def checkup(workload=None, **options):
    return tp.run(workload or toy(train=loader(count=8192), steps=1000), tp.Checkup(**options))


def test_the_rate_is_searched_at_the_chosen_batch_size_within_the_budget():
    report = checkup(toy(train=loader(count=8192), steps=2000), lr=1e-5)
    values = report.values
    assert list(report.stages) == ["diagnose", "fit", "batch", "rate", "compare"]
    assert all(report.stages.values()) and "lr_too_low" in codes(report)
    assert values["batch_size"] * values["steps"] == pytest.approx(64_000, rel=0.01)
    assert values["rate/trial_steps"] * values["rate/extrapolation"] == pytest.approx(
        values["steps"]
    )
    assert values["compare/recipe_loss"] < values["compare/your_loss"]
    assert report.cost.trained_examples + report.cost.evaluated_examples / 3 < 64_000
    assert report.recipe.seconds > 0 and report.recipe.memory_bytes > 0


@pytest.mark.parametrize("schedule", SHAPES)
def test_the_pasted_lines_train_at_the_recipes_rates(schedule):
    def make():
        def groups(parameters, lr):
            return optim.Adam(
                [{"params": parameters[:2], "lr": lr / 2}, {"params": parameters[2:]}], lr
            )

        return toy(mlp, groups, train=loader(), steps=400, schedule=schedule)

    report = checkup(make())
    model, optimizer, loss, *_ = make().values()
    exec(report.recipe.code, pasted := {"optimizer": optimizer})

    steps, rates, losses = pasted["steps"], [], []
    while len(rates) < steps:
        for x, y in list(loader(pasted["batch_size"]))[: steps - len(rates)]:
            rates.append([group["lr"] for group in optimizer.param_groups])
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
    assert torch.allclose(torch.tensor(rates), expected, rtol=0.01)
    assert torch.stack(losses[-20:]).mean() < 0.2


def test_good_settings_are_called_as_good():
    best = checkup(keep_batch_size=True).values["lr"]
    report = checkup(keep_batch_size=True, lr=best)
    assert report.summary.startswith("Keep your settings") and report.values["lr"] == best


def test_a_good_rate_with_no_decay_is_kept_unless_a_decay_is_added():
    flat = toy(train=loader(count=8192), steps=400, schedule="constant")
    best = checkup(flat).values["lr"]
    summary = checkup(flat, lr=best).summary
    assert "a cosine decay, from a peak" in summary
    assert summary.endswith(f"With no decay, keep your rate of {number(best)}.")


def test_only_a_recipe_that_was_trained_in_full_is_said_to_be_better():
    short, whole = (checkup(lr=1e-5, keep_batch_size=True, verify=each) for each in (False, True))
    assert "predicted" in short.summary and "Trained in full" not in short.summary
    assert "Trained in full, it ended at a lower loss" in whole.summary
    assert max(whole.series["compare/curves"]["examples"]) == 32_000


def test_a_recipe_that_loses_over_the_whole_run_is_withdrawn():
    def step(model, batch):
        """Its best weights move away late in the run, where only a low rate stays behind."""
        model.age += torch.is_grad_enabled()
        goal = 30.0 if model.age > 500 and torch.is_grad_enabled() else 1.0
        return (model.weight - goal).pow(2).sum()

    workload = toy(lambda: nn.Linear(8, 1, bias=False), loss=None, step=step, steps=1000)
    workload["model"].register_buffer("age", torch.tensor(0))
    report = checkup(workload, verify=True, ignore_bugs=True)
    assert report.values["rate/lr"] > 0.02 and report.values["lr"] == 0.01
    assert report.summary.startswith("Keep your settings: trained in full, they beat")


@pytest.mark.parametrize("is_resizable", [True, False])
def test_a_run_too_long_to_verify_says_so(is_resizable):
    train = loader() if is_resizable else list(loader())
    report = checkup(toy(train=train, steps=10**8), verify=True, max_steps=400)
    assert "too_long_to_verify" in codes(report) and "Trained in full" not in report.summary


def test_the_batch_search_is_skipped_where_it_could_change_nothing():
    report = checkup()
    assert report.stages["batch"].startswith("Skipped") and report.values["batch_size"] == 32
    assert not any(name.startswith("batch/") for name in report.series)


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
    assert note.startswith("No other batch size was tried, so yours stays. The batch size of")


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
