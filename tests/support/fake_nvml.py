"""Stands in for `pynvml` where there is no GPU. It reads the GPUs from `gpus.json` beside it."""

import json
from pathlib import Path
from types import SimpleNamespace


class NVMLError(Exception):
    pass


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
