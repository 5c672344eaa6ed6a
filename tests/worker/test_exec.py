"""`trainprobe exec`, as a real process around a real command."""

import os
import pty
import signal
import subprocess
import sys
import sysconfig

import pytest

from tests.support import eventually
from tests.support.api import sqlite_only
from tests.support.service import COMMAND, cli, trainprobe
from tests.support.tracking import series
from trainprobe.redaction import MASKED

COUNTS_SIGNALS = """
import signal, sys, time
received = []
signal.signal(signal.SIGTERM, lambda *_: received.append(time.time()))
print("ready", flush=True)
while not received or time.time() < received[0] + 0.5:
    time.sleep(0.01)
sys.exit(40 + len(received))
"""
TRAIN = """
import importlib.util, torch
assert not importlib.util.find_spec("trainprobe")
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
for step in range(20):
    optimizer.zero_grad()
    (model(torch.ones(1)) ** 2 / (step != 12)).backward()
    optimizer.step()
"""


@sqlite_only
@pytest.mark.parametrize(
    ("unset", "message"),
    [
        ("URL TOKEN", "`trainprobe up` or `trainprobe sync`"),
        ("TOKEN", "Set TRAINPROBE_TOKEN. Then `"),
    ],
)
def test_with_no_server_the_status_and_output_pass_through_and_the_run_waits(
    server, monkeypatch, unset, message
):
    with monkeypatch.context() as alone:
        for name in unset.split():
            alone.delenv(f"TRAINPROBE_{name}")
        done = trainprobe("exec", "--project", "p", "--", "sh", "-c", "echo a; echo b >&2; exit 3")
    assert message in done.stderr
    assert (done.returncode, done.stdout, done.stderr.splitlines()[1:]) == (3, "a\n", ["b"])
    assert cli("sync").returncode == 0
    (run,) = server.client.list(project="p").runs
    assert run.state == "failed" and "status 3" in run.failure.cause
    assert cli("logs", run.id).stdout.split() == ["a", "b"]


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_command_once(server, send):
    words = [*COMMAND, "exec", "--", sys.executable, "-c", COUNTS_SIGNALS]
    with subprocess.Popen(words, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        send(process.pid, signal.SIGTERM)
    (run,) = server.client.list().runs
    assert (process.returncode, run.state) == (41, "cancelled")


def test_the_command_keeps_its_terminal_and_its_fatal_signal_ends_exec():
    ours, theirs = pty.openpty()
    words = [*COMMAND, "exec", "--", "sh", "-c", "test -t 0 -a -t 1 && echo tty; kill -USR1 $$"]
    done = subprocess.run(words, stdin=theirs, stdout=theirs, stderr=theirs)
    assert done.returncode == -signal.SIGUSR1 and os.read(ours, 999).endswith(b"\ntty\r\n")
    os.close(ours), os.close(theirs)


def test_a_command_on_another_rank_is_ended_by_sigpipe_as_in_a_shell():
    done = trainprobe("exec", "--", "sh", "-c", "kill -PIPE $$", env=os.environ | {"RANK": "1"})
    assert done.returncode == -signal.SIGPIPE


def test_a_command_that_takes_no_step_fails_and_its_track_blocks_are_kept(server):
    code = (
        "from trainprobe_client import track\nfor n in 1, 2:\n with track() as r: r.log({'n': n})"
    )
    done = trainprobe("exec", "--lr", "0.1", "--", sys.executable, "-c", code)
    assert done.returncode == 1 and "not applied" in done.stderr
    child, run = sorted(server.client.list().runs, key=lambda each: not each.parent)
    assert (run.state, run.values, run.params) == ("failed", {"n": 1}, {"applied": {"lr": 0.1}})
    assert (child.state, child.values, child.parent) == ("succeeded", {"n": 2}, run.id)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--decay linear -- true", "give --run-steps"),
        ("--decay cubic --run-steps 9 -- true", "'linear' or 'cosine'"),
        ("--lr nan -- true", "`lr`"),
        ("-- train.py", "Put `python` before it"),
    ],
)
def test_bad_flags_are_refused_before_anything_runs(words, message):
    done = cli("exec", *words.split())
    assert done.returncode == 1 and message in " ".join(done.stderr.split())


@pytest.mark.full
def test_an_environment_with_only_torch_is_watched_and_guarded(server, webhook):
    server.http.post(
        "/destinations", json={"url": webhook.url, "label": "a", "events": ["diverged"]}
    )
    # Without `site`, no .pth file is read, and trainprobe is installed by one.
    start = f"import sitecustomize, sys; sys.path.append({sysconfig.get_path('purelib')!r})"
    flags = ["--name", "mine", "--lr", "0.1", "--guard", "--watch"]
    done = trainprobe("exec", *flags, "--", sys.executable, "-S", "-c", start + TRAIN)
    (run,) = server.client.list().runs
    assert (run.state, done.returncode) == ("succeeded", 0) and "Step 12 was skipped" in done.stderr
    assert series(server, run.id, "watch/loss")["step"] == list(range(20))
    assert set(series(server, run.id, "watch/lr")["value"]) == {0.1}
    assert series(server, run.id, "monitor/layers")["layer"] == ["weight", "bias"]
    assert series(server, run.id, "guard")["step"] == [12]
    assert len(server.client.report(run.id).charts["watch/loss"].traces) == 2
    assert "mine needed its guard" in eventually(webhook.titles)


@sqlite_only
@pytest.mark.parametrize(
    "learn",
    [
        "(p := argparse.ArgumentParser()).add_argument('--api-key', default=key); p.parse_args()",
        "from trainprobe_client import track; track(config={'api_key': key})",
    ],
    ids=["argparse", "track"],
)
def test_a_secret_in_the_scripts_params_is_masked_in_its_console(server, tmp_path, learn):
    script = tmp_path / "train.py"
    script.write_text(f"import argparse\nkey = 'hunter2hunter2'\n{learn}\nprint('using', key)")
    done = trainprobe("exec", "--project", "p", "--", sys.executable, str(script))
    (run,) = server.client.list(project="p").runs
    assert "using hunter2hunter2" in done.stdout
    assert f"using {MASKED}" in server.client.logs(run.id)
