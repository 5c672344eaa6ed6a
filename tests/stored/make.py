"""Stores a new format's fixtures: `python tests/stored/make.py tests/stored/format-N`.

It uses only public names.
"""

import gzip
import json
import math
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, closing, suppress
from pathlib import Path

import trainprobe as tp
from trainprobe.examples.fashion import workload
from trainprobe_client import Client, ClientError, track

COMMAND = [sys.executable, "-m", "trainprobe_cli"]
CUT_OFF = """
import os, sys, time
from trainprobe_client import track
run = track("cut off")
for step in range(50): run.log({"loss": step})
print(run.id, flush=True)
sys.stdin.read()
for step in range(50, 100): run.log({"loss": step})
time.sleep(5)
os._exit(1)
"""
FIT = """
import sys
from trainprobe_client import track
with track() as run: run.log({"score": float(sys.argv[1])})
"""
OFFLINE = """
from trainprobe_client import track
with track("offline", config={"lr": 0.5}, exit_seconds=0) as run:
    for step in range(100): run.log({"loss": step})
"""


def store_runs(client, folder):
    client.wait(client.submit("fashion", tp.LrRange(steps=20), name="job", tags=["a"]).id)
    (broken := folder / "broken" / "train.py").parent.mkdir()
    broken.write_text("print('loading é')\nraise ValueError('broken')\n")
    client.wait(client.submit(broken, tp.LrRange(), name="broken").id)
    client.submit("gpt", tp.LrRange(), name="waiting", queue="nobody's")
    client.publish(report := tp.run(workload, tp.LrRange(steps=20)), name="published")
    report.save(folder / "report.json")

    parts = workload()
    with suppress(OSError), track("resumed", config={"net": {"width": 8}}, exit_seconds=60) as run:
        run.watch(parts["model"], parts["optimizer"])
        parts["optimizer"].step()
        for step in range(1200):
            run.log({"loss": 2, "odd": [math.nan, math.inf, -1][step % 3]})
        raise OSError("pre-empted")
    with track(resume=run.id, exit_seconds=60) as run:
        for step in range(1100, 1300):
            run.log({"loss": 1}, step=step)
    client.note(run.id, "A note")


def store_commands(client, folder):
    (folder / "fit.py").write_text(FIT)
    with chdir(folder):
        client.wait(client.launch("sh -c 'echo kept > {output}/note.txt'", name="launched").id)
        study = client.tune(
            "python fit.py {x}", ["x=0..1"], minimize="score", budget=3, name="study"
        )
        client.wait(study.id)


def serve(home, target):
    """Fills the database, and gives a tracked process that is still alive."""
    with Client(retries=5) as client:
        while True:
            with suppress(ClientError):
                client.list()
                break
        store_runs(client, home)
        store_commands(client, home / "broken")
        alive = subprocess.Popen(
            [sys.executable, "-c", CUT_OFF], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        alive.stdout.readline()
        time.sleep(5)
        exports = []
        for run in client.list().runs:
            client.export(run.id, home / "run.json")
            exports.append(json.loads((home / "run.json").read_text()))
    (target / "exports.json.gz").write_bytes(gzip.compress(json.dumps(exports).encode()))
    return alive


def main(target):
    target.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        settings = {"HOME": folder, "TOKEN": "stored-token", "URL": f"http://127.0.0.1:{port}"}
        os.environ |= {f"TRAINPROBE_{name}": value for name, value in settings.items()}
        up = [*COMMAND, "up", "--no-example", "--no-browser", "--port", str(port)]
        with subprocess.Popen(up) as server:
            try:
                alive = serve(home, target)
            finally:
                server.terminate()
        alive.communicate()
        subprocess.run([sys.executable, "-c", OFFLINE], check=True)
        subprocess.run([*COMMAND, "backup", target / "backup.zip"], check=True)
        with closing(sqlite3.connect(home / "trainprobe.db")) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        content = (home / "trainprobe.db").read_bytes()
        (target / "trainprobe.db.gz").write_bytes(gzip.compress(content))
        shutil.copy(home / "report.json", target)
        shutil.copytree(
            home / "spool",
            target / "spool",
            ignore=shutil.ignore_patterns("*.lock", "trainprobe-*"),
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
