"""What only a real CUDA device can show."""

import pytest
import torch
from torch import nn

import trainprobe as tp
from tests.support.toys import mlp, toy
from trainprobe.caching.digest import digest

pytestmark = pytest.mark.gpu
RISING = tp.LrRange(start_lr=1e-3, end_lr=1e-1, steps=20)


def curve(workload, **options):
    return tp.run(workload, RISING, **options).series["range"]["loss"]


def test_a_model_trains_on_the_gpu_and_comes_back_with_its_optimizer():
    workload = toy()
    model, optimizer, loss, [(x, y), *_] = workload.values()
    loss(model(x), y).backward()
    optimizer.step()
    before = digest([model, optimizer.state_dict()])
    assert tp.run(workload, RISING).device.startswith("cuda")
    assert curve(workload) == pytest.approx(curve(workload, device="cpu"), rel=1e-2)
    assert digest([model, optimizer.state_dict()]) == before
    assert not any(
        p.is_cuda or p.grad.is_cuda or optimizer.state[p]["exp_avg"].is_cuda
        for p in model.parameters()
    )


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_follows_full_precision(precision):
    assert curve(toy(precision=precision)) == pytest.approx(curve(toy()), abs=0.05)


def test_the_gpus_generator_is_seeded_and_put_back():
    workload = toy(lambda: mlp(nn.Dropout()))
    before = torch.cuda.get_rng_state()
    assert curve(workload) == curve(workload) != curve(workload, seed=1)
    assert torch.equal(torch.cuda.get_rng_state(), before)
