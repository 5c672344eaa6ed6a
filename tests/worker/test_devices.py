"""A worker's GPUs at its start, with a fake NVML and the real torch of this machine."""

import pytest
import torch

from tests.support import fake_nvml
from trainprobe import OptionError
from trainprobe_client import gpus
from trainprobe_worker import devices, pool
from trainprobe_worker.launched.gpu_use import GpuUse
from trainprobe_worker.settings import WorkerSettings


@pytest.fixture
def nvml(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpus, "pynvml", fake_nvml)
    monkeypatch.setattr(fake_nvml, "_gpus", lambda: [{"uuid": "GPU-0abc", "gb": 0, "percent": 0}])

    def fail(function, code, words):
        def failing(*_):
            raise fake_nvml.NVMLError(code, words)

        monkeypatch.setattr(fake_nvml, function, failing)

    return fail


def slots(**settings):
    return [plan.device for plan in pool.plan(WorkerSettings(**settings))]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that cannot use a GPU")
def test_a_gpu_that_torch_cannot_use_gets_no_slot(nvml, caplog):
    [slot] = slots()
    assert (slot.kind, slot.description) == ("cpu", "CPU (the GPU is unusable)")
    assert f"gpu0 (Fake GPU) cannot be used: torch {torch.__version__} says" in caplog.text


def test_a_gpu_that_was_asked_for_must_work(nvml, tmp_path):
    python = fake_nvml.python_with_cuda(tmp_path, error="The NVIDIA driver is too old")
    with pytest.raises(OptionError, match=r"driver is too old.*nvidia-smi"):
        slots(gpus="0", python=python)


def test_a_mismatched_library_is_named(nvml, caplog):
    nvml("nvmlInit", 18, "RM has detected an NVML/RM version mismatch")
    assert [slot.description for slot in slots()] == ["CPU (the GPU is unusable)"]
    assert "version mismatch" in caplog.text
    with pytest.raises(OptionError, match="version mismatch"):
        slots(gpus="0")


def test_a_machine_with_no_driver_draws_no_warning(nvml, caplog, monkeypatch, tmp_path):
    monkeypatch.setattr(gpus, "_DRIVER", tmp_path / "absent")
    nvml("nvmlInit", fake_nvml.NVML_ERROR_LIBRARY_NOT_FOUND, "NVML Shared Library Not Found")
    assert "unusable" not in slots()[0].description
    assert not caplog.text


def test_a_gpu_whose_memory_nvml_cannot_read_is_used_all_the_same(nvml, caplog, tmp_path):
    nvml("nvmlDeviceGetMemoryInfo", 3, "Not Supported")
    settings = {"python": fake_nvml.python_with_cuda(tmp_path)}
    [slot] = slots(**settings)
    assert (slot.kind, slot.memory_gb) == ("cuda", 24)
    assert "Not Supported" in caplog.text
    assert devices.outside_use(slot, WorkerSettings()) is None


@pytest.mark.parametrize("by_flag", [True, False])
def test_each_named_mig_instance_is_a_slot(nvml, tmp_path, monkeypatch, by_flag):
    if not by_flag:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-a,MIG-b")
    python = fake_nvml.python_with_cuda(tmp_path)
    found = slots(gpus="MIG-a,MIG-b" if by_flag else "all", python=python)
    assert [(slot.slot, slot.uuid) for slot in found] == [("mig0", "MIG-a"), ("mig1", "MIG-b")]
    assert devices.outside_use(found[0], WorkerSettings()) is None


def test_a_launched_job_records_the_use_of_its_own_gpus_alone(nvml, monkeypatch):
    both = [{"uuid": f"GPU-{n}", "gb": 3 + n, "percent": 70 + n} for n in range(2)]
    monkeypatch.setattr(fake_nvml, "_gpus", lambda: both)
    use = GpuUse(["GPU-1"], seconds_before=600)
    *_, rows = use.take()
    assert (rows.text["gpu"], rows.numbers["percent"], rows.numbers["gb"]) == (["gpu1"], [71], [4])
    assert rows.numbers["minutes"][0] >= 10
