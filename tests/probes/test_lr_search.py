import itertools
import math
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim

import trainprobe as tp
from tests.support.contract import Contract
from tests.support.toys import batches, codes, loader, mlp, rows, toy, with_own_update
from trainprobe.trials import budget, live


class TestContract(Contract):
    probe = tp.LrSearch(budget=0.16, after_steps=3)


def search(workload, **options):
    return tp.run(workload, tp.LrSearch(**options))


def quadratic(curvature, **keys):
    """Plain SGD on this loss diverges above a learning rate of 2 / curvature, and only there."""

    def step(model, batch):
        return curvature / 2 * (model.weight - 1).pow(2).sum()

    return toy(lambda: nn.Linear(8, 1), optim.SGD, loss=None, step=step, steps=800, **keys)


def test_the_answer_is_reported_with_its_range_and_marked():
    report = search(toy(steps=1000))
    values, chart = report.values, report.charts["scores"]
    assert 0.02 < values["lr"] < 0.5 and values["lr_low"] < values["lr"] < values["lr_high"]
    assert values["extrapolation"] == 1000 / values["trial_steps"]
    assert report.cost.steps / 1000 <= values["spent"] <= 0.5
    assert values["chance_to_beat_own"] > 0.5 and report.summary.startswith("Use a peak")
    assert {values["lr"], values["lr_low"]} <= {marker.x for marker in chart.markers}
    assert not codes(report, "warning", "error")


@pytest.mark.parametrize("curvature", [1e-3, 1e6])
def test_the_answer_is_stable_where_the_limit_is_known(curvature):
    values = search(quadratic(curvature)).values
    assert 0.1 / curvature < values["lr"] < 2 / curvature < (values["diverged_at"] or math.inf)


class Drifting(nn.Module):
    """Each training pass moves the outputs in evaluation, as a running statistic does."""

    def __init__(self):
        super().__init__()
        self.register_buffer("passes", torch.zeros(()))

    def forward(self, outputs):
        self.passes += self.training
        return outputs if self.training else self.passes * torch.eye(3)[0].expand_as(outputs)


@pytest.mark.parametrize("seed", range(3))
def test_batch_norms_statistics_are_not_blamed_on_the_lr(seed):
    keys = {"steps": 320, "train": loader(count=256), "val": batches()}
    workload = toy(lambda: mlp(nn.BatchNorm1d(32)), **keys)
    assert 1e-3 < tp.run(workload, tp.LrSearch(lr=1e-5), seed=seed).values["lr"] < 1


def test_harm_at_every_lr_gives_no_answer():
    keys = {"steps": 1000, "train": loader(count=64), "val": batches()}
    assert search(toy(lambda: nn.Sequential(mlp(), Drifting()), **keys)).values["lr"] is None


def test_a_good_lr_is_kept_exactly():
    best = search(toy(steps=1000)).values["lr"] * 1.0123
    report = search(toy(steps=1000), lr=best)
    assert report.summary.startswith("Keep your") and report.values["lr"] == best


def test_a_run_with_no_decay_gets_an_lr_for_each_schedule():
    def values(schedule):
        report = search(toy(steps=2000, train=loader(count=65536), schedule=schedule))
        assert ("no_decay" in codes(report)) == (schedule == "constant")
        return report.values

    flat, cosine = values("constant"), values("cosine")
    assert flat["lr"] < flat["decayed_lr"] and flat["decay_gain"] > 0
    assert flat["lr"] < cosine["lr"] and "decayed_lr" not in cosine


def test_many_passes_over_little_data_are_called_overfitting():
    report = search(toy(steps=1000, train=batches(count=128), val=batches()))
    assert "will_overfit" in codes(report) and 0 < report.values["overfits_at"] < 1000
    assert "will_overfit" not in codes(search(toy(steps=1000, train=loader(count=32768))))


@pytest.mark.parametrize("options", [{"budget": 0.2}, {"max_steps": 200}])
def test_evaluation_counts_against_the_budget(options):
    report = search(toy(steps=1000, train=batches(count=256), val=batches()), **options)
    cost = report.cost
    work = (cost.trained_examples + cost.evaluated_examples / 3) / 32
    assert cost.evaluated_examples and work == pytest.approx(report.values["spent"] * 1000)
    assert work <= 200 and report.charts["scores"].y.title == "validation loss"


@pytest.fixture
def slow(monkeypatch):
    """A loss that takes two seconds, on the search's clocks."""

    def loss(outputs, targets):
        loss.now += 2
        return F.cross_entropy(outputs, targets)

    loss.now = 0.0
    monkeypatch.setattr(budget, "monotonic", lambda: loss.now)
    monkeypatch.setattr(live, "time", SimpleNamespace(perf_counter=lambda: loss.now))
    return loss


def test_a_week_long_run_gets_a_share_of_itself_and_an_answer_within_minutes(slow):
    report, summaries = tp.Report(), []

    def stop_at_the_first_answer(event):
        report.add(event)
        if event.type == "summary":
            summaries.append(event.text)
            if len(summaries) == 2:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tp.run(toy(steps=300_000, loss=slow), tp.LrSearch(), on_event=stop_at_the_first_answer)
    assert "cost about 40% of the real run, in about 2.8 days" in summaries[0]
    assert summaries[1].startswith("So far, from trials of 5 steps") and slow.now < 300
    assert report.values["lr_low"] < report.values["lr"] < report.values["lr_high"]


def test_max_seconds_gives_the_best_so_far_and_the_next_search_carries_on(slow, tmp_path):
    def within(seconds):
        began, probe = slow.now, tp.LrSearch(max_seconds=seconds)
        report = tp.run(toy(steps=300_000, loss=lambda *given: slow(*given)), probe, cache=tmp_path)
        assert slow.now - began <= seconds + 100 and report.values["lr"]
        return report

    first, second = within(700), within(700)
    assert "Leaving out `--max-seconds`" in " ".join([first.summary, *map(str, first.findings)])
    assert max(second.series["scores"]["steps"]) > max(first.series["scores"]["steps"])


@pytest.mark.parametrize(
    ("options", "flag"),
    [({"max_seconds": 1e-9}, "`--max-seconds`"), ({"budget": 1e-3}, "`--budget 0.5`")],
)
def test_with_no_time_or_no_budget_it_cannot_tell_and_names_the_flag(options, flag):
    report = search(toy(steps=400), **options)
    assert (report.values["lr"], report.values["verdict"]) == (1e-2, "unsure")
    assert codes(report) == ["budget_too_small"]
    assert report.summary.startswith("Cannot tell yet") and flag in report.summary


def test_a_cheap_run_is_measured_unless_a_budget_forbids_it(cheap):
    def valley(model, batch):
        """Noise in the gradient penalises a high learning rate, and the distance a low one."""
        noise = torch.randn(8) * model.training
        return (model.weight - 1 + noise).pow(2).sum() / 2

    workload = quadratic(1.0) | {"steps": 60, "step": valley}
    found = search(workload).values
    assert (found["verdict"], found["confidence"], found["trial_steps"]) == ("change", "high", 60)
    assert 0.06 < found["lr"] < 0.6 and found["gain"] > 0.5
    kept = search(workload, lr=found["lr"] * 1.001)
    assert kept.values["verdict"] == "keep" and "as good as any" in kept.summary
    assert search(workload, budget=1).values["spent"] <= 1
    assert search(workload, max_steps=120).values["spent"] <= 2


def test_a_model_that_cannot_learn_gets_no_lr():
    unlearnable = toy(
        loss=lambda out, y: F.cross_entropy(out.detach(), y) + 0 * out.sum(), steps=400
    )
    report = search(unlearnable)
    assert report.values["lr"] is None and "nothing_learned" in codes(report, "warning")


def test_random_labels_get_no_confident_answer():
    x, y = rows()
    train = list(zip(x.split(32), y.flip(0).split(32), strict=True))
    report = search(toy(train=train, steps=400))
    assert report.values["confidence"] in (None, "low") and codes(report, "warning")


def test_a_loss_that_is_never_finite_is_an_error():
    report = search(toy(loss=lambda out, y: out.sum() * math.nan))
    assert report.values["lr"] is None
    assert codes(report) == ["assumed_steps", "every_trial_diverged"]


@pytest.mark.parametrize("make", [loader, lambda count: iter(batches(count=count))])
def test_without_val_a_trial_is_judged_on_examples_that_it_did_not_train_on(make):
    workload, calls = toy(train=make(count=192), steps=1000, loss=None), []

    def step(model, batch):
        if not torch.is_grad_enabled() or workload["optimizer"].param_groups[0]["lr"]:
            calls.append((torch.is_grad_enabled(), batch[0][:, 0].tolist()))
        return F.cross_entropy(model(batch[0]), batch[1])

    report = search(workload | {"step": step})
    stretches = itertools.groupby(calls, lambda call: call[0])
    seen = [(trains, {x for _, xs in group for x in xs}) for trains, group in stretches]
    trials = [(rows, judged) for (trains, rows), (_, judged) in itertools.pairwise(seen) if trains]
    assert report.values["lr"] and len(trials) > 5
    assert not any(rows & judged for rows, judged in trials)
    assert ("data_ran_out" in codes(report)) == (make is not loader)


def test_an_endless_stream_is_searched():
    assert 0.01 <= search(toy(train=itertools.cycle(batches()), steps=600)).values["lr"] < 1


def test_the_users_score_decides():
    workload = toy(steps=1000, val=batches(count=64))
    start = workload["model"][0].weight.detach().clone()

    def score(model, val):
        assert val is workload["val"] and not model.training
        return abs(math.log((model[0].weight - start).abs().mean() / 0.05 + 1e-3))

    by_score = search(workload | {"score": score})
    assert by_score.values["lr"] < search(workload).values["lr"] / 4
    assert by_score.charts["scores"].y.title == "score"
    with pytest.raises(tp.WorkloadError, match="Return one number"):
        search(workload | {"score": lambda model, val: {"loss": 1}})


def test_a_score_that_the_budget_cannot_pay_for_is_reported():
    report = search(toy(steps=400, val=batches() * 10, score=lambda *_: pytest.fail("called")))
    assert report.values["lr"] and "score_too_costly" in codes(report, "warning")


def test_groups_keep_their_ratio():
    def grouped(parameters, lr):
        return optim.Adam(
            [{"params": parameters[:2], "lr": lr / 10}, {"params": parameters[2:]}], lr
        )

    workload, lrs = toy(mlp, grouped, steps=400), []
    groups = workload["optimizer"].param_groups
    workload["optimizer"].register_step_pre_hook(
        lambda *_: lrs.append((groups[0]["lr"], groups[1]["lr"]))
    )
    assert search(workload).values["lr"]
    assert [high for _, high in lrs] == pytest.approx([10 * low for low, _ in lrs])


def test_a_checkpoint_is_judged_on_val(tmp_path):
    workload = toy(steps=600, val=batches(count=64))
    weights = {name: 3 * weight for name, weight in workload["model"].state_dict().items()}
    torch.save(weights, tmp_path / "start.pt")
    report = search(workload, checkpoint=tmp_path / "start.pt")
    (model := mlp()).load_state_dict(weights)
    x, y = batches()[0]
    assert report.series["trials"]["loss"][0] == pytest.approx(F.cross_entropy(model(x), y).item())
    assert report.values["lr"] and report.charts["scores"].y.title == "validation loss"


def test_a_larger_budget_continues_from_the_cache(tmp_path):
    small, large = (
        tp.run(toy(steps=600), tp.LrSearch(budget=budget), cache=tmp_path) for budget in (0.25, 1)
    )
    assert large.reused and not small.reused
    assert large.values["trial_steps"] > small.values["trial_steps"]


def test_a_gradient_spike_gives_a_threshold_unless_the_workload_clips():
    train = batches()
    train[14] = (train[14][0] * 300, train[14][1].flip(0))
    report = search(toy(train=train, val=batches(), steps=1000))
    assert 0 < report.values["clip"] < 10 and "gradient_spikes" in codes(report)
    assert search(toy(train=train, val=batches(), steps=1000, clip=1.0)).values["clip"] is None


def test_warm_up_is_needed_where_only_the_first_gradient_is_huge():
    def step(model, batch):
        model.age += 1
        loss = (model.weight - 1).pow(2).sum() / 2
        return loss + 15 * (model.age == 1) * (loss - loss.detach())

    def slow_start(optimizer, steps):
        return optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 2 * step / steps) ** 2)

    workload = quadratic(1.0, schedule=slow_start) | {"step": step, "steps": 2000}
    workload["model"].register_buffer("age", torch.tensor(0))
    report = search(workload)
    assert report.values["warm_up"] == "needed" and "warm_up_needed" in codes(report, "note")
    assert search(quadratic(1.0)).values["warm_up"] == "optional"


def test_a_workload_with_its_own_update_is_searched():
    workload = with_own_update(toy(steps=600, train=batches(count=256)))
    assert 0.01 < search(workload).values["lr"] < 1


def test_the_deciding_trials_have_the_first_chart_and_each_length_has_its_curves():
    report = search(toy(steps=1000))
    [trace] = report.charts["scores"].traces
    assert report.charts["scores"].leads
    assert set(report.series[trace.series]["steps"]) == {report.values["trial_steps"]}
    shaded = [chart for chart in report.charts.values() if chart.traces[0].shade]
    lengths = [max(report.series[chart.traces[0].series]["step"]) for chart in shaded]
    assert lengths[0] == report.values["trial_steps"]
    assert sorted(lengths) == sorted(set(report.series["scores"]["steps"]))
