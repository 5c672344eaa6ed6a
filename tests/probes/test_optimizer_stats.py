import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim

import trainprobe as tp
from tests.support.contract import Contract
from tests.support.toys import codes, mlp, toy


class TestContract(Contract):
    caches_its_work = False
    probe = tp.OptimizerStats(steps=6, points=3, channels=["0"])


def test_every_column_agrees_with_a_slow_float64_loop():
    workload = toy(clip=0.55, schedule="constant", steps=8)
    report = tp.run(workload, tp.OptimizerStats(steps=8, decay=0.5, channels=["0.w*"]))

    model = copy.deepcopy(workload["model"]).double()
    optimizer, weight = optim.Adam(model.parameters(), 1e-2), model[0].weight
    start, gradients, totals = weight.detach().clone(), [], []
    for x, y in workload["train"][:8]:
        optimizer.zero_grad()
        F.cross_entropy(model(x.double()), y).backward()
        gradients.append(weight.grad.clone())
        totals.append(nn.utils.clip_grad_norm_(model.parameters(), 0.55).item())
        old, state = weight.detach().clone(), copy.deepcopy(optimizer.state[weight])
        optimizer.step()
    new, gradient = weight.detach(), gradients[-1]
    shares = 0.5 ** np.arange(8)[::-1] / sum(0.5 ** np.arange(8))
    mean = sum(share * g for share, g in zip(shares, gradients, strict=True))
    noise = sum(
        share * (g - mean).square().sum() for share, g in zip(shares, gradients, strict=True)
    )
    root = (state["exp_avg_sq"] / (1 - 0.999**7)).sqrt()
    expected = {
        "gradient_norm": gradient.norm(),
        "weight_norm": old.norm(),
        "update_ratio": (new - old).norm() / old.norm(),
        "distance": (new - start).norm(),
        "signal_to_noise": mean.square().sum() / noise,
        "cosine": F.cosine_similarity(gradient.flatten(), gradients[-2].flatten(), 0),
        "moment_over_epsilon": root.median() / 1e-8,
        "gradient_over_moment": (weight.grad / (root + 1e-8)).square().mean().sqrt(),
    }
    for column, value in expected.items():
        assert report.series["layers"][column][-4] == pytest.approx(value.item(), 1e-4), column
    assert report.series["steps"]["gradient_norm"] == pytest.approx(totals, 1e-5)
    assert report.series["groups"]["gradient_norm"] == pytest.approx(totals, 1e-5)
    assert 0 < report.values["clipped_share"] == np.mean(np.array(totals) > 0.55) < 1
    for column, tensor in {"gradient": gradient, "weight": old, "update": new - old}.items():
        found = report.series["channels:0.weight"][f"{column}_rms"][-32:]
        assert found == pytest.approx(tensor.square().mean(1).sqrt().tolist(), 1e-3)
    counts, _ = np.histogram(gradient.abs().log10(), np.arange(-14.25, 4.5, 0.5))
    assert report.series["histogram:0.weight"]["count"][-37:] == counts.tolist()


def test_idle_layers_are_told_apart_and_non_finite_values_are_counted():
    def model():
        names = ("frozen", "unused", "zero", "faint", "broken")
        layers = nn.ParameterDict(
            [(name, nn.Parameter(torch.tensor([0.0, 0, 1]))) for name in names]
        )
        layers["frozen"].requires_grad_(False)
        return layers

    def step(m, batch):
        return (m["frozen"] + 0 * m["zero"] + 1e-30 * m["faint"] + m["broken"].sqrt()).sum()

    report = tp.run(toy(model, optim.SGD, loss=None, step=step), tp.OptimizerStats(steps=1))
    layers = report.series["layers"]
    assert layers["state"] == ["frozen", "no gradient", "zero gradient", "ok", "non-finite"]
    assert layers["non_finite"] == [0, 0, 0, 0, 2] and report.values["non_finite_gradients"] == 2
    assert layers["gradient_norm"][3:] == [pytest.approx(3**0.5 * 1e-30, abs=1e-35), math.inf]
    idle = {"frozen_layers", "layers_without_gradient", "layers_with_zero_gradient"}
    assert idle | {"non_finite_gradient"} < set(codes(report))
    assert "moment_over_epsilon" not in report.charts


def test_five_hundred_layers_take_one_heatmap_with_the_matrices_together():
    workload = toy(lambda: nn.Sequential(*(nn.Linear(8, 8) for _ in range(250))))
    report = tp.run(workload, tp.OptimizerStats(steps=3, points=2))
    names = report.series["layers"]["layer"]
    assert len(names) == 1000 and names[:250] == [f"{index}.weight" for index in range(250)]
    assert len(report.charts["gradient_norm"].traces) == 1


def test_it_continues_the_real_runs_schedule():
    steps = tp.run(toy(steps=200), tp.OptimizerStats(steps=2, after_steps=4)).series["steps"]
    assert steps["step"] == [4, 5] and steps["lr"] == pytest.approx([5e-3, 6e-3])


@pytest.mark.parametrize(("lr", "place"), [(1e-6, "below"), (1e-3, "in"), (0.3, "above")])
def test_the_ratio_is_judged_at_the_peak_even_in_a_warm_up_or_after_a_decay(lr, place):
    for steps in (10_000, 10):
        report = tp.run(toy(steps=steps), tp.OptimizerStats(steps=10, lr=lr))
        assert f"which is {place} the usual range" in report.summary


def test_an_unknown_layer_and_hidden_gradients_are_refused_with_a_reason():
    with pytest.raises(tp.OptionError, match=r"Did you mean `2\.weight`"):
        tp.run(toy(mlp), tp.OptimizerStats(channels=["2.wieght"]))
    with pytest.raises(tp.WorkloadError, match="raw gradients"):
        tp.run(toy(update=lambda model, batch: 0.0), tp.OptimizerStats())
