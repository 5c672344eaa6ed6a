"""Progress when standard error is a pipe or a file."""

import json
import subprocess

from tests.support import eventually
from tests.support.api import sqlite_only
from tests.support.service import COMMAND, TOKEN, clean_environment
from tests.support.studies import begin, work
from trainprobe.reporting.events import Progress, Summary
from trainprobe_cli import progress


@sqlite_only
def test_a_followed_study_logs_each_trial_as_it_finishes(api, tmp_path):
    study, log = begin(api, own={"x": 0}), tmp_path / "log"
    command, env = [*COMMAND, "wait", study, "--json"], clean_environment(url=api.url, token=TOKEN)
    with log.open("w") as stderr:
        follower = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=stderr)
    try:
        eventually(lambda: "Waiting for a worker...\n" in log.read_text())
        work(api, study, most=1)
        eventually(lambda: "Trial 1 (the whole run) scored" in log.read_text())
        work(api, study)
        assert json.loads(follower.communicate()[0])["summary"].startswith("Use x=")
    finally:
        follower.kill()
    assert sum(line.startswith("Trial ") for line in log.read_text().splitlines()) == 6


def test_steps_are_logged_at_intervals_and_stages_at_once(capsys, monkeypatch):
    second = 0
    monkeypatch.setattr(progress, "monotonic", lambda: second)
    with progress.show_progress("Loading") as on_event:
        for second in range(50):
            on_event(Progress(done=second, total=50, label="Training"))
        on_event(Summary(stage="fit", text="It fits."))
    printed = capsys.readouterr()
    assert printed.out == ""
    assert printed.err.splitlines() == [
        "Loading...",
        "[  0%] Training",
        "[ 60%] Training",
        "Stage fit: It fits.",
    ]
