"""Tiny workloads, as objects and as source text."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset

SOURCE = """\
import os, sys, time
import torch

def workload(pause=0.0, width=16):
    x = torch.randn(2048, 8)
    y = (x[:, :3] - x[:, 3:6]).argmax(1)
    model = torch.nn.Sequential(
        torch.nn.Linear(8, width), torch.nn.ReLU(), torch.nn.Linear(width, 3)
    )
    calls = []

    def loss(outputs, targets):
        calls.append(1)
        time.sleep(pause)
        if len(calls) == 20:
            pass  # trouble
        return torch.nn.functional.cross_entropy(outputs, targets)

    train = list(zip(x.split(32), y.split(32)))
    optimizer = torch.optim.Adam(model.parameters())
    return dict(model=model, optimizer=optimizer, train=train, loss=loss)
"""


def source_with(trouble):
    """A workload file whose 20th loss runs this statement."""
    return SOURCE.replace("pass  # trouble", trouble)


def rows(count=2048):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(count, 8, generator=generator)
    return x, (x[:, :3] - x[:, 3:6]).argmax(1)


def batches(size=32, count=2048):
    return list(zip(*(column.split(size) for column in rows(count)), strict=True))


def loader(size=32, count=2048, **options):
    return DataLoader(TensorDataset(*rows(count)), size, **{"shuffle": True} | options)


def mlp(*middle):
    return nn.Sequential(nn.Linear(8, 32), *middle, nn.ReLU(), nn.Linear(32, 3))


def toy(make_model=mlp, make_optimizer=optim.Adam, **keys):
    torch.manual_seed(0)
    model = make_model()
    optimizer = make_optimizer(list(model.parameters()), lr=1e-2)
    return {
        "model": model,
        "optimizer": optimizer,
        "loss": F.cross_entropy,
        "train": batches(),
    } | keys


def with_own_update(workload, returned=lambda loss: loss):
    """The same training, as an `update` that takes the optimizer's step itself."""

    def update(model, batch):
        workload["optimizer"].zero_grad()
        (loss := F.cross_entropy(model(batch[0]), batch[1])).backward()
        workload["optimizer"].step()
        return returned(loss.detach())

    return workload | {"loss": None, "update": update}


class TimmStyleScheduler:
    """A scheduler like timm's: it has no torch base class, and takes the time as an argument."""

    def __init__(self, optimizer, length, t_in_epochs=True):
        self.optimizer, self.length, self.t_in_epochs = optimizer, length, t_in_epochs

    def step(self, epoch, metric=None):
        if self.t_in_epochs:
            self.optimizer.param_groups[0]["lr"] = 0.01 * max(0, 1 - epoch / self.length)

    def step_update(self, num_updates, metric=None):
        if not self.t_in_epochs:
            self.optimizer.param_groups[0]["lr"] = 0.01 * (1 - num_updates / self.length)


def codes(report, *severities):
    return [f.code for f in report.findings if not severities or f.severity in severities]


def timeless(report):
    """Return the report without its timings, as JSON so that NaN equals NaN."""
    return report.model_dump_json(exclude={"cost": {"seconds"}, "reused": True})
