"""CUDA's rules, on a pretend device; and on a real one, where there is one."""

import gc
import math
import weakref
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import trainprobe as tp
from tests.gpu import checks
from tests.support.pretend_cuda import pretend_cuda
from tests.support.toys import SOURCE, batches, loader, mlp, toy
from trainprobe.engine.divergence import avoiding_device_asserts


@pytest.mark.parametrize("check", checks.PLACEMENT)
def test_on_a_pretend_device(check):
    with pretend_cuda():
        check()


@pytest.mark.gpu
@pytest.mark.parametrize("check", checks.PLACEMENT + checks.HARDWARE)
def test_on_a_real_device(check):
    check()


def test_the_kernel_of_binary_cross_entropy_never_sees_a_nan(monkeypatch):
    kernel, seen = torch._C._nn.binary_cross_entropy, []

    def watched(probabilities, *rest):
        seen.append(bool(probabilities.isnan().any()))
        return kernel(probabilities, *rest)

    monkeypatch.setattr(torch._C._nn, "binary_cross_entropy", watched)
    with pretend_cuda():
        checks.binary_cross_entropy_of_a_nan_leaves_the_device_usable()
    assert set(seen) == {False}
    assert torch._C._nn.binary_cross_entropy is watched


def test_the_guarded_binary_cross_entropy_compiles_as_one_graph():
    loss = torch.compile(lambda p: nn.BCELoss()(p, torch.ones(2)), fullgraph=True, backend="eager")
    with avoiding_device_asserts():
        assert loss(torch.tensor([0.25, 1])) == pytest.approx(math.log(2))
        assert loss(torch.tensor([0.25, math.nan])).isnan()


def test_evaluation_leaves_the_buffers_on_the_device():
    def copies(steps):
        workload = toy(lambda: mlp(nn.BatchNorm1d(32)), val=batches()[:1])
        with pretend_cuda() as gpu:
            tp.run(workload, tp.LrRange(loss="val", steps=steps, end_lr=1e-2))
        return sum(count for line, count in gpu.syncs.items() if "backup" in line)

    assert copies(4) == copies(8) > 0


def test_cuda_is_not_started_before_the_users_file_and_factory_have_run(tmp_path, monkeypatch):
    started = mock.Mock(return_value=False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    for name in ("is_available", "_lazy_init", "get_rng_state_all"):
        monkeypatch.setattr(torch.cuda, name, started)
    asked = "    torch.cuda.is_available.assert_not_called()\n    x = "
    (tmp_path / "train.py").write_text(SOURCE.replace("    x = ", asked))
    assert tp.run(tmp_path / "train.py", tp.LrRange(steps=2)).device == "cpu"


@pytest.mark.parametrize("data", [loader, batches])
def test_batch_fit_measures_one_model_only(data):
    alive, counts = weakref.WeakSet(), set()

    def loss(outputs, targets):
        counts.add(len(alive))
        return F.cross_entropy(outputs, targets)

    def factory(batch_size=32):
        workload = toy(train=data(batch_size), loss=loss)
        workload["model"].cycle = [workload]
        alive.add(workload["model"])
        return workload

    gc.disable()
    try:
        assert tp.run(factory, tp.BatchFit(cap=64)).values["max_batch_size"] == 64
    finally:
        gc.enable()
    assert counts == {1}


@pytest.mark.parametrize(
    "words",
    [
        "cuDNN error: CUDNN_STATUS_NOT_SUPPORTED.",
        "Unable to find a valid cuDNN algorithm to run convolution",
        "FIND was unable to find an engine to execute this computation",
    ],
)
def test_cudnns_messages_count_as_out_of_memory(words):
    def loss(outputs, targets):
        if len(targets) > 100:
            raise RuntimeError(words)
        return F.cross_entropy(outputs, targets)

    assert tp.run(toy(loss=loss, train=loader()), tp.BatchFit()).values["limit"] == "memory"
