import copy
import io
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn, optim

import trainprobe as tp
from tests.support.toys import batches, mlp, toy
from trainprobe.stats import Average, Constant, Counter, GeneralOptimizer, MeanSquare, Statistic

SHAPES = [[(3, 2, 2), ()], [(4,), (2, 5)]]
SCOPES = ["global", "group", "layer", "channel", "weight"]


def scope_mean(scope, arrays, group, index):
    own = arrays[group][index]
    if scope == "weight" or (scope == "channel" and own.ndim < 2):
        return own
    if scope == "channel":
        return np.array([row.mean() for row in own]).reshape(-1, *[1] * (own.ndim - 1))
    pooled = {"layer": [own], "group": arrays[group], "global": arrays[0] + arrays[1]}[scope]
    return np.concatenate([array.ravel() for array in pooled]).mean()


def closed_form(statistic, history, group, index):
    """The closed form: a weighted sum over the whole history."""
    if isinstance(statistic, Counter | Constant):
        return statistic.start + len(history) * isinstance(statistic, Counter)
    power, decay = 1 + isinstance(statistic, MeanSquare), statistic.decay
    weights = decay ** np.arange(len(history))[::-1] * (1 - decay if statistic.dampen else 1)
    total = sum(
        weight * scope_mean(statistic.scope, [[a**power for a in g] for g in arrays], group, index)
        for weight, arrays in zip(weights, history, strict=True)
    )
    if statistic.debias:
        return total / weights.sum()
    return total + statistic.start * decay ** len(history)


@settings(max_examples=15)
@given(st.integers(0, 99), st.floats(0, 0.99), st.floats(-2, 2), st.booleans(), st.booleans())
def test_every_statistic_agrees_with_its_closed_form(seed, decay, start, dampen, debias):
    torch.manual_seed(seed)
    stats = {
        f"{kind.__name__} {quantity} {scope}": kind(
            quantity, scope, decay=decay, start=start, dampen=dampen, debias=debias and averaged
        )
        for kind, averaged in [(Average, 1), (MeanSquare, 1), (Counter, 0), (Constant, 0)]
        for quantity in ("gradient", "weight", "update")
        for scope in SCOPES
    }
    groups = [[torch.randn(shape).double().requires_grad_() for shape in g] for g in SHAPES]
    optimizer = GeneralOptimizer([{"params": group} for group in groups], stats, lr=0.1)
    history = {"gradient": [], "weight": [], "update": []}
    for _ in range(3):
        for parameter in groups[0] + groups[1]:
            parameter.grad = torch.randn_like(parameter)
        history["weight"].append([[p.detach().numpy().copy() for p in g] for g in groups])
        history["gradient"].append([[p.grad.numpy() for p in g] for g in groups])
        history["update"].append([[-0.1 * p.grad.numpy() for p in g] for g in groups])
        optimizer.step()
    for name, statistic in stats.items():
        for group, index in np.ndindex(2, 2):
            expected = closed_form(statistic, history[statistic.quantity], group, index)
            assert np.allclose(optimizer.read(name, groups[group][index]), expected, 1e-9, 1e-11)


def momentum(weight, stats, group):
    weight -= group["lr"] * stats["m"]


def rmsprop(weight, stats, group):
    weight -= group["lr"] * weight.grad / (stats["v"].sqrt() + 1e-8)


def adam(weight, stats, group):
    weight -= group["lr"] * stats["m"] / (stats["v"].sqrt() + 1e-8)


ADAM = {
    "m": Average("gradient", "weight", debias=True),
    "v": MeanSquare("gradient", "weight", decay=0.999, debias=True),
}
HEAVY_BALL = {"m": Average("gradient", "weight", decay="momentum", dampen=False)}
EQUIVALENTS = {
    "sgd": (optim.SGD, GeneralOptimizer),
    "momentum": (
        lambda p: optim.SGD(p, momentum=0.9),
        lambda p: GeneralOptimizer(p, HEAVY_BALL, momentum, momentum=0.9),
    ),
    "rmsprop": (
        optim.RMSprop,
        lambda p: GeneralOptimizer(p, {"v": MeanSquare("gradient", "weight", decay=0.99)}, rmsprop),
    ),
    "adam": (optim.Adam, lambda p: GeneralOptimizer(p, ADAM, adam)),
}


def train(model, optimizer, steps=range(10), scheduler=None):
    dtype = model[0].weight.dtype
    for x, y in batches()[steps.start : steps.stop]:

        def closure(x=x, y=y):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x.to(dtype)), y)
            loss.backward()
            return loss

        assert optimizer.step(closure).isfinite()
        if scheduler:
            scheduler.step()
    return nn.utils.parameters_to_vector(model.parameters())


@pytest.mark.parametrize("name", EQUIVALENTS)
def test_standard_rules_match_torch_under_a_scheduler_with_two_groups(name):
    ends = []
    for make in EQUIVALENTS[name]:
        torch.manual_seed(0)
        model = mlp().double()
        optimizer = make([{"params": layer.parameters()} for layer in model[::2]])
        cycle = optim.lr_scheduler.OneCycleLR(
            optimizer, [0.01, 0.03], 20, cycle_momentum=name == "momentum"
        )
        ends.append(train(model, optimizer, scheduler=cycle))
    torch.testing.assert_close(*ends, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_saved_or_copied_optimizer_continues_identically(dtype):
    stats = ADAM | {"all": MeanSquare("update", "global"), "steps": Counter(scope="group")}
    model = mlp().to(dtype)
    optimizer = GeneralOptimizer(model.parameters(), stats, adam)
    train(model, optimizer, range(3))
    copied, reloaded, file = copy.deepcopy((model, optimizer)), copy.deepcopy(model), io.BytesIO()
    torch.save(optimizer.state_dict(), file)
    resumed = GeneralOptimizer(reloaded.parameters(), stats, adam)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    expected = train(model, optimizer, range(3, 6))
    for other_model, other in (copied, (reloaded, resumed)):
        assert torch.equal(train(other_model, other, range(3, 6)), expected)
        assert other.read("all") == optimizer.read("all") > 0
        assert other.read("steps", other_model[2].bias) == 6


def test_sparse_frozen_and_late_parameters():
    table, frozen, late = nn.Embedding(4, 2, sparse=True), torch.ones(3), torch.ones(2)
    stats = {
        "rows": MeanSquare(scope="channel", debias=True),
        "all": Average(scope="global", decay=0),
        "steps": Counter(),
    }
    optimizer = GeneralOptimizer([frozen, table.weight], stats)
    table(torch.tensor([1, 1, 3])).sum().backward()
    optimizer.step()
    assert optimizer.read("rows", table.weight).flatten().tolist() == pytest.approx([0, 4, 0, 1])
    assert optimizer.read("all") == 6 / 8
    optimizer.add_param_group({"params": [late]})
    late.grad = torch.full((2,), 2.0)
    optimizer.step()
    assert [optimizer.read("steps", p) for p in (frozen, table.weight, late)] == [0, 2, 1]
    assert optimizer.read("all") == 1 and frozen.tolist() == [1, 1, 1]


def test_a_subclass_brings_its_own_reduction():
    class Peak(Statistic):
        def measure(self, values):
            return values.abs()

        def fold(self, raw, measured, decay):
            return torch.maximum(raw * decay, measured)

    weight = torch.zeros(2)
    optimizer = GeneralOptimizer([weight], {"peak": Peak(scope="weight", decay=0.5)})
    for gradient in ([-8.0, 1.0], [1.0, -2.0]):
        weight.grad = torch.tensor(gradient)
        optimizer.step()
    assert optimizer.read("peak", weight).tolist() == [4, 2]


def test_a_probe_trains_with_a_general_optimizer_and_restores_it():
    workload = toy(mlp, lambda p, lr: GeneralOptimizer(p, ADAM, adam, lr=lr))
    assert 3e-3 < tp.run(workload, tp.LrRange()).values["lr"] < 0.3
    assert not workload["optimizer"].state


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: Average("gradients"), "Did you mean `gradient`"),
        (lambda: Average(scope="chanel"), "Did you mean `channel`"),
        (lambda: Average(decay=1.5), "between 0 and 1"),
        (lambda: Average(scope="global", decay="beta"), "as a number"),
        (lambda: Counter(debias=True), "Leave `debias` out"),
        (lambda: GeneralOptimizer(mlp().parameters(), [Average()]), "Map names"),
        (lambda: GeneralOptimizer(mlp().parameters(), ADAM, 0.1), "`lr=`"),
        (lambda: GeneralOptimizer(mlp().parameters(), ADAM).read("m"), "Say which"),
        (lambda: train(m := mlp(), GeneralOptimizer(m.parameters(), HEAVY_BALL)), "momentum="),
    ],
)
def test_bad_input_raises_an_error_that_explains_it(mistake, words):
    with pytest.raises(tp.OptionError, match=words):
        mistake()


def test_the_examples_in_the_docs_run(capsys):
    page = (Path(__file__).parents[2] / "docs/guides/statistics.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), {"__name__": __name__})
    assert capsys.readouterr().out.endswith("torch.Size([16, 1])\n")


def test_a_subclass_gives_the_rule_unless_one_is_passed():
    class Doubling(GeneralOptimizer):
        def on_step(self, parameter, stats, group):
            parameter *= 2

    def after_a_step(optimizer):
        [weight] = optimizer.param_groups[0]["params"]
        weight.grad = torch.ones(1)
        optimizer.step()
        return weight.item()

    original = Doubling([torch.ones(1)])
    assert after_a_step(copy.deepcopy(original)) == 2
    assert after_a_step(original) == 2
    assert after_a_step(Doubling([torch.ones(1)], on_step=lambda p, *_: p.add_(5))) == 6
