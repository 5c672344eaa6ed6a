"""Small training scripts, in the styles in which people write them."""

import itertools
import textwrap
from contextlib import contextmanager
from pathlib import Path

import torch
import torch.nn.functional as F

import trainprobe as tp
from trainprobe.commands.session import open_script
from trainprobe.engine.trainer import Trainer
from trainprobe.loop.real_run import RealRun
from trainprobe.remote import on_ranks
from trainprobe.reporting.events import Recipe, RecipeSetting

DATA = """
import argparse, math, os, sys
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

print("set-up")
x = torch.randn(320, 8, generator=torch.Generator().manual_seed(0))
y = x[:, :3].argmax(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))
"""
FLAGS = """
parser = argparse.ArgumentParser()
parser.add_argument("--weight-decay", type=float, default=0.01)
parser.add_argument("-l", "--lr", type=float, default=0.01)
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--batch-size", type=int, default=16)
args = parser.parse_args()
"""
SET_UP = (
    DATA
    + FLAGS
    + """
train = DataLoader(TensorDataset(x[:256], y[:256]), args.batch_size)
val = DataLoader(TensorDataset(x[256:], y[256:]), 32)
optimizer = torch.optim.SGD(model.parameters(), args.lr, weight_decay=args.weight_decay)

def learn(inputs, targets):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(inputs), targets)
    loss.backward()
    optimizer.step()
    return loss.item()

@torch.no_grad()
def evaluate():
    model.eval()
    loss = sum(F.cross_entropy(model(a), b).item() for a, b in val)
    model.train()
    return loss
"""
)
EPOCHS = """
for epoch in range(args.epochs):
    for batch in train:
        learn(*batch)
    evaluate()
"""


def script(*parts, args="", name="train.py", **options):
    """Write a script to the current folder. If it has only one part, `SET_UP` goes before it."""
    parts = (SET_UP, *parts) if len(parts) == 1 else parts
    Path(name).write_text("".join(map(textwrap.dedent, parts)))
    return tp.Script(name, args, **options)


@contextmanager
def opened(target):
    with open_script(target, {}, seed=0, device="auto") as found:
        yield found


def real_run(target):
    with opened(target) as found:
        return found.run


def codes(holder):
    """Return the finding codes of a report, an open script or a `RealRun`."""
    return [
        each.code for each in (holder.notes if isinstance(holder, RealRun) else holder.findings)
    ]


def on(opened, function, *args):
    """Call `function(workload, *args)` in the script's process."""
    return on_ranks(function)(opened.workload, *args)


def curve(target, **options):
    """Run a range test, and return its losses."""
    probe = tp.LrRange(**{"start_lr": 0.01, "end_lr": 1.0, "steps": 24} | options)
    return tp.run(target, probe).series["range"]["loss"]


def actual_and_expected_losses(workload, count):
    """Return the first batches' losses from the script's loop, and from plain cross-entropy."""
    batches, model = list(itertools.islice(workload.train, count)), workload.model
    actual = [workload.step(model, batch).item() for batch in batches]
    return actual, [F.cross_entropy(model(inputs), targets).item() for inputs, targets in batches]


def losses_twice(workload, count):
    batches = list(itertools.islice(workload.train, count))
    return [[workload.step(workload.model, batch).item() for batch in batches] for _ in "ab"]


def weights_after(workload, lrs):
    """Return the weights before and after one step at each of these learning rates."""
    trainer = Trainer(workload, torch.device("cpu"), 0, "memory")
    before = [weight.tolist() for weight in workload.model.parameters()]
    for lr in lrs:
        trainer.step(lr)
    return before, [weight.tolist() for weight in workload.model.parameters()]


def advise(target, weight_decay=None, **values):
    settings = [
        RecipeSetting(name=n, value=v, reason="Why.", confidence="low") for n, v in values.items()
    ]
    with opened(target) as found:
        adviser = found.adviser(weight_decay=weight_decay)
    recipe, findings = adviser.advise(Recipe(settings=settings, code=""))
    return recipe, [finding.code for finding in findings]
