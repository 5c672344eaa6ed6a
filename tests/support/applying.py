"""Training under the flags of `exec`, in forks of a process that has already loaded torch."""

import atexit
import contextlib
import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.support.warm_python import FORKS
from trainprobe.hook import startup
from trainprobe.redaction import Mask
from trainprobe_common.protocol import AttemptOutcome
from trainprobe_common.schemas import Overrides
from trainprobe_worker.launched.blocks import TrackBlocks
from trainprobe_worker.launched.inbox import Inbox

_RUN = "0123456789"


@dataclass
class Trained:
    #: For each rank, the value of the code's variable `result`.
    results: list
    events: list
    failure: str | None

    @property
    def result(self):
        assert self.failure is None, self.failure
        return self.results[0]

    @property
    def findings(self):
        return [event.code for event in self.events if event.type == "finding"]

    def points(self, name):
        found = {}
        for event in (each for each in self.events if each.type == "metrics"):
            names = [
                n for n, count in zip(event.names, event.counts, strict=True) for _ in range(count)
            ]
            rows = zip(names, event.steps, event.values, strict=True)
            found |= {step: value for each, step, value in rows if each == name}
        return found


def trained(code, *, ranks=1, **flags):
    events, overrides = [], Overrides(**flags)
    with tempfile.TemporaryDirectory() as folder:
        inbox = Inbox(Path(folder, "s"), TrackBlocks(_RUN, is_retry=False), Mask([]), events.append)
        inbox.flag_status.needs_step = bool(overrides.changes)
        job = {"TRAINPROBE_JOB": json.dumps({"run_id": _RUN, "socket": f"{folder}/s"})}
        variables = job | overrides.variables({})
        with contextlib.closing(inbox):
            processes = [
                FORKS.Process(target=_train, args=(code, variables, folder, rank, ranks))
                for rank in range(ranks)
            ]
            for process in processes:
                process.start()
            for process in processes:
                process.join(600)
                process.kill()
        failure = inbox.flag_status.final_outcome(AttemptOutcome(state="succeeded")).failure
        assert failure or not any(process.exitcode for process in processes)
        results = [json.loads(file.read_text()) for file in sorted(Path(folder).glob("*.json"))]
    return Trained(results, events, failure and failure.cause)


def _train(code, variables, folder, rank, ranks):
    import torch

    os.environ.update(variables)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    atexit._clear()
    startup.start()
    if ranks > 1:
        place = f"file://{folder}/ranks"
        torch.distributed.init_process_group("gloo", place, rank=rank, world_size=ranks)
    names = {"torch": torch, "nn": torch.nn, "rank": rank, "result": None}
    exec(code, names)
    atexit._run_exitfuncs()
    Path(folder, f"{rank}.json").write_text(json.dumps(names["result"]))
