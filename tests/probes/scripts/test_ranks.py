"""Commands with several ranks. Each is compared with one process at the same global batch."""

import os
import textwrap

import psutil
import pytest

import trainprobe as tp
from tests.support.scripts import DATA, FLAGS, SET_UP, advise, codes, script
from trainprobe.commands.ranks import HANG_SECONDS_VARIABLE

pytestmark = pytest.mark.full

FORKED = """
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel as DDP

def main(rank, model):
    dist.init_process_group("gloo", f"file://{{os.getcwd()}}/store", rank=rank, world_size=2)
    rows = TensorDataset(x[:256], y[:256])
    sampler = torch.utils.data.DistributedSampler(rows, shuffle=False)
    train = DataLoader(rows, args.batch_size, sampler=sampler)
    val = DataLoader(TensorDataset(x[256:], y[256:]), 32)
{wrap}
    for epoch in range(args.epochs):
        for i, (inputs, targets) in enumerate(train):
{step}
        dist.barrier()

torch.multiprocessing.start_processes(main, (model,), 2, start_method="fork")
"""
ADAM = "optimizer = torch.optim.AdamW(model.parameters(), args.lr)"
WRAPS = {
    "ddp": f"model = DDP(model); {ADAM}",
    "fsdp2": f"fully_shard(model[0]); fully_shard(model); {ADAM}",
    "zero": "model = DDP(model)\n"
    "optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, lr=args.lr)",
}
STEP = """
F.cross_entropy(model(inputs), targets).backward()
nn.utils.clip_grad_norm_(model.parameters(), 0.3)
optimizer.step()
optimizer.zero_grad()
"""
ACCUMULATING = """
model.require_backward_grad_sync = bool(i % 2)
(F.cross_entropy(model(inputs), targets) / 2).backward()
if i % 2:
    nn.utils.clip_grad_norm_(model.parameters(), 0.3)
    optimizer.step()
    optimizer.zero_grad()
"""
BY_HAND = STEP.replace(
    "backward()", "backward(); [dist.all_reduce(p.grad.div_(2)) for p in model.parameters()]"
)


def two_ranks(wrap=WRAPS["ddp"], step=STEP, args="--batch-size 16"):
    main = FORKED.format(wrap=textwrap.indent(wrap, " " * 4), step=textwrap.indent(step, " " * 12))
    return script(DATA, FLAGS, main, args=args)


def one_process():
    loop = f"{ADAM}\nfor _ in range(args.epochs):\n    for inputs, targets in train:"
    return script(
        SET_UP, loop + textwrap.indent(STEP, " " * 8), args="--batch-size 32", name="one.py"
    )


@pytest.mark.parametrize(
    "ranks",
    [
        *({"wrap": wrap} for wrap in WRAPS.values()),
        {"step": ACCUMULATING, "args": "--batch-size 8"},
        {"wrap": ADAM, "step": BY_HAND},
    ],
    ids=[*WRAPS, "no-sync", "by-hand"],
)
def test_two_ranks_train_as_one_process_does_on_their_whole_batch(ranks):
    probe = tp.LrRange(start_lr=0.01, end_lr=0.3, steps=12, repeats=2, loss="val")
    two, one = (tp.run(target, probe) for target in (two_ranks(**ranks), one_process()))
    seen = two.workload
    assert (seen["steps"], seen["batch_size"] * seen["accumulation"], seen["ranks"]) == (32, 32, 2)
    for series in ("range", "repeats"):
        assert two.series[series]["loss"] == pytest.approx(one.series[series]["loss"], rel=1e-4)


@pytest.mark.parametrize("wrap", WRAPS.values(), ids=WRAPS)
def test_a_checkup_of_two_ranks_goes_through_every_stage(wrap):
    report = tp.run(two_ranks(wrap, args="--lr 1e-4 --epochs 25"), tp.Checkup(budget=0.5))
    assert not {"stage_failed", "rule_skipped", "script_own_update"} & set(codes(report))
    assert (report.values["batch_size"], report.values["per_gpu_batch_size"]) == (32, 16)
    assert report.values["lr"] > 1e-3


@pytest.mark.parametrize(
    ("probe", "value"),
    [(tp.NoiseScale(after_steps=0), "gradient_variance"), (tp.Curvature(batches=2), "sharpness")],
    ids=["noise-scale", "curvature"],
)
def test_a_measure_is_of_the_global_batch(probe, value):
    expected = tp.run(one_process(), probe).values[value]
    assert tp.run(two_ranks(), probe).values[value] == pytest.approx(expected, rel=1e-2)
    if value != "sharpness":
        sharded = tp.run(two_ranks(WRAPS["fsdp2"]), probe)
        assert sharded.values[value] == pytest.approx(expected, rel=1e-2)
    else:
        with pytest.raises(tp.WorkloadError, match="they are sharded"):
            tp.run(two_ranks(WRAPS["fsdp2"]), probe)


def test_a_warm_up_and_its_trials_come_from_the_cache():
    probe = tp.LrRange(after_steps=5, steps=6)
    first, again = (tp.run(two_ranks(), probe, cache=True) for _ in "ab")
    assert again.series["range"] == first.series["range"]
    assert (len(first.reused), len(again.reused)) == (0, 2)


def test_the_batch_flag_gets_one_ranks_share():
    recipe, _ = advise(two_ranks(), lr=0.01, batch_size=64, per_gpu_batch_size=32, steps=16)
    assert recipe.command == "python train.py --batch-size 32"


def test_ranks_that_all_train_on_one_batch_are_named():
    report = tp.run(two_ranks(WRAPS["ddp"] + "\ntrain = DataLoader(rows, 16)"), tp.LrRange(steps=3))
    assert report.workload["batch_size"] == 16
    assert "script_same_batches" in codes(report)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("os.kill(os.getpid(), 9)", "SIGKILL"),
        ("__import__('time').sleep(1000)", r"Rank 1 has hung for .*train.py, line \d+"),
        ("raise torch.OutOfMemoryError('CUDA out of memory')", "Rank 1 raised OutOfMemoryError"),
    ],
    ids=["dies", "hangs", "memory"],
)
def test_when_one_rank_fails_all_end_and_the_cause_is_named(fault, words, monkeypatch):
    step = f"if rank and optimizer.param_groups[0]['lr'] > 0.5: {fault}{STEP}"
    ranks, others = [], psutil.Process().children(recursive=True)
    sessions = {os.getsid(0), *(os.getsid(each.pid) for each in others)}

    def on_started(event):
        if event.type == "started":
            found = psutil.Process().children(recursive=True)
            ranks.extend(p for p in found if os.getsid(p.pid) not in sessions)
            monkeypatch.setenv(HANG_SECONDS_VARIABLE, "2")

    with pytest.raises(tp.WorkloadError, match=words):
        tp.run(
            two_ranks(step=step), tp.LrRange(start_lr=0.1, end_lr=1, steps=8), on_event=on_started
        )
    assert len(ranks) >= 3
    assert not [p for p in ranks if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
