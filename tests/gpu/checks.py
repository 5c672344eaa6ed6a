"""Checks that must pass on a CUDA device. They run without pytest, in `make test-gpu`.

The test suite runs them too: on a pretend device, and on a real one where there is one.
"""

import functools
import math
import threading

import torch
import torch.nn.functional as F
from torch import nn, optim

import trainprobe as tp
from tests.support.toys import batches, loader, mlp, toy, with_own_update
from trainprobe.caching.digest import digest
from trainprobe.hook import cuda_graphs

RISING = tp.LrRange(start_lr=1e-3, end_lr=1e-1, steps=20)
WEIGHTED = nn.CrossEntropyLoss(weight=torch.ones(3))


def curve(workload, probe=RISING, **options):
    return tp.run(workload, probe, **options).series["range"]["loss"]


def a_model_trains_there_and_comes_back_with_its_optimizer():
    workload = toy()
    model, optimizer, loss, [(x, y), *_] = workload.values()
    loss(model(x), y).backward()
    optimizer.step()
    before = digest([model, optimizer.state_dict()])
    assert tp.run(workload, RISING).device.startswith("cuda")
    torch.testing.assert_close(curve(workload), curve(workload, device="cpu"), rtol=1e-2, atol=0)
    assert digest([model, optimizer.state_dict()]) == before
    for weight in model.parameters():
        assert not any(t.is_cuda for t in (weight, weight.grad, optimizer.state[weight]["exp_avg"]))


def bf16_follows_full_precision():
    torch.testing.assert_close(curve(toy(precision="bf16")), curve(toy()), rtol=0, atol=0.05)


def modules_in_globals_partials_and_hooks_are_moved_too():
    def distil(model, batch, teacher):
        return WEIGHTED(model(batch[0]) - teacher(batch[0]), batch[1])

    workload = toy(loss=None, step=functools.partial(distil, teacher=nn.Linear(8, 3)))
    weight = workload["model"][0].weight
    average = weight.detach().clone()
    workload["optimizer"].register_step_post_hook(lambda *_: average.lerp_(weight.detach(), 0.1))
    pair = nn.ModuleList([workload["model"], mlp()])
    workload["optimizer"].register_step_post_hook(lambda *_: pair[0][0].bias + pair[1][0].bias)
    assert len(curve(workload)) == RISING.steps
    assert not WEIGHTED.weight.is_cuda
    assert torch.equal(average, weight)


def score_gets_its_batches_wherever_it_expects_them():
    def on_device(model, val):
        return sum(int((model(x).argmax(1) != y).sum()) for x, y in val) / len(val.dataset)

    def on_host(model, val):
        wrong = sum((model(x.cuda()).argmax(1).cpu().numpy() != y.numpy()).sum() for x, y in val)
        return wrong / len(val.dataset)

    val = loader(count=64, shuffle=False)
    first, second = (
        tp.run(toy(val=val, score=score, steps=100), tp.LrSearch(budget=2)).values["lr"]
        for score in (on_device, on_host)
    )
    assert first
    assert first == second


def no_forward_pass_starts_from_nan_weights():
    finite = []

    def step(model, batch):
        finite.append(not any(bool(p.isnan().any()) for p in model.parameters()))
        return model(batch[0]).exp().square().mean() - model(batch[0]).mean()

    probe = tp.LrRange(end_lr=1e4, steps=40, early_stop=False)
    assert math.isnan(curve(toy(mlp, optim.SGD, loss=None, step=step), probe)[-1])
    assert all(finite)


def binary_cross_entropy_of_a_nan_leaves_the_device_usable():
    def loss(outputs, targets):  # NaN once an output has grown, while the weights are finite
        spoiled = outputs[:, 0] + 0 * (20 * outputs[:, 0]).exp()
        return F.binary_cross_entropy(spoiled.sigmoid(), (targets == 0).float())

    assert math.isnan(curve(toy(loss=loss), tp.LrRange(start_lr=0.01, early_stop=False))[-1])
    assert len(curve(toy())) == RISING.steps


def a_loss_in_a_reused_buffer_is_read_in_time():
    buffer = torch.zeros((), device="cuda")
    assert len(set(curve(with_own_update(toy(), buffer.copy_)))) == RISING.steps


def fp16_follows_full_precision():
    torch.testing.assert_close(curve(toy(precision="fp16")), curve(toy()), rtol=0, atol=0.05)


def the_devices_generator_is_seeded_and_restored():
    workload = toy(lambda: mlp(nn.Dropout()))
    before = torch.cuda.get_rng_state()
    assert curve(workload) == curve(workload) != curve(workload, seed=1)
    assert torch.equal(torch.cuda.get_rng_state(), before)


def running_out_of_memory_is_survived():
    def step(model, batch):
        room = torch.cuda.get_device_properties(0).total_memory
        ballast = torch.empty(len(batch[0]), room // 200, dtype=torch.uint8, device="cuda")
        return F.cross_entropy(model(batch[0]), batch[1]) + ballast.numel() * 0

    values = tp.run(toy(loss=None, step=step, train=loader()), tp.BatchFit()).values
    assert values["limit"] == "memory"
    assert values["max_batch_size"] < 200
    assert len(curve(toy(train=batches()))) == RISING.steps


def a_thread_that_reads_tensors_lets_a_graph_be_captured():
    value, graph, done = torch.ones(1, device="cuda"), torch.cuda.CUDAGraph(), threading.Event()

    def read():
        while not done.wait(0.001):
            with cuda_graphs.between_captures() as may_read:
                if may_read:
                    value.item()

    cuda_graphs.watch()
    threading.Thread(target=read).start()
    try:
        with torch.cuda.graph(graph):
            doubled = value * 2
            done.wait(0.1)
    finally:
        done.set()
    graph.replay()
    assert doubled.item() == 2


#: These need only CUDA's rules on placement.
PLACEMENT = [
    a_model_trains_there_and_comes_back_with_its_optimizer,
    bf16_follows_full_precision,
    modules_in_globals_partials_and_hooks_are_moved_too,
    score_gets_its_batches_wherever_it_expects_them,
    no_forward_pass_starts_from_nan_weights,
    binary_cross_entropy_of_a_nan_leaves_the_device_usable,
    a_loss_in_a_reused_buffer_is_read_in_time,
]
HARDWARE = [
    fp16_follows_full_precision,
    the_devices_generator_is_seeded_and_restored,
    running_out_of_memory_is_survived,
    a_thread_that_reads_tensors_lets_a_graph_be_captured,
]
