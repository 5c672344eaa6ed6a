"""Processes log, die, resume and sync in any order. The run ends with every point and its state."""

import contextlib
import itertools
import os
import random
from collections import Counter

import pytest

from tests.support.tracking import series
from trainprobe_common.errors import Unreachable
from trainprobe_common.schemas import new_run_id
from trainprobe_server.store.runs import compaction

ACTIONS = {"start": 3, "log": 8, "send": 3, "lose a response": 1, "die": 2, "end": 2, "sync": 1}


class History:
    """Plays random actions for one run on several machines, and records what should result."""

    def __init__(self, nodes, seed):
        self.run_id, self.states, self.points = new_run_id(), {}, []
        self._nodes, self._random, self._alive = nodes, random.Random(seed), {}
        self._values = itertools.count(1.0)

    def play(self, length):
        for action in self._random.choices(list(ACTIONS), list(ACTIONS.values()), k=length):
            if action == "start" or not self._alive:
                self._start()
            else:
                self._act(action, *self._random.choice(list(self._alive.items())))
        for process in self._alive:
            process.die()
        for node in self._random.sample(self._nodes, len(self._nodes)):
            assert all(not (each.error or each.losses) for each in node.sync().values())

    def state(self):
        return self.states[max(self.states, key=lambda process: process.active_at)]

    def drawn(self):
        """Return the points to draw: all but those that a later process went back and replaced."""
        # Step 0 alone is not a resume.
        resumed = {process for process, step, _ in self.points if step}
        return [
            (step, value)
            for process, step, value in self.points
            if not any(
                (at <= step if other in resumed else at == step)
                and other is not process
                and other.began_at >= process.active_at
                for other, at, _ in self.points
            )
        ]

    def _start(self):
        node = self._random.choice(self._nodes)
        process = node.start(self.run_id, resumed=bool(self.states))
        process.step = self._random.randrange(12)  # the step of its checkpoint
        self._alive[process], self.states[process] = node, "lost"

    def _act(self, action, process, node):
        match action:
            case "log":
                steps = range(process.step, process.step + self._random.randint(1, 4))
                process.step, value = steps.stop, next(self._values)
                process.log(steps, value)
                self.points += [(process, step, value) for step in steps]
            case "send" | "lose a response":
                node.line.loses_response = action != "send"
                with contextlib.suppress(Unreachable):
                    process.send()
                node.line.loses_response = False
            case "sync":
                node.sync()
            case "end" | "die":
                if action == "end":
                    self.states[process] = self._random.choice(["succeeded", "failed", "cancelled"])
                    process.end(self.states[process])
                    if self._random.random() < 0.6:
                        process.send()
                process.die()
                del self._alive[process]


def pairs(table):
    return list(zip(table["step"], table["value"], strict=True))


@pytest.mark.full
def test_the_run_ends_with_every_point_and_the_true_state(make_api, make_node, monkeypatch):
    api = make_api(lease_seconds=3600, heartbeat_seconds=600, sweep_seconds=600)
    nodes = [make_node(api) for _ in range(3)]
    for seed in range(int(os.environ.get("SEEDS", 16))):
        monkeypatch.setattr(compaction, "_MAX_PENDING_CELLS", 10_000 if seed % 2 else 1)
        history = History(nodes, seed)
        history.play(30)
        run = api.client.get(history.run_id)
        logged = Counter((step, value) for _, step, value in history.points)
        exported = api.http.get(f"/runs/{run.id}/export").json()["reports"]
        tables = [table for report in exported for table in report["series"].values()]
        drawn = pairs(series(api, run.id))

        assert run.state == history.state(), seed
        assert Counter(itertools.chain(*map(pairs, tables))) == logged, seed
        assert sorted(drawn) == sorted(history.drawn()), seed
        assert [step for step, _ in drawn] == sorted(step for step, _ in drawn), seed
        assert run.values["loss"] == history.points[-1][2], seed
        [listed] = api.client.list(q=run.id, columns=["min.loss"]).runs
        assert listed.cells["min.loss"] == min(value for _, value in drawn), seed
        assert run.findings == [], seed
        if run.state != "lost":  # a lost run's stream would wait for more
            streamed = [e.numbers for e in api.client.stream(run.id) if e.type == "rows"]
            assert Counter(itertools.chain(*map(pairs, streamed))) == logged, seed
