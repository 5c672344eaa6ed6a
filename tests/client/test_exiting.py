"""However a process ends, its run keeps its last points and records the cause."""

import signal

import pytest

from tests.support import eventually
from tests.support.api import sqlite_only
from tests.support.service import TOKEN, clean_environment, cli
from tests.support.tracking import script, series
from trainprobe.home import data_folder
from trainprobe_client import track

pytestmark = sqlite_only
LOG = "print(run.id)\nfor _ in range(50): run.log({'loss': 1})\n"
TERMINATE = "os.kill(os.getpid(), signal.SIGTERM)\n"
HANDLER = "signal.signal(signal.SIGTERM, lambda *_: {})\n"
TRACK = "run = track(exit_seconds=60)\n"
SAVE = HANDLER.format("(print('saved'), sys.exit(0))")


@pytest.mark.parametrize(
    ("error", "state"),
    [
        (ValueError("no"), "failed"),
        (KeyboardInterrupt(), "cancelled"),
        (SystemExit(0), "succeeded"),
        (type("Terminated", (SystemExit,), {})(), "cancelled"),
    ],
)
def test_the_state_follows_the_exception(server, error, state):
    with pytest.raises(type(error)), track(exit_seconds=60) as run:
        raise error
    stored = server.client.get(run.id)
    assert stored.state == state
    assert state != "failed" or "raise error" in stored.failure.traceback


@pytest.mark.parametrize(
    ("ending", "state", "cause"),
    [("sys.exit(3)", "failed", "sys.exit(3)"), ("raise SystemExit(1)", "lost", "Python hides")],
)
def test_an_error_exit_without_a_with_block_is_not_a_success(server, ending, state, cause):
    run = server.client.get(script(server, f"print(run.id); {ending}").communicate()[0].strip())
    assert (run.state, cause in run.failure.cause) == (state, True)


def test_finish_in_a_finally_block_sees_the_exception(server):
    run = track(exit_seconds=60)
    with pytest.raises(MemoryError):
        try:
            raise MemoryError
        finally:
            run.finish()
    assert server.state(run.id) == "failed"


@pytest.mark.parametrize(
    ("before", "status", "printed"),
    [(TRACK, -signal.SIGTERM, []), (SAVE + TRACK, 0, ["saved"]), (TRACK + SAVE, 0, ["saved"])],
    ids=["no handler", "an earlier handler", "a later handler"],
)
def test_sigterm_keeps_the_points_and_has_its_usual_effect(server, before, status, printed):
    process = script(server, f"{before}{LOG}{TERMINATE}time.sleep(100)")
    run_id, *rest = process.communicate()[0].split()
    run = server.client.get(run_id)
    assert (process.returncode, rest) == (status, printed)
    assert run.state == "cancelled"
    assert "SIGTERM" in run.failure.cause
    assert series(server, run_id)["step"] == list(range(50))


def test_sigterm_ends_a_process_that_is_stuck_in_native_code(server):
    stuck = "import hashlib\nprint('stuck')\nhashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)"
    with script(server, LOG + stuck) as process:
        run_id, _ = process.stdout.readline().strip(), process.stdout.readline()
        process.terminate()
    assert "SIGTERM" in server.client.get(run_id).failure.cause
    assert series(server, run_id)["step"] == list(range(50))


def test_a_kill_after_sigterm_leaves_the_signal_as_the_cause(api):
    body = f"{HANDLER.format('print(1)')}{TRACK}{LOG}{TERMINATE}time.sleep(100)"
    with script(api, body) as process:
        run_id, _ = process.stdout.readline().strip(), process.stdout.readline()
        process.kill()
    cli("sync", env=clean_environment(url=api.url, token=TOKEN, home=data_folder()))
    assert api.state(run_id) == "lost"
    assert "SIGTERM" in api.client.get(run_id).failure.cause


def test_a_pool_that_terminates_its_workers_does_not_end_the_run(server):
    pool = "import multiprocessing as m\nwith m.get_context('fork').Pool(1) as p: p.map(abs, [1])"
    run_id = script(server, LOG + pool).communicate()[0].strip()
    assert server.state(run_id) == "succeeded"


def test_a_frozen_process_is_lost_until_it_sends_data_again(make_api):
    api = make_api(lease_seconds=2)
    process = script(api, "print(run.id)\nwhile True: run.log({'loss': 1}); time.sleep(0.05)")
    try:
        run_id = process.stdout.readline().strip()
        eventually(lambda: api.client.list().total)
        for sent, state in (
            (signal.SIGSTOP, "lost"),
            (signal.SIGCONT, "running"),
            (signal.SIGINT, "cancelled"),
        ):
            process.send_signal(sent)
            eventually(lambda state=state: api.state(run_id) == state)
    finally:
        process.kill()
        process.communicate()


def test_another_rank_reports_nothing_but_its_crash(server, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    with track(exit_seconds=60) as leader:
        monkeypatch.setenv("RANK", "1")
        with track() as healthy:
            healthy.log({"loss": 1})
        with pytest.raises(MemoryError), track(exit_seconds=60):
            raise MemoryError("no room")
    [run] = server.client.list().runs
    assert (run.id, run.state, run.values) == (leader.id, "failed", {})
    assert run.failure.cause.startswith("Rank 1: MemoryError: no room")
    assert "raise MemoryError" in run.failure.traceback


def test_a_slurm_task_is_a_run_unless_it_is_a_rank(server, monkeypatch, caplog):
    monkeypatch.setenv("SLURM_PROCID", "3")
    with track(exit_seconds=60) as alone:
        pass
    monkeypatch.setenv("MASTER_ADDR", "localhost")
    with track():
        pass
    assert [run.id for run in server.client.list().runs] == [alone.id]
    assert "Slurm task 3 is part of a distributed job" in caplog.text
