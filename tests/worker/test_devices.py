"""How a worker finds its GPUs at start, with a fake NVML and the real torch."""

from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from tests.support import fake_nvml
from trainprobe import OptionError
from trainprobe_client import gpus
from trainprobe_worker import cuda_check, devices, pool
from trainprobe_worker.launched.gpu_use import GpuSampler
from trainprobe_worker.settings import WorkerSettings

NO_KERNEL = "no kernel image is available for execution on the device"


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
    return [plan.device for plan in pool.plan_slots(WorkerSettings(**settings))]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that cannot use a GPU")
def test_a_gpu_that_torch_cannot_use_gets_no_slot(nvml, caplog):
    [slot] = slots()
    assert (slot.kind, slot.description) == ("cpu", "CPU (the GPU is unusable)")
    assert f"gpu0 (Fake GPU) cannot be used: torch {torch.__version__} reports" in caplog.text
    assert "`nvidia-smi` shows (cu126 for 12" in caplog.text


def test_a_gpu_that_was_asked_for_must_work(nvml, tmp_path):
    python = fake_nvml.python_with_cuda(tmp_path, error="The NVIDIA driver is too old")
    with pytest.raises(OptionError, match=r"gpu0 .* cannot be used: The NVIDIA driver is too old"):
        slots(gpus="0", python=python)


@pytest.mark.parametrize(
    ("capability", "error", "message"),
    [
        ((7, 0), NO_KERNEL, r"compute capability, 7.0. .*whl/cu126`.*TORCH_BUILD=cu126"),
        ((12, 0), NO_KERNEL, "TORCH_BUILD=cu130"),
        ((8, 0), "uncorrectable ECC error encountered", r"ECC error encountered\). Check"),
        ((8, 0), "out of memory", None),
        ((8, 0), "CUDA-capable device(s) is/are busy or unavailable", None),
    ],
)
def test_a_gpu_must_run_a_kernel_unless_it_is_in_use(
    monkeypatch, capsys, capability, error, message
):
    gpu = SimpleNamespace(name="A", total_memory=16e9, major=capability[0], minor=capability[1])
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: gpu)
    monkeypatch.setattr(torch, "ones", Mock(side_effect=RuntimeError(f"CUDA error: {error}\nMore")))
    with pytest.raises(SystemExit, match=message) if message else nullcontext():
        cuda_check.main()
    assert ('"memory_gb": 16.0' in capsys.readouterr().out) == (not message)


def test_a_mismatched_library_is_named(nvml, caplog):
    nvml("nvmlInit", 18, "RM has detected an NVML/RM version mismatch")
    assert [slot.description for slot in slots()] == ["CPU (the GPU is unusable)"]
    assert "version mismatch" in caplog.text
    with pytest.raises(OptionError, match="version mismatch"):
        slots(gpus="0")


def test_a_machine_with_no_driver_gets_no_warning(nvml, caplog, monkeypatch, tmp_path):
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
    assert devices.unavailable_reason(slot, WorkerSettings()) is None


@pytest.mark.parametrize("by_flag", [True, False])
def test_each_named_mig_instance_is_a_slot(nvml, tmp_path, monkeypatch, by_flag):
    if not by_flag:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-a,MIG-b")
    python = fake_nvml.python_with_cuda(tmp_path)
    found = slots(gpus="MIG-a,MIG-b" if by_flag else "all", python=python)
    assert [(slot.slot, slot.uuid) for slot in found] == [("mig0", "MIG-a"), ("mig1", "MIG-b")]
    assert devices.unavailable_reason(found[0], WorkerSettings()) is None


def test_a_launched_job_records_the_use_of_only_its_gpus(nvml, monkeypatch):
    both = [{"uuid": f"GPU-{n}", "gb": 3 + n, "percent": 70 + n} for n in range(2)]
    monkeypatch.setattr(fake_nvml, "_gpus", lambda: both)
    use = GpuSampler(["GPU-1"], seconds_before=600)
    *_, rows = use.take()
    assert (rows.text["gpu"], rows.numbers["percent"], rows.numbers["gb"]) == (["gpu1"], [71], [4])
    assert rows.numbers["minutes"][0] >= 10
