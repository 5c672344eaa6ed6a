import itertools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import optim

import trainprobe as tp
from tests.support.contract import Contract
from tests.support.toys import codes, loader, toy
from trainprobe.probes.batch_schedule.growth_plan import plan_growth

STEPWISE = {"shape": "stepwise", "milestones": [0.5, 0.75], "max_batch_size": 64, "steps": 32}


class TestContract(Contract):
    probe = tp.BatchSchedule(steps=10, max_batch_size=128, score_examples=32)

    def repeatable(self, report):
        return report.series["runs"] | {"seconds": None}, report.summary, report.cost.steps


def compare(workload, **options):
    return tp.run(workload, tp.BatchSchedule(**{"score_examples": 32} | STEPWISE | options))


def last(report, column):
    runs = report.series["runs"]
    return dict(zip(runs["run"], runs[column], strict=True))


@given(st.lists(st.floats(0, 1), min_size=1, max_size=60), st.integers(2, 5), st.integers(1, 30))
def test_a_plan_keeps_the_examples_and_the_sum_of_the_lrs(shares, factor, largest):
    plan = plan_growth(shares, factor, largest)
    assert sum(step.multiple for step in plan) == len(shares)
    assert sum(step.share for step in plan) == pytest.approx(sum(shares))
    assert all(step.multiple <= largest and step.share <= max(shares) * 1.000001 for step in plan)
    assert all(step.multiple == 1 for step in plan[: shares.index(max(shares)) + 1])


def test_each_run_follows_its_plan():
    sizes, steps = [], []

    def loss(outputs, targets):
        sizes.append(len(targets))
        return F.cross_entropy(outputs, targets)

    class RecordingSGD(optim.SGD):
        def step(self):
            steps.append((sizes[-1], round(self.param_groups[0]["lr"], 5)))
            super().step()

    report = compare(toy(make_optimizer=RecordingSGD, loss=loss, train=loader(16)), lr=0.4)
    phases = [(*key, len(list(group))) for key, group in itertools.groupby(steps) if key[1]]
    opening = [(16, 0.2, 1), (16, 0.4, 15)]
    assert phases == [
        *opening, (16, 0.2, 8), (16, 0.1, 8),
        *opening, (32, 0.4, 4), (32, 0.2, 4),
        *opening, (32, 0.4, 4), (64, 0.4, 2),
    ]  # fmt: skip
    plan = report.series["plan"]
    drawn = zip(plan["run"], plan["examples"], plan["batch_size"], strict=True)
    growth = [(at, size) for run, at, size in drawn if run == "growth"]
    assert {(256, 16), (256, 32), (384, 32), (384, 64), (512, 64)} < set(growth)
    assert last(report, "examples") == {"decay": 512, "hybrid": 512, "growth": 512}
    assert last(report, "updates") == {"decay": 32, "hybrid": 24, "growth": 22}
    assert report.values["growth_score"] == pytest.approx(report.values["decay_score"], rel=0.1)


def test_accumulation_stands_in_where_batches_cannot_be_resized_or_do_not_fit():
    def loss(outputs, targets):
        if len(targets) > 18:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return F.cross_entropy(outputs, targets)

    resizable = loader(16, shuffle=False)
    whole, fixed, tight = (
        compare(toy(**keys), tolerance=0.2)
        for keys in (
            {"train": resizable},
            {"train": list(resizable)},
            {"train": resizable, "loss": loss},
        )
    )
    for report in (fixed, tight):
        assert report.values["growth_score"] == pytest.approx(
            whole.values["growth_score"], rel=1e-4
        )
    assert codes(fixed) == ["grown_by_accumulation", "how_to_grow"]
    assert whole.values["schedule"] == "growth" and "--grow-batch 4`" in whole.findings[-1].message
    assert whole.values["plan"] == "16 at first, 32 from 50% of the examples, 64 from 75%"


def test_growth_falls_behind_when_the_step_size_and_not_the_noise_must_fall():
    def step(model, batch):  # no noise, and a kink that a constant lr keeps overshooting
        return sum(parameter.abs().sum() for parameter in model.parameters())

    report = compare(
        toy(make_optimizer=optim.SGD, loss=None, step=step), lr=0.1, max_batch_size=128
    )
    assert report.values["schedule"] == "decay" and "growth_fell_behind" in codes(report)


def test_a_run_that_diverges_gives_no_verdict():
    workload = toy(make_optimizer=optim.SGD, train=loader(16), loss=lambda y, _: y.square().mean())
    report = compare(workload, lr=1e6)
    assert report.values["schedule"] is None and "decay_did_not_train" in codes(report)


def test_no_decay_and_no_room_are_refused():
    with pytest.raises(tp.OptionError, match="never decays"):
        compare(toy(schedule="constant"), shape="own")
    with pytest.raises(tp.OptionError, match="Raise it to 64"):
        compare(toy(), max_batch_size=40)
    with pytest.raises(tp.WorkloadError, match="cannot accumulate"):
        compare(toy(update=lambda model, batch: 0.0))
