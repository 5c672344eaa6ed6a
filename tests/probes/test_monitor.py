import math
import pickle
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim

import trainprobe as tp
from tests.support.toys import batches, mlp
from trainprobe.stats import MeanSquare, Monitor, Statistic


class Shrinking(optim.SGD):
    def step(self, closure=None):
        super().step(closure)
        for parameter in self.param_groups[0]["params"]:
            parameter.data *= 0.9


def fit(model, optimizers, steps):
    """The gradient norm, weight norm and update ratio of each step and layer, in float64."""
    rows = []
    for x, y in batches()[:steps]:
        model.zero_grad()
        F.cross_entropy(model(x), y).backward()
        old = [(p.detach().double(), p.grad.double()) for p in model.parameters()]
        for optimizer in optimizers:
            optimizer.step()
        for (weight, gradient), new in zip(old, model.parameters(), strict=True):
            moved = (new.detach() - weight).norm() / weight.norm()
            rows.append([gradient.norm().item(), weight.norm().item(), moved.item()])
    return rows


@pytest.mark.parametrize(
    "make",
    [
        lambda p: [optim.AdamW(p)],
        lambda p: [optim.SGD(p, 0.1, 0.9, nesterov=True, foreach=True)],
        lambda p: [optim.SGD(p[2:], 0.1), optim.Adam(p[:2])],
        lambda p: [optim.SGD(p) and Shrinking(p, 0.1)],
    ],
    ids=["adamw", "changes its gradients", "two optimizers", "calls super"],
)
def test_measurements_agree_with_float64_and_training_is_unchanged(make):
    def run(monitored):
        torch.manual_seed(0)
        model = mlp(nn.Dropout())
        optimizers = make(list(model.parameters()))
        stats = {"square": MeanSquare("gradient", "global", decay=0)}
        monitor = Monitor(model, optimizers, every=1, stats=stats) if monitored else None
        return fit(model, optimizers, 4), model, monitor

    (expected, bare, _), (_, model, monitor) = run(False), run(True)
    assert all(map(torch.equal, bare.parameters(), model.parameters()))
    layers = monitor.report.series["layers"]
    found = [layers[column] for column in ("gradient_norm", "weight_norm", "update_ratio")]
    torch.testing.assert_close(torch.tensor(found).T, torch.tensor(expected), rtol=1e-5, atol=0)
    assert layers["step"] == [step for step in range(4) for _ in range(4)]
    square = sum(row[0] ** 2 for row in expected[-4:]) / sum(p.numel() for p in model.parameters())
    assert monitor.read("square").item() == layers["square"][-1] == pytest.approx(square, 1e-5)


def test_events_are_sent_from_the_given_step_until_the_monitor_is_closed():
    model, emitted = mlp(), []
    optimizer = optim.Adam(model.parameters())
    with Monitor(model, optimizer, every=5, on_event=emitted.append, step=103) as monitor:
        fit(model, [optimizer], 9)
    monitor.close()
    fit(model, [optimizer], 9)
    assert [e.numbers["step"][0] for e in emitted if e.type == "rows"] == [103, 105, 110]
    assert sum(e.type == "chart" for e in emitted) == 3 and not monitor.report.series
    assert not optimizer._optimizer_step_pre_hooks and not optimizer._optimizer_step_post_hooks
    pickle.dumps((model, optimizer))


def test_each_gradient_state_is_recognised_and_a_finding_is_reported_once():
    names = ["frozen", "no gradient", "zero gradient", "non-finite", "ok"]
    model = nn.ParameterDict({name: nn.Parameter(torch.ones(2)) for name in names})
    model["frozen"].requires_grad_(False)
    model["tied"] = model["ok"]
    for name, value in zip(names[2:], (0.0, math.nan, 1.0), strict=True):
        model[name].grad = torch.full((2,), value)
    model["ok"].grad = model["ok"].grad.to_sparse()
    optimizer = optim.SGD(model.parameters())
    monitor = Monitor(model, optimizer, every=1)
    for _ in range(3):
        optimizer.step()
    layers = monitor.report.series["layers"]
    assert layers["state"] == layers["layer"] and len(layers["layer"]) == 15
    codes = [finding.code for finding in monitor.report.findings]
    assert codes == ["non_finite_gradient", "non_finite_weight"]


def test_a_closure_and_a_group_added_later_are_measured():
    model, late = nn.Linear(2, 1, bias=False), torch.ones(1, requires_grad=True)
    optimizer = optim.SGD(model.parameters())
    monitor = Monitor(model, optimizer, every=1)
    optimizer.add_param_group({"params": [late]})
    optimizer.step(lambda: (model(torch.tensor([3.0, 4.0])) + 2 * late).backward())
    assert monitor.report.series["layers"]["gradient_norm"] == [5, 2]


def test_an_optimizer_that_seldom_steps_is_still_seen():
    model = mlp()
    often, seldom = (optim.SGD(layer.parameters()) for layer in model[::2])
    with Monitor(model, [often, seldom], every=4) as monitor:
        for _ in range(3):
            fit(model, [often, often, seldom], 1)
    layers = monitor.report.series["layers"]
    assert layers["step"][::2] == [0, 1, 4, 5] and layers["layer"][2] == "2.weight"


def test_a_report_takes_one_copy_to_the_host(monkeypatch):
    model, copies = mlp(), []
    optimizer = optim.SGD(model.parameters())
    Monitor(model, optimizer, every=1, stats={"square": MeanSquare()})
    model(torch.ones(8)).sum().backward()
    for name in ("tolist", "item", "cpu", "numpy", "__float__", "__bool__"):
        real = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda t, real=real: copies.append(1) or real(t))
    optimizer.step()
    assert len(copies) == 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"every": 0}, "whole number from 1"),
        ({"optimizer": []}, "or a list of them"),
        ({"model": None}, "Give the nn.Module"),
        ({"stats": {"step": MeanSquare()}}, "Rename"),
    ],
)
def test_bad_input_raises_an_error_that_explains_it(change, words):
    model = mlp()
    with pytest.raises(tp.OptionError, match=words):
        Monitor(**{"model": model, "optimizer": optim.SGD(model.parameters())} | change)


def test_a_fused_optimizer_under_a_scaler_shows_unscaled_gradients_and_no_false_alarm():
    model, scaler = nn.Linear(2, 1, bias=False), torch.amp.GradScaler("cpu")
    optimizer = optim.Adam(model.parameters(), fused=True)
    monitor = Monitor(model, optimizer, every=1)
    for x in ([3.0, 4.0], [1e38, 0.0]):
        optimizer.zero_grad()
        scaler.scale(model(torch.tensor(x))).backward()
        scaler.step(optimizer)
        scaler.update()
    assert monitor.report.series["layers"]["gradient_norm"] == [5, math.inf]
    assert not monitor.report.findings


def test_an_error_in_measuring_never_reaches_training():
    class Broken(Statistic):
        def measure(self, values):
            raise RuntimeError("no such kernel")

    model = mlp()
    optimizer = optim.SGD(model.parameters(), 0.1)
    with Monitor(model, optimizer, every=1, stats={"broken": Broken()}) as monitor:
        assert len(fit(model, [optimizer], 3)) == 12
    [finding] = monitor.report.findings
    assert finding.code == "monitor_stopped"
    assert "no such kernel" in finding.message


SHARDED = """
import sys, torch
from torch.distributed.fsdp import fully_shard
from trainprobe.stats import MeanSquare, Monitor

rank, store = int(sys.argv[1]), torch.distributed.FileStore(sys.argv[2], 2)
torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
model = torch.nn.Linear(3, 4, bias=False)
torch.nn.init.ones_(model.weight)
fully_shard(model, mesh=torch.distributed.init_device_mesh("cpu", (2,)))
optimizer = torch.optim.SGD(model.parameters(), 0.25)
monitor = None if rank else Monitor(model, optimizer, every=1, stats={"square": MeanSquare()})
for _ in range(2):
    optimizer.zero_grad()
    model(torch.full((3,), 2.0)).sum().backward()
    optimizer.step()
if monitor:
    print(monitor.report.model_dump_json())
torch.distributed.destroy_process_group()
"""


@pytest.mark.full
def test_one_of_two_ranks_watches_sharded_weights(tmp_path):
    commands = ([sys.executable, "-c", SHARDED, rank, tmp_path / "store"] for rank in "01")
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    try:
        printed = [rank.communicate(timeout=200)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    report = tp.Report.model_validate_json(printed[0].splitlines()[-1])
    assert [finding.code for finding in report.findings] == ["sharded_weights"]
    layers = report.series["layers"]
    assert layers["weight_norm"] == pytest.approx([12**0.5, 12**0.5 / 2])
    assert layers["gradient_norm"] == pytest.approx([2 * 12**0.5] * 2)
    assert layers["update_ratio"] == pytest.approx([0.5, 1])
