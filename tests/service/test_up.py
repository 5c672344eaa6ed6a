"""Starting and stopping `trainprobe up`."""

import signal
import socket
import sqlite3
from contextlib import closing

import pytest

from tests.support import eventually
from tests.support.service import Laptop, clean_environment, is_alive, trainprobe
from tests.support.toys import SOURCE, source_with


@pytest.mark.full
def test_ctrl_c_leaves_no_process_and_hands_the_run_back(tmp_path):
    with Laptop(tmp_path / "home", "--no-example", max_attempts=1) as laptop:
        run_id = laptop.training()
        family = laptop.daemon.family()
        with laptop.http.stream("GET", f"/api/v1/runs/{run_id}/events"):
            assert laptop.daemon.stop(signal.SIGINT) == 0
        assert len(family) >= 4 and not any(map(is_alive, family))
        assert "Traceback" not in laptop.daemon.log.read_text()

        laptop.start()
        laptop.assert_completed(run_id, attempts=2)


def test_a_hung_job_is_ended_and_a_notice_starts_the_next_and_leaves_the_broker_empty(tmp_path):
    settings = {"look_seconds": 3600, "silence_seconds": 3}
    with Laptop(tmp_path / "a é?%20", "--no-example", **settings) as laptop:
        hung = laptop.client.wait(laptop.submit_source(source_with("time.sleep(1000)")), 60)
        assert "silent for 3 s and seems to hang (workload.py, line 16)" in hung.failure.cause
        # Only the first can have been found by the slot's look at start.
        assert laptop.client.wait(laptop.submit_source(SOURCE), 60).state == "succeeded"
        with closing(sqlite3.connect(laptop.home / "broker.db")) as broker:
            eventually(lambda: not broker.execute("SELECT * FROM kombu_message").fetchall())


def test_a_second_up_on_the_same_folder_is_refused(laptop):
    done = trainprobe("up", "--port", 0, env=laptop.env)
    assert done.returncode == 1 and f"already running on {laptop.home}" in done.stderr


def test_a_busy_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = trainprobe("up", "--port", port, env=clean_environment(home=tmp_path))
    assert done.returncode == 1 and f"Port {port} is in use" in done.stderr


def test_a_bad_setting_is_named(tmp_path):
    done = trainprobe("up", env=clean_environment(home=tmp_path, lease_seconds="soon"))
    assert done.returncode == 1 and "TRAINPROBE_LEASE_SECONDS" in done.stderr
