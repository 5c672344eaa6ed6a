import signal
import socket
import sqlite3
from contextlib import closing

from tests.support import eventually
from tests.support.service import Laptop, clean_environment, is_alive, trainprobe
from tests.support.toys import SOURCE


def test_ctrl_c_leaves_no_process_and_hands_the_run_back(tmp_path):
    with Laptop(tmp_path / "home", "--no-example", max_attempts=1) as laptop:
        run_id = laptop.submit_source(SOURCE, {"pause": 0.05}, early_stop=False, steps=60)
        eventually(lambda: laptop.points(run_id))
        family = laptop.daemon.family()
        with laptop.http.stream("GET", f"/api/v1/runs/{run_id}/events"):
            assert laptop.daemon.stop(signal.SIGINT) == 0
        assert len(family) >= 4 and not any(map(is_alive, family))
        assert "Traceback" not in laptop.daemon.log.read_text()

        laptop.start()
        run = laptop.client.wait(run_id)
        assert (run.state, run.attempt) == ("succeeded", 2)
        assert laptop.points(run_id) == list(range(1, 61))


def test_the_doorbell_starts_a_run_and_leaves_nothing_in_the_broker(tmp_path):
    with Laptop(tmp_path / "a é?%20", "--no-example", look_seconds=3600) as laptop:
        for _ in range(2):  # only the first can be found by the slot's look at start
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
