"""What `exec` adds to a training step.

The same script runs bare and under each set of flags, all at once. They take turns in random order,
a few steps each, so a busy machine slows all alike. The time is the processor's, in all threads.
"""

import contextlib
import os
import random
import subprocess
import sys
from collections.abc import Iterator

from benchmarks.speed import Row
from benchmarks.speed.monitor import Timing, compared

_TURNS, _WARMUP_TURNS, _STEPS = 100, 3, 10
_SCRIPT = f"""
import sys, time, torch
from benchmarks.speed.monitor import Transformer, token_loss
torch.manual_seed(0)
model = Transformer(64, 2, 32)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
other_threads = lambda: time.process_time() - time.thread_time()
others = other_threads()
for _ in sys.stdin:
    began, inside = time.thread_time(), 0
    for _ in range({_STEPS}):
        text = torch.randint(128, (16, 33))
        optimizer.zero_grad()
        token_loss(model(text[:, :-1]), text[:, 1:]).backward()
        inside -= time.thread_time()
        optimizer.step()
        inside += time.thread_time()
    beside, others = other_threads() - others, other_threads()
    print(time.thread_time() - began + beside, inside + beside, flush=True)
"""
_SCHEDULE = f"--lr 1e-4 --decay linear --run-steps {(_TURNS + _WARMUP_TURNS) * _STEPS}"


def measure() -> Iterator[Row]:
    script, tool = [sys.executable, "-c", _SCRIPT], [sys.executable, "-m", "trainprobe_cli", "exec"]
    flags = {"--lr, --decay": _SCHEDULE, "and --guard": f"{_SCHEDULE} --guard"}
    commands = {"bare": script, "bare again": script}
    commands |= {name: [*tool, *words.split(), "--", *script] for name, words in flags.items()}
    times: dict[str, list[Timing]] = {name: [] for name in commands}
    order, variables = random.Random(0), os.environ | {"OMP_NUM_THREADS": "1"}
    with contextlib.ExitStack() as stack:
        processes = {
            name: stack.enter_context(
                subprocess.Popen(
                    words, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE
                )
            )
            for name, words in commands.items()
        }
        for _ in range(_WARMUP_TURNS + _TURNS):
            for name in order.sample(list(commands), len(commands)):
                process = processes[name]
                assert process.stdin and process.stdout
                os.write(process.stdin.fileno(), b"\n")
                read = process.stdout.readline().split()
                times[name].append(Timing(*(float(each) / _STEPS for each in read)))
    yield from compared({name: steps[_WARMUP_TURNS:] for name, steps in times.items()}, "cpu")
