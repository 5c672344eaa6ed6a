"""The rate model rests on the corpus, so its recorder is held to an ordinary training loop."""

import itertools
import zipfile
from dataclasses import replace

import pytest
import torch

from benchmarks.lr.record import ARCHIVE
from benchmarks.workloads.corpus import entries
from benchmarks.workloads.stacked import Stack, batch_rows

TEACHER = next(entry for entry in entries() if entry.family.name == "teacher_student")
SHARES = [0.5, 1, 1, 0.8, 0.6, 0.4, 0.2, 0.1]


def plain_losses(entry, seed, peak):
    workload = entry.build(seed)
    model, optimizers, rows = workload["model"], workload["optimizer"], workload["train"].dataset
    order = itertools.islice(batch_rows(len(rows), entry.batch_size, seed), len(SHARES))
    for share, batch in zip(SHARES, order, strict=True):
        inputs, targets = (column[batch] for column in rows.columns)
        model.zero_grad()
        (loss := workload["loss"](model(inputs), targets)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), entry.clip)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = share * peak * optimizer.defaults["lr"] / entry.lr
            optimizer.step()
        yield loss.item()


@pytest.mark.parametrize("optimizer", ["AdamW", "momentum", "Adagrad", "Adadelta", "RAdam", "Muon"])
def test_a_stack_trains_as_its_runs_would_alone(optimizer):
    entry = replace(TEACHER, optimizer=optimizer, weight_decay=0.1, clip=0.5)
    peaks, seeds = [0.01, 0.05], [0, 1]
    stack = Stack([entry.build(seed) for seed in seeds], peaks)
    stacked = torch.stack([stack.step(share) for share in SHARES], 1)
    alone = [list(plain_losses(entry, seed, peak)) for peak in peaks for seed in seeds]
    # Torch's Muon orthogonalises in bfloat16.
    torch.testing.assert_close(
        stacked, torch.tensor(alone), rtol=1e-2 if optimizer == "Muon" else 1e-4, atol=0
    )


def test_the_archive_has_one_recording_of_each_workload():
    wanted = [f"{entry.name}.{kind}" for entry in entries() for kind in ("json", "npz")]
    with zipfile.ZipFile(ARCHIVE) as archive:
        assert sorted(archive.namelist()) == sorted(wanted)
