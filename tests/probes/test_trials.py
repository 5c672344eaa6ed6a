"""The one trial, evaluator, comparison and budget that every probe shares."""

import ast
import itertools
import math
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn, optim
from torch.utils.data import DataLoader, IterableDataset

import trainprobe as tp
from tests.support.toys import batches, codes, loader, mlp, rows, toy
from trainprobe.caching.store import Cache
from trainprobe.engine.data import stream
from trainprobe.engine.state import backup
from trainprobe.options import Probe
from trainprobe.session import open_context
from trainprobe.trials.comparison import beats
from trainprobe.trials.live import LiveRunner
from trainprobe.trials.recorded import RecordedRunner
from trainprobe.trials.trial import TrialResult, TrialSpec


@contextmanager
def runner_of(workload, cache=None, **budget):
    keys = {"seed": 0, "device": "cpu", "cache": cache, "emit": lambda _: None}
    with open_context(workload, Probe(kind="test"), {}, **keys) as context:
        yield LiveRunner(context, **budget)


def recording_step(seen):
    """Make a step that records the rows that it trains on, and those that it is scored on."""

    def step(model, batch):
        seen[torch.is_grad_enabled()].update(batch[0][:, 0].tolist())
        return F.cross_entropy(model(batch[0]), batch[1])

    return {"loss": None, "step": step}


def test_a_trial_is_the_plain_loop_with_the_settings_of_its_spec():
    spec = TrialSpec(examples=320, lr=0.05, schedule=(0.5,) * 10, clip=0.1, weight_decay=0.3)
    with runner_of(toy(make_optimizer=optim.AdamW)) as runner:
        result = runner.run(TrialSpec.model_validate_json(spec.model_dump_json()), "")
    model, expected = toy()["model"], []
    optimizer = optim.AdamW(model.parameters(), 0.025, weight_decay=0.3)
    for x, y in batches()[:10]:
        optimizer.zero_grad()
        (loss := F.cross_entropy(model(x), y)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        expected.append(loss.item())
    assert result.state == "complete"
    assert result.losses == pytest.approx(expected)
    assert result.cost == 320


def test_a_trial_leaves_no_setting_behind_for_the_next():
    plain = TrialSpec(examples=640)
    other = TrialSpec(examples=640, clip=0.01, weight_decay=5, batch_size=64, seed=3)
    with runner_of(toy(train=loader())) as runner:
        first, between, again = (runner.run(spec, "").losses for spec in (plain, other, plain))
    assert first == again
    assert len(between) == 10


@pytest.mark.parametrize("batch_size", [8, 32, 48])
@pytest.mark.parametrize("seed", [0, 1])
def test_without_val_no_batch_size_trains_on_the_rows_that_score_it(batch_size, seed):
    seen = {True: set(), False: set()}
    spec = TrialSpec(
        examples=2000, batch_size=batch_size, largest_batch=48, score_examples=64, seed=seed
    )
    with runner_of(toy(train=loader(count=320), **recording_step(seen))) as runner:
        runner.run(spec, "")
    assert len(seen[False]) == 64
    assert not seen[False] & seen[True]
    assert len(seen[True]) >= 320 - 96


@given(st.integers(2, 12), st.data())
@settings(max_examples=60, derandomize=True, deadline=None)
def test_a_stream_cycles_through_all_but_its_reserved_batches(length, data):
    first = data.draw(st.integers(0, length - 1))
    stop = data.draw(st.integers(first + 1, min(length, first + length - 1)))
    source = data.draw(st.sampled_from([list, iter]))(range(length))
    batches = stream.BatchStream(source, 0)
    batches.reserved = range(first, stop)
    rest = [*range(first), *range(stop, length)]
    assert list(itertools.islice(batches, 3 * len(rest))) == 3 * rest


def test_the_checkups_comparison_is_scored_on_val():
    seen, comparing = {True: set(), False: set()}, {True: set(), False: set()}
    val = [(x + 100, y) for x, y in batches(count=64)]

    def listen(event):
        if event.stage == "compare" and event.type == "chart":
            seen.update(comparing)

    workload = toy(val=val, steps=400, **recording_step(seen))
    tp.run(workload, tp.Checkup(lr=1e-4, verify=True), on_event=listen)
    assert min(comparing[False]) > 50


def test_score_is_charged_for_all_that_it_reads():
    workload = toy(val=loader(64, count=256), score=lambda model, val: 1.0)
    with runner_of(workload, examples=1000) as runner:
        spec = TrialSpec(examples=320, score_examples=64)
        assert runner.cost(spec) == pytest.approx(320 + 256 / 3)
        assert runner.run(spec, "").cost == pytest.approx(320 + 256 / 3)
        assert not runner.budget.affords(600)


class Streamed(IterableDataset):
    def __iter__(self):
        return zip(*rows(512), strict=True)


VALS = {
    "a stream": lambda: DataLoader(Streamed(), 32),
    "an iterator": lambda: iter(batches(32, 512)),
    "an endless one": lambda: itertools.cycle(batches(32, 512)),
    "shuffled": lambda: loader(32, 512, generator=torch.Generator()),
}


@pytest.mark.parametrize("form", VALS)
def test_score_reads_the_same_of_any_val_and_is_charged_for_it(form):
    seen = []

    def score(model, val):
        seen.append(torch.cat([x for x, _ in itertools.islice(val, 16)]))
        return 1.0

    spec = TrialSpec(examples=320, score_examples=64)
    with runner_of(toy(val=VALS[form](), score=score), examples=10_000) as runner:
        costs = [runner.cost(spec), runner.run(spec, "").cost, runner.run(spec, "").cost]
        assert runner.budget.spent == pytest.approx(640 + sum(map(len, seen)) / 3)
    assert costs == pytest.approx([320 + 512 / 3] * 3)
    assert all(torch.equal(each, seen[0]) for each in seen)


def test_a_stream_too_long_for_the_budget_is_scored_by_its_first_losses():
    workload = toy(val=VALS["an endless one"](), score=lambda model, val: sum(1 for _ in val))
    with runner_of(workload, examples=10_000) as runner:
        assert runner.evaluator(64).basis == "validation loss"


def test_the_budget_is_in_examples_whatever_the_workload_counts():
    with runner_of(toy(count=lambda batch: 7 * len(batch[0]))) as runner:
        assert runner.run(TrialSpec(examples=320), "").cost == 320


def test_a_trial_that_time_cut_short_is_not_cached(tmp_path):
    states = []
    for seconds in (1e-9, math.inf):
        with runner_of(toy(), Cache(tmp_path), seconds=seconds) as runner:
            states.append(runner.run(TrialSpec(examples=320), "").state)
    assert states == ["stopped", "complete"]


@pytest.mark.parametrize("change", [{"steps": 20_000}, {"schedule": "constant"}])
def test_the_cache_sees_the_runs_schedule_and_length(change, tmp_path):
    probe = tp.NoiseScale(trace_steps=30, max_batches=16)
    tp.run(toy(steps=200), probe, cache=tmp_path)
    assert not tp.run(toy(steps=200) | change, probe, cache=tmp_path).reused


@pytest.mark.parametrize("error", [OSError, RuntimeError])
def test_a_transient_error_does_not_switch_evaluation_to_training_mode(error):
    calls = itertools.count()

    def step(model, batch):
        if batch[0].min() > 50 and next(calls) in (2, 3):
            raise error("the disk hiccupped")
        return F.cross_entropy(model(batch[0]), batch[1])

    workload = toy(loss=None, step=step, val=[(x + 100, y) for x, y in batches(count=32)])
    with pytest.raises(error, match="hiccupped"):
        tp.run(workload, tp.LrRange(loss="val", steps=12))


def test_a_loss_that_exists_only_in_training_mode_is_used_and_reported():
    def step(model, batch):
        return F.cross_entropy(model(batch[0]), batch[1]) if model.training else None

    report = tp.run(toy(loss=None, step=step, val=batches()), tp.LrRange(loss="val", steps=12))
    assert "evaluated_in_training_mode" in codes(report)


def test_equal_trials_seldom_beat_each_other_and_a_real_gain_is_seen():
    draws = np.random.default_rng(0)

    def pair(gain):
        difficulty = draws.normal(size=16)
        scores = (difficulty - g + draws.normal(0, 0.1, 16) for g in (gain, 0))
        return [TrialResult(state="complete", losses=[], scores=list(s)) for s in scores]

    assert np.mean([beats(*pair(0)) for _ in range(500)]) < 0.02
    assert np.mean([beats(*pair(0.2)) for _ in range(500)]) > 0.95


@pytest.mark.parametrize(
    "payload", [np.zeros(2**14, np.uint8), bytes(2**14), {"text": ["x" * 2**14]}, set(range(2**13))]
)
def test_the_tape_counts_every_kind_of_payload_against_its_limit(payload, monkeypatch):
    monkeypatch.setattr(stream, "TAPE_BYTES", 2**16)
    batches = stream.BatchStream(((n, payload) for n in itertools.count()), 0)
    list(batches.peek(50))
    replayed = [n for n, _ in batches.peek(50) if n < 50]
    assert 1 <= len(replayed) <= 4


def test_a_checkup_keeps_one_saved_state_in_memory_and_no_gradients(monkeypatch):
    workload, held, peaks = toy(lambda: mlp(nn.Linear(32, 32)), steps=200), {}, []
    weights = list(workload["model"].parameters())
    save, close = backup.TensorBackup.__init__, backup.TensorBackup.close

    def saving(self, tensors, place):
        save(self, tensors, place)
        held[self] = self._file is None and any(tensor is weights[0] for tensor in tensors)
        peaks.append(sum(held.values()))

    def on_event(event):
        if event.type == "summary":
            assert all(weight.grad is None for weight in weights)

    monkeypatch.setattr(backup, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(backup.TensorBackup, "__init__", saving)
    monkeypatch.setattr(backup.TensorBackup, "close", lambda self: (held.pop(self), close(self)))
    tp.run(workload, tp.Checkup(after_steps=3), on_event=on_event)
    assert max(peaks) == 1


def test_only_the_engine_changes_the_trainer_and_no_probe_looks_at_update():
    library = Path(tp.__file__).parent
    for path in [p for f in ("probes", "trials", "measure") for p in (library / f).rglob("*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute):
                text = ast.unparse(node)
                assert not text.endswith(("workload.update", "stream.seek")), path
                assert not (isinstance(node.ctx, ast.Store) and "trainer." in text), path


def test_a_recorded_table_gives_what_was_trained_at_the_same_cost():
    specs = [TrialSpec(examples=320, lr=lr, score_examples=96) for lr in (0.01, 0.1)]
    with runner_of(toy(val=batches())) as live:
        table = {spec.model_dump_json(): live.run(spec, "") for spec in specs}
        spent = live.budget.spent
    replay = RecordedRunner(lambda spec: table[spec.model_dump_json()], examples=1000)
    assert [replay.run(spec, "") for spec in specs] == list(table.values())
    assert replay.budget.spent == spent
    assert not replay.budget.affords(replay.cost(specs[0]))
