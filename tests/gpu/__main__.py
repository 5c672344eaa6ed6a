"""`make test-gpu`: the GPU's checks, every probe on both examples, and the GPU's benchmarks."""

import sys
import time
import traceback
from functools import partial

import torch

import trainprobe as tp
from benchmarks.speed import library, memory, monitor
from tests.gpu import checks
from tests.support.toys import codes
from trainprobe.options import PROBES


def probe_an_example(kind, example):
    options = {"max_seconds": 20} if "max_seconds" in PROBES[kind].model_fields else {}
    report = tp.run(example, PROBES[kind](**options))
    assert report.device.startswith("cuda"), report.device
    assert not codes(report, "error"), report.findings
    assert "stage_failed" not in codes(report), report.findings
    print(report.summary)


def work():
    for check in checks.PLACEMENT + checks.HARDWARE:
        yield check.__name__.replace("_", " "), check
    for example in ("fashion", "gpt"):
        for kind in PROBES:
            yield f"{kind} on {example}", partial(probe_an_example, kind, example)
    yield "the engine's overhead", lambda: print(library.range_test())
    yield "a monitor's overhead", lambda: print(*monitor.measure(), sep="\n")
    yield "a checkup's memory", lambda: print(*memory.measure(), sep="\n")


def main():
    if not torch.cuda.is_available():
        sys.exit(f"This needs a CUDA device, and torch {torch.__version__} finds none.")
    failed, began = [], time.perf_counter()
    for name, task in work():
        print(f"\n[{time.perf_counter() - began:3.0f} s] {name}", flush=True)
        try:
            task()
        except Exception:
            traceback.print_exc()
            failed.append(name)
        torch.cuda.empty_cache()
    print(f"\n{time.perf_counter() - began:.0f} s on {torch.cuda.get_device_name()}.")
    sys.exit(f"Failed: {'; '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
