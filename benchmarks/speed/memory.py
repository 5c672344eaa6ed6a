"""A checkup's peak memory beside a bare training step's, each in a process of its own."""

import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import trainprobe as tp
from benchmarks.speed import Row
from trainprobe.engine.devices import choose_device
from trainprobe.measure.stepping import device_peak_memory
from trainprobe.trials.memory import HostPeak, host_in_use

WIDTH, LAYERS = 1024, 48


def workload() -> dict[str, Any]:
    """50 million weights under AdamW, with so few activations that only their copies count."""
    layers = [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)) for _ in range(LAYERS)]
    model = nn.Sequential(*layers)
    rows = torch.randn(1024, WIDTH)
    return {
        "model": model,
        "optimizer": torch.optim.AdamW(model.parameters(), 1e-5),
        "train": DataLoader(TensorDataset(rows, rows), 2, shuffle=True),
        "loss": nn.functional.mse_loss,
        "steps": 100,
    }


def _bare(device: torch.device) -> None:
    model, optimizer, train, loss, _ = workload().values()
    model.to(device)
    for _, (inputs, targets) in zip(range(3), train, strict=False):
        optimizer.zero_grad()
        loss(model(inputs.to(device)), targets.to(device)).backward()
        optimizer.step()


def _peak(what: str) -> int:
    """Peak bytes, above what the process held before it made the model."""
    device = choose_device("auto", nn.Identity())
    torch.optim.AdamW([torch.zeros(1)]).step()  # which imports much of torch
    before = host_in_use([os.getpid()])
    with HostPeak([os.getpid()]) as host:
        if what == "bare":
            _bare(device)
        else:
            probe = tp.Checkup(snapshot="disk", after_steps=int(what), ignore_bugs=True)
            tp.run(workload, probe)
    return device_peak_memory(device) or host.peak - before


def measure() -> Iterator[Row]:
    def peak(what: str) -> int:
        # Freed tensors then go back to the system at once, as they do on a GPU.
        environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
        return int(subprocess.check_output([sys.executable, "-m", __name__, what], env=environment))

    bare = peak("bare")
    for steps in (0, 3):
        ratio = peak(str(steps)) / bare
        what = f"a checkup's peak memory with `after_steps={steps}`, against a bare step's"
        yield what, f"{ratio:.2f}x ({bare / 2**20:,.0f} MiB)"


if __name__ == "__main__":
    print(_peak(sys.argv[1]))
