"""Run a script under the hook, and collect what it would have sent to its run."""

import contextlib
import json
import os
import subprocess
import sys
from collections import defaultdict

from trainprobe.hook.startup import SITE_FOLDER
from trainprobe.redaction import Mask
from trainprobe_common.schemas import Config, Histogram, Metrics
from trainprobe_common.stored_files import FileChanges
from trainprobe_worker.launched.blocks import TrackBlocks
from trainprobe_worker.launched.inbox import Inbox

RUN = "0123456789"


class Captured:
    def __init__(
        self, folder, source, *arguments, python=(), stdin=subprocess.DEVNULL, **variables
    ):
        (folder / "train.py").write_text(source)
        self.events, socket, outbox = [], folder / "s", folder / "outbox"
        inbox = Inbox(socket, TrackBlocks(RUN, is_retry=False), Mask([]), self.events.append)
        job = {"run_id": RUN, "link": "", "attempt": 1, "socket": socket, "outbox": outbox}
        hook = {"PYTHONPATH": SITE_FOLDER, "TRAINPROBE_JOB": json.dumps(job, default=str)}
        with contextlib.closing(inbox):
            self.process = subprocess.run(
                [sys.executable, *python, "train.py", *arguments],
                cwd=folder,
                env=os.environ | hook | variables,
                stdin=stdin,
                stderr=subprocess.PIPE,
                text=True,
            )
        assert self.process.returncode == 0, self.process.stderr
        #: `series` has (step, value) pairs by name, and `files` has (step, content) pairs by path.
        self.series, self.files = defaultdict(list), defaultdict(list)
        for event in self.of(Metrics):
            names = (
                n for n, times in zip(event.names, event.counts, strict=True) for _ in range(times)
            )
            for name, *point in zip(names, event.steps, event.values, strict=True):
                self.series[name].append(tuple(point))
        for entry in sorted(outbox.glob("[0-9]*")):
            changes = FileChanges.model_validate_json((entry / "about.json").read_text())
            for number, file in enumerate(changes.add):
                content = (entry / "content" / str(number)).read_bytes()
                self.files[file.path].append((file.step, content))
        self.params = {k: v for event in self.of(Config) for k, v in event.params.items()}
        self.histograms = self.of(Histogram)

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]
