from itertools import islice

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn, optim
from torch.autograd.function import once_differentiable

import trainprobe as tp
from tests.support.contract import Contract
from tests.support.toys import codes, rows, toy
from trainprobe.measure.hessian import lanczos
from trainprobe.measure.stability import threshold

EXACT = tp.Curvature(batches=2, tolerance=1e-7, iterations=80)
X, Y = rows(48)[0].double(), rows(48)[1]


class TestContract(Contract):
    caches_its_work = False
    probe = tp.Curvature(batches=1, iterations=4)


def small(make_optimizer, train):
    return toy(
        lambda: nn.Sequential(nn.Linear(8, 4), nn.Tanh(), nn.Linear(4, 3)).double(),
        make_optimizer,
        train=train,
    )


def explicit(model):
    """The gradient and the whole Hessian of the mean loss."""
    named = dict(model.named_parameters())

    def loss(flat):
        parts = flat.split([p.numel() for p in named.values()])
        weights = {n: part.view_as(p) for (n, p), part in zip(named.items(), parts, strict=True)}
        return F.cross_entropy(torch.func.functional_call(model, weights, X), Y)

    flat = nn.utils.parameters_to_vector(named.values()).detach()
    functional = torch.autograd.functional
    return functional.jacobian(loss, flat), functional.hessian(loss, flat)


def test_the_sharpness_is_the_explicit_hessians_with_each_groups_ratio():
    def two_groups(p, lr):
        return optim.SGD([{"params": p[:2], "lr": lr / 4}, {"params": p[2:]}], lr, momentum=0.5)

    workload = small(two_groups, [(X[:40], Y[:40]), (X[40:], Y[40:])])
    root = torch.tensor([0.5] * 36 + [1.0] * 15).double()
    top = torch.linalg.eigvalsh(root[:, None] * explicit(workload["model"])[1] * root)[-1].item()
    values = tp.run(workload, EXACT).values
    assert [values["sharpness"], values["stability_limit"]] == pytest.approx([top, 3 / top], 1e-8)


def test_adams_hessian_is_preconditioned():
    workload = small(optim.Adam, [(X, Y)])
    gradient, hessian = explicit(workload["model"])
    root = (gradient.abs() + 1e-8).rsqrt()
    top = torch.linalg.eigvalsh(root[:, None] * hessian * root)[-1].item()
    values = tp.run(workload, EXACT).values
    assert [values["sharpness"], values["stability_limit"]] == pytest.approx([top, 38 / top], 1e-8)
    assert values["hessian"] == "preconditioned"


@settings(max_examples=20)
@given(st.integers(0, 999), st.floats(-5, 5))
def test_lanczos_finds_the_highest_eigenvalue_and_not_the_largest(seed, shift):
    noise = torch.randn(13, 12, generator=torch.Generator().manual_seed(seed)).double()
    matrix = noise[1:] + noise[1:].T + shift * torch.eye(12)
    *_, (value, _) = islice(lanczos(lambda v: [matrix @ v[0]], [noise[0]]), 20)
    assert value == pytest.approx(torch.linalg.eigvalsh(matrix)[-1].item(), abs=1e-7)


@pytest.mark.parametrize(
    "make",
    [
        optim.SGD,
        lambda p: optim.SGD(p, momentum=0.9, dampening=0.5),
        lambda p: optim.SGD(p, momentum=0.9, nesterov=True),
        lambda p: optim.Adam(p, eps=1e100),  # so that its preconditioner is fixed
    ],
)
@pytest.mark.parametrize("factor", [0.95, 1.05])
def test_a_quadratic_diverges_just_above_the_threshold(make, factor):
    weight = torch.ones((), dtype=torch.float64)
    optimizer = make([weight])
    [group] = optimizer.param_groups
    group["lr"] = factor * threshold(optimizer, group) * group.get("eps", 1)
    sizes = []
    for _ in range(200):
        weight.grad = weight.clone()
        optimizer.step()
        sizes.append(weight.abs().item())
    assert (max(sizes[150:]) > max(sizes[100:150])) == (factor > 1)


class Once(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(once_differentiable(lambda ctx, gradient: gradient))


@pytest.mark.parametrize("twice", [True, False])
def test_one_step_overshoots_a_quadratic_where_the_formula_says(twice):
    scales = torch.tensor([1.0, 4.0])

    def step(model, batch):
        return (scales * (model.weight if twice else Once.apply(model.weight)) ** 2).sum() / 2

    workload = toy(lambda: nn.Linear(2, 1, bias=False), optim.SGD, loss=None, step=step)
    gradient = scales * workload["model"].weight.detach()
    report = tp.run(workload, tp.Curvature())
    expected = 2 * (gradient**2).sum() / (scales * gradient**2).sum()
    assert report.values["one_step_limit"] == pytest.approx(expected.item(), 0.005)
    assert report.values["sharpness"] == (pytest.approx(4, 1e-4) if twice else None)
    assert codes(report) == ["no_second_derivative"] * (not twice) + ["bounds_not_advice"]


def test_attention_recurrence_and_sparse_embeddings_are_differentiated_twice():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.cell = nn.Embedding(9, 4, sparse=True), nn.LSTM(4, 4)
            self.block = nn.TransformerEncoderLayer(4, 1, 4, 0.0)

        def forward(self, tokens):
            return self.block(self.cell(self.table(tokens))[0]).mean(1)

    workload = toy(Mixed, optim.SGD, train=[(torch.arange(8).view(4, 2), torch.arange(4))])
    assert tp.run(workload, tp.Curvature(batches=1)).values["stability_limit"] > 0
    assert workload["model"].table.sparse


def test_a_limit_that_cannot_be_measured_is_reported():
    report = tp.run(toy(make_optimizer=optim.Adadelta), tp.Curvature(iterations=2))
    assert report.values["stability_limit"] is None and report.values["one_step_limit"]
    assert {"no_stability_limit", "sharpness_unsettled"} < set(codes(report))
    with pytest.raises(tp.WorkloadError, match="raw gradients"):
        tp.run(toy(update=lambda model, batch: 0.0), tp.Curvature())
