"""Stands in for `pynvml` where there is no GPU. It reads the GPUs from `gpus.json` beside it."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

NVML_ERROR_DRIVER_NOT_LOADED, NVML_ERROR_LIBRARY_NOT_FOUND = 9, 12


class NVMLError(Exception):
    def __init__(self, value, words):
        super().__init__(words)
        self.value = value


def _gpus():
    return json.loads(Path(__file__).with_name("gpus.json").read_text())


def nvmlInit():
    pass


def nvmlShutdown():
    pass


def nvmlDeviceGetCount():
    return len(_gpus())


def nvmlDeviceGetHandleByIndex(index):
    return _gpus()[index]


def nvmlDeviceGetUUID(gpu):
    return gpu["uuid"]


def nvmlDeviceGetName(gpu):
    return "Fake GPU"


def nvmlDeviceGetMemoryInfo(gpu):
    return SimpleNamespace(total=24e9, used=gpu["gb"] * 1e9)


def nvmlDeviceGetUtilizationRates(gpu):
    return SimpleNamespace(gpu=gpu["percent"])


def install(folder, *gpus):
    """Put this module and its GPUs, as (GB used, percent), where PYTHONPATH can name them."""
    folder.mkdir(exist_ok=True)
    (folder / "pynvml.py").write_text(Path(__file__).read_text())
    described = [
        {"uuid": f"GPU-{n}abc", "gb": gb, "percent": use} for n, (gb, use) in enumerate(gpus)
    ]
    (folder / "draft").write_text(json.dumps(described))
    (folder / "draft").replace(folder / "gpus.json")
    return {"PYTHONPATH": str(folder)}


def python_with_cuda(folder, error=None):
    """An interpreter whose torch passes the worker's check of a GPU, or fails it with `error`."""
    answer = json.dumps({"description": "Fake GPU", "memory_gb": 24})
    check = f"echo '{error}' >&2; exit 1" if error else f"echo '{answer}'; exit"
    python = folder / "python-with-cuda"
    python.write_text(
        f'#!/bin/sh\ncase "$*" in *cuda_check*) {check};; esac\nexec {sys.executable} "$@"\n'
    )
    python.chmod(0o755)
    return str(python)
