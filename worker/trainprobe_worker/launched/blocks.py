"""Assigns each `track()` block of a job to a run: the first to the job's, the rest to children."""

import hashlib
import json
import threading
from collections import Counter
from collections.abc import Iterable

from trainprobe_client.sending.launched import Opening, Place


class TrackBlocks:
    """A child's id is a hash of its name and config, so that the next attempt resumes it."""

    def __init__(self, job_id: str, *, is_retry: bool, children: Iterable[str] = ()) -> None:
        self.job_id, self._is_retry, self._children = job_id, is_retry, set(children)
        self._seen, self._open = Counter[str](), set[str]()
        self._restarts, self._is_job_run_taken, self._has_points = 0, False, False
        self._lock = threading.Lock()

    def open(self, opening: Opening) -> Place:
        with self._lock:
            if opening.restarts > self._restarts:  # the script runs again from its top
                self._seen, self._open, self._is_job_run_taken = Counter(), set(), False
            self._restarts = opening.restarts
            run_id = self._run_for(opening)
            if run_id != self.job_id:
                is_resumed = run_id in self._children
                self._children.add(run_id)
                return Place(run_id=run_id, resumed=is_resumed)
            takes_over = self._has_points and not self._open
            self._is_retry, self._has_points = self._is_retry or takes_over, True
            self._open.add(opening.start.id)
            return Place(run_id=run_id, resumed=self._is_retry, takes_over=takes_over)

    def close(self, opening: Opening) -> None:
        self._open.discard(opening.start.id)

    def _run_for(self, opening: Opening) -> str:
        start = opening.start
        if start.resumed and start.run_id in (self.job_id, *self._children):
            return start.run_id
        identity = json.dumps([self.job_id, start.name, start.params], sort_keys=True)
        self._seen[identity] += 1
        child = hashlib.sha256(f"{identity} {self._seen[identity]}".encode()).hexdigest()[:10]
        is_first, self._is_job_run_taken = not self._is_job_run_taken, True
        return self.job_id if is_first and child not in self._children else child
