"""Following a real training run from its own process."""

import argparse
import dataclasses
import json
import logging
import os
import sys
import time
import uuid
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, Self

from trainprobe.failure import explain
from trainprobe.reporting.events import AnyEvent
from trainprobe_client.exiting import ExitWatch
from trainprobe_client.provenance import looks_secret, provenance
from trainprobe_client.relay import Relay
from trainprobe_client.spool import Header, Spool
from trainprobe_client.transport import Transport
from trainprobe_common import limits
from trainprobe_common.credentials import find_credentials
from trainprobe_common.errors import ClientError
from trainprobe_common.protocol import Outcome, SegmentStart
from trainprobe_common.schemas import checked, new_run_id

log = logging.getLogger(__name__)
_PLAIN = (float, int)


class TrackedRun:
    """What `track` gives. On a rank other than 0 it does nothing."""

    def __init__(
        self,
        run_id: str,
        link: str,
        relay: Relay | None,
        exit_seconds: float,
        *,
        resumed: bool = False,
    ) -> None:
        #: Pass it as `resume=` to carry the run on from another process.
        self.id = run_id
        #: The run's page in the dashboard.
        self.link = link
        self._relay, self._exit_seconds, self._pid = relay, exit_seconds, os.getpid()
        self._monitors: list[Any] = []
        self._step: int | None = None if resumed else 0
        self._finished = False
        self._exit_watch = ExitWatch(self.finish)

    def log(self, metrics: Mapping[Any, Any], step: int | None = None) -> None:
        """Record numbers or one-element tensors, by default at the step after the last.

        It waits for neither the network, the disk nor the device.
        """
        if self._relay is None:
            if self._finished:
                raise ClientError(
                    f"Run {self.id} has finished. Go on with track(resume={self.id!r})."
                )
            return
        if os.getpid() != self._pid:
            self._relay = None
            log.warning(
                "trainprobe drops what a forked process logs. Log from the one that called track."
            )
            return
        if step is None:
            if self._step is None:
                log.warning("trainprobe counts a resumed run's steps from 0 again. Pass `step=`.")
            step = self._step or 0
        self._step = step + 1
        values = {
            # A copy on the device: the caller may change the tensor before it is read.
            name: value
            if type(value) in _PLAIN or not hasattr(value, "detach")
            else value.detach().clone()
            for name, value in metrics.items()
        }
        self._relay.points.append((step, time.time(), values))

    def watch(self, model: Any, optimizer: Any, **options: Any) -> None:
        """Add each layer's statistics and live findings. `options` are those of `Monitor`."""
        if relay := self._relay:
            from trainprobe.stats import Monitor

            stage = f"monitor {len(self._monitors) + 1}" if self._monitors else "monitor"

            def forward(event: AnyEvent) -> None:
                relay.events.append(event.model_copy(update={"stage": stage}))

            options.setdefault("step", self._step or 0)
            self._monitors.append(Monitor(model, optimizer, on_event=forward, **options))

    def finish(self, error: BaseException | None = None) -> None:
        """End the run: as failed for an `error`, and as cancelled for Ctrl-C. `with` calls it."""
        relay, self._relay, self._finished = self._relay, None, True
        self._exit_watch.close()
        if relay is None or os.getpid() != self._pid:  # a forked child must not end it
            return
        for monitor in self._monitors:
            monitor.close()
        relay.finish(_outcome(error), self._exit_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self.finish(error)


def track(
    name: str | None = None,
    *,
    project: str | None = None,
    config: Any = None,
    recipe: str | None = None,
    tags: Sequence[str] = (),
    group: str | None = None,
    resume: str | None = None,
    url: str | None = None,
    token: str | None = None,
    exit_seconds: float = 5,
) -> TrackedRun:
    """Start reporting a run. It returns at once, whether or not the server can be reached.

    `config` is a mapping, a dataclass or argparse's namespace. `recipe` is the id of the checkup
    that the settings came from, and `resume` the id of a tracked run to carry on. At the end,
    sending may take `exit_seconds`; what is left stays on disk for `trainprobe sync`.
    """
    if _rank() != 0:
        return TrackedRun(resume or "", "", None, exit_seconds)
    credentials = find_credentials(url, token)
    labels = {"name": name, "project": project, "group": group, "tags": tags, "recipe": recipe}
    identity = {"run_id": resume or new_run_id(), "id": uuid.uuid4().hex}
    start = checked(
        SegmentStart,
        labels | identity | {"params": _as_json(config or {}), "environment": provenance()},
    )
    transport = Transport(credentials, timeout=10, retries=0)
    relay = Relay(transport, Spool.create(Header(url=credentials.url, start=start)))
    return TrackedRun(
        start.run_id,
        f"{credentials.url}/runs/{start.run_id}",
        relay,
        exit_seconds,
        resumed=bool(resume),
    )


def _rank() -> int:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    given = (os.environ.get(name, "") for name in ("RANK", "LOCAL_RANK", "SLURM_PROCID"))
    return next((int(rank) for rank in given if rank.isdigit()), 0)


def _outcome(error: BaseException | None) -> Outcome:
    if error is None or (type(error) is SystemExit and not error.code):
        return Outcome(state="succeeded")
    # Lightning turns SIGTERM into a subclass of SystemExit with no code.
    if isinstance(error, KeyboardInterrupt) or (isinstance(error, SystemExit) and not error.code):
        return Outcome(state="cancelled")
    failure = explain(error)
    if isinstance(error, SystemExit):
        failure.cause = f"The process exited with sys.exit({error.code!r:.200})."
    failure.traceback = failure.traceback[-limits.TRACEBACK_CHARACTERS :]
    return Outcome(state="failed", failure=failure)


def _as_json(value: Any) -> Any:
    """What JSON cannot hold is kept as text."""
    if isinstance(value, argparse.Namespace | SimpleNamespace):
        value = vars(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {
            str(key): "[masked]"
            if isinstance(item, str) and looks_secret(str(key))
            else _as_json(item)
            for key, item in value.items()
        }
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_as_json(item) for item in value]
    if getattr(value, "shape", None) == ():
        value = value.item()
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        return str(value)
