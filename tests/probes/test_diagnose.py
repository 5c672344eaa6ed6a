import math
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn, optim

import trainprobe as tp
from tests.support.contract import Contract
from tests.support.toys import batches, codes, loader, mlp, toy, with_own_update
from trainprobe.probes.diagnose.rules import RULES

QUICK = tp.Diagnose(steps=30)


class TestContract(Contract):
    caches_its_work = False
    probe = tp.Diagnose(steps=20)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def conv():
    turn = Apply(lambda x: x.transpose(1, 2))
    layers = [turn, nn.Conv1d(4, 16, 3, padding=1), nn.BatchNorm1d(16), nn.ReLU()]
    return nn.Sequential(*layers, Apply(lambda x: x.mean(2)))


def transformer(batch_first=True):
    block = nn.TransformerEncoderLayer(16, 2, 16, 0.0, batch_first=batch_first, norm_first=True)
    return nn.Sequential(nn.Linear(4, 16), block, Apply(lambda x: x.mean(1)))


def recurrent(batch_first=True):
    return nn.Sequential(nn.LSTM(4, 16, batch_first=batch_first), Apply(lambda x: x[0][:, -1]))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def sequences(body, *tail, lr=1e-2, scale=1.0, edit=lambda x, y: (x, y), **keys):
    """Sequences of 5 x 4, whose class is the largest of the first three features' means."""
    x = torch.randn(960, 1, 4) + 0.3 * torch.randn(960, 5, 4)
    x, y = edit(x * scale, x.mean(1)[:, :3].argmax(1))
    model = nn.Sequential(body(), *(tail or [nn.Linear(16, 3)]))
    train = list(zip(x.split(24), y.split(24), strict=True))
    optimizer = optim.Adam(model.parameters(), lr)
    return {"model": model, "optimizer": optimizer, "train": train, "loss": F.cross_entropy} | keys


def deep(count, unit):
    return [m for _ in range(count) for m in (nn.Linear(16, 16), unit())] + [nn.Linear(16, 3)]


def changed(workload, change):
    with torch.no_grad():
        change(workload["model"])
    return workload


def poisoned(x, y):
    x[100, 2, 1] = math.inf
    return x, y


def outlier(x, y):
    return x, x.mean(1)[:, :3].index_fill(0, torch.tensor(500), 100)


def in_bf16(body, lr):
    workload = sequences(body, lr=lr, edit=lambda x, y: (x.bfloat16(), y))
    return changed(workload, nn.Module.bfloat16)


BUGS = {
    "no_gradient": lambda body: sequences(body, Apply(Tensor.detach), nn.Linear(16, 3)),
    "not_in_optimizer": lambda body: changed(sequences(body), lambda m: m.append(nn.Linear(3, 3))),
    "dead_units": lambda body: changed(
        sequences(body, *deep(1, nn.ReLU)), lambda model: model[1].bias[2:].fill_(-50)
    ),
    "vanishing_gradient": lambda body: sequences(body, *deep(10, nn.Sigmoid), lr=1e-3),
    "exploding_gradient": lambda body: changed(
        sequences(body, *deep(6, nn.ReLU)), lambda m: [p.normal_(0, 2) for p in m[1:].parameters()]
    ),
    "epsilon_damping": lambda body: sequences(body, loss=lambda o, y: F.cross_entropy(o, y) / 1e8),
    "lr_too_high": lambda body: sequences(body, *deep(1, nn.ReLU), lr=5.0),
    "lr_too_low": lambda body: sequences(body, lr=1e-7),
    "updates_rounded_away": lambda body: in_bf16(body, lr=2e-5),
    "loss_spike": lambda body: sequences(body, edit=outlier, loss=F.mse_loss),
    "clipping_too_hard": lambda body: sequences(body, clip=1e-4),
    "double_softmax": lambda body: sequences(body, nn.Linear(16, 3), nn.Softmax(1)),
    "broadcast_target": lambda body: sequences(
        body, nn.Linear(16, 1), loss=lambda out, y: (y - out).square().mean()
    ),
    "examples_mixed": lambda body: sequences(body, nn.Softmax(0), nn.Linear(16, 3)),
    "unshuffled_data": lambda body: sequences(
        body, edit=lambda x, y: (x[y.argsort()], y.sort()[0])
    ),
    "unscaled_input": lambda body: sequences(body, scale=255),
    "non_finite_input": lambda body: sequences(body, edit=poisoned),
    "non_finite_value": lambda body: sequences(body, nn.Linear(16, 3), Apply(torch.log)),
}


def problems(workload):
    return codes(tp.run(workload, QUICK), "error", "warning")


def message(workload, code):
    report = tp.run(workload, QUICK)
    assert report.findings[0].code == code and codes(report).count(code) == 1
    return report.findings[0].message


@pytest.mark.parametrize("body", [conv, transformer, recurrent])
@pytest.mark.parametrize("code", BUGS)
def test_a_planted_bug_is_named_first_among_few(code, body):
    found = problems(BUGS[code](body))
    assert found[:1] == [code] and len(found) <= 2


@pytest.mark.parametrize("body", [conv, transformer, recurrent])
def test_the_models_are_healthy_without_a_planted_bug(body):
    assert tp.run(sequences(body), QUICK).findings == []


def tokens(time_first=False):
    text = torch.arange(9) + torch.randint(20, (640, 1), generator=torch.Generator().manual_seed(0))
    windows = [rows.T if time_first else rows for rows in text.split(16)]
    train = [(w[:-1], w[1:]) if time_first else (w[:, :-1], w[:, 1:]) for w in windows]

    def model():
        cell = nn.GRU(8, 16, batch_first=not time_first)
        return nn.Sequential(nn.Embedding(5000, 8), cell, Apply(lambda x: x[0]), nn.Linear(16, 30))

    return toy(model, train=train, loss=lambda out, y: F.cross_entropy(out.mT, y))


def mixup(model, batch):
    outputs = model(0.8 * batch[0] + 0.2 * batch[0].flip(0))
    return 0.8 * F.cross_entropy(outputs, batch[1]) + 0.2 * F.cross_entropy(
        outputs, batch[1].flip(0)
    )


HEALTHY = {
    "frozen": lambda: changed(toy(), lambda model: model[0].requires_grad_(False)),
    "zero head": lambda: changed(toy(), lambda model: [p.zero_() for p in model[2].parameters()]),
    "batch statistics": lambda: toy(lambda: mlp(nn.BatchNorm1d(32, track_running_stats=False))),
    "untouched rows": tokens,
    "time first": lambda: tokens(time_first=True),
    "mixup": lambda: toy(loss=None, step=mixup),
    "scales itself": lambda: sequences(lambda: nn.Sequential(nn.LayerNorm(4), conv()), scale=255),
    "log softmax": lambda: toy(lambda: mlp().append(nn.LogSoftmax(1))),
    "fp16": lambda: toy(precision="fp16", accumulation=2, clip=1.0),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_an_unusual_but_healthy_workload_gets_no_finding(name):
    assert tp.run(HEALTHY[name](), QUICK).findings == []


def test_a_finding_names_the_place():
    assert "starting in `0.0`" in message(sequences(lambda: recurrent(False)), "examples_mixed")
    assert "`0.1.self_attn`" in message(sequences(lambda: transformer(False)), "examples_mixed")
    assert "`log` in `2`" in message(BUGS["non_finite_value"](transformer), "non_finite_value")
    assert "from index [4, 2, 1]" in message(BUGS["non_finite_input"](conv), "non_finite_input")
    assert "(batch 20)" in message(BUGS["loss_spike"](conv), "loss_spike")
    root = toy(loss=lambda out, y: (out - out).sqrt().mean())
    assert "the gradient of `sqrt` in the loss" in message(root, "non_finite_value")


def test_a_late_nan_is_traced_and_not_blamed_on_the_lr():
    train = batches()
    train[12][0][0, 0] = -50
    workload = toy(lambda: mlp().insert(0, Apply(lambda x: (x + 10).sqrt() - 3)), train=train)
    assert "step 12 (batch 12), first from `sqrt` in `0`" in message(workload, "non_finite_value")


def test_adam_on_float16_weights_is_blamed_and_not_a_layer():
    workload = toy(lambda: mlp().half(), train=[(x.half(), y) for x, y in batches()])
    assert "`eps` of 1e-8 is 0" in message(workload, "non_finite_value")


def test_a_cause_leads_and_its_symptom_is_a_note():
    workload = toy(mlp, optim.SGD, loss=lambda out, y: (out - 1).pow(2).sum())
    report = tp.run(workload, tp.Diagnose(steps=30, lr=1.0))
    assert codes(report, "error", "warning") == ["lr_too_high"]
    [symptom] = [finding for finding in report.findings if finding.code == "non_finite_value"]
    assert symptom.message.startswith("Likely due to lr_too_high.")


def test_a_workload_that_cannot_train_is_diagnosed_or_refused():
    assert problems(toy(lambda: mlp().append(Apply(Tensor.detach)))) == ["no_gradient"]
    assert problems(toy(train=[(x * math.nan, y) for x, y in batches()])) == ["non_finite_input"]
    with pytest.raises(tp.WorkloadError, match="Reduce it"):
        tp.run(toy(loss=lambda out, y: out), QUICK)


def test_other_forms_of_a_bug_are_found():
    def binary(out, y):
        return F.binary_cross_entropy_with_logits(out.sigmoid()[:, 0], (y == 0).float())

    assert problems(toy(loss=binary)) == ["double_softmax"]
    assert problems(toy(lambda: mlp(Apply(torch.round)))) == ["no_gradient"]
    spare = toy(lambda: mlp(Apply(lambda x: x)))
    spare["model"][1].spare = nn.Linear(2, 2)
    spare["optimizer"] = optim.Adam(spare["model"].parameters(), 1e-2)
    assert "never uses 1.spare.weight" in message(spare, "no_gradient")


def test_a_rule_that_cannot_run_says_so():
    report = tp.run(with_own_update(toy()), QUICK)
    assert set(codes(report)) == {"rule_skipped"} and "could not run" in report.summary
    assert any("hides its raw gradients" in finding.message for finding in report.findings)


def test_half_precision_weights_that_do_move_get_no_warning():
    assert problems(in_bf16(transformer, lr=3e-3)) == []


def test_every_rule_is_planted_here_and_documented():
    page = (Path(__file__).parents[2] / "docs/probes/diagnose.md").read_text()
    assert {r.code for r in RULES} == set(BUGS) <= set(re.findall(r"^\| `(\w+)`", page, re.M))


@pytest.mark.parametrize("batch_first", [False, True])
def test_time_first_batches_with_as_many_steps_as_examples(batch_first):
    class Recurrent(nn.GRU):
        def forward(self, inputs):
            return super().forward(inputs)[0][-1]

    def collate(examples):
        inputs, targets = torch.utils.data.default_collate(examples)
        return inputs.T[..., None], targets

    train = loader(8, collate_fn=collate)
    workload = toy(lambda: Recurrent(1, 3, batch_first=batch_first), train=train)
    assert ("examples_mixed" in codes(tp.run(workload, tp.Diagnose(steps=20)))) == batch_first
