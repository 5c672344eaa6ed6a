"""What the hook sends from a process in which trainprobe is not installed."""

import contextlib
import json
import subprocess
import sys

from trainprobe.hook.startup import SITE_FOLDER
from trainprobe.redaction import Mask
from trainprobe_worker.launched.blocks import TrackBlocks
from trainprobe_worker.launched.inbox import Inbox

RUN = "0123456789"


def run_with_hook(tmp_path, code, *, is_retry=False, **variables):
    events, socket = [], tmp_path / "s"
    inbox = Inbox(
        socket, TrackBlocks(RUN, is_retry=is_retry), Mask(["hunter2hunter2"]), events.append
    )
    job = json.dumps({"run_id": RUN, "socket": str(socket)})
    code = f"import sitecustomize, _trainprobe_hook.channel as c\n{code}"
    with contextlib.closing(inbox):
        subprocess.run(
            [sys.executable, "-S", "-c", code],
            env={"PYTHONPATH": SITE_FOLDER, "TRAINPROBE_JOB": job} | variables,
            check=True,
        )
    return events, inbox.flag_status.failure


def test_points_params_and_findings_arrive_and_a_bad_message_is_skipped(tmp_path):
    code = """
import atexit
atexit.register(c.log, {"late": 1}, 9)
c.log_params({"size": 3, "api_key": "abc", "note": "hunter2hunter2"})
c.send({"type": "nonsense"})
c.report_finding("warning", "odd", "It said hunter2hunter2.")
c.log({"loss": float("inf")}, 7)
c.log({"counted": 2}), c.log({"counted": 3})
"""
    events, failure = run_with_hook(tmp_path, code, is_retry=True)
    config, finding, *points = events
    assert config.params["size"] == 3 and "abc" not in str(config) and failure is None
    assert finding.code == "odd" and "hunter2" not in str(events)
    rows = {
        (name, step, value, each.relative)
        for each in points
        for name, step, value in zip(
            [n for n, count in zip(each.names, each.counts, strict=True) for _ in range(count)],
            each.steps,
            each.values,
            strict=True,
        )
    }
    assert rows == {
        ("loss", 7, float("inf"), False),
        ("late", 9, 1, False),
        ("counted", 0, 2, True),
        ("counted", 1, 3, True),
    }


def test_another_rank_reports_only_its_failure(tmp_path):
    events, failure = run_with_hook(
        tmp_path, "c.log({'a': 1}); c.alert('hi'); c.report_failure('Why.')", RANK="1"
    )
    assert (events, failure.cause) == ([], "Why.")
