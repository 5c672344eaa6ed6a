"""A failed command's cause, from what it printed."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainprobe.commands.console_failure import explain_exit
from trainprobe.failure import Failure

LOGS_ONE = "import traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()\n"


def traceback_of(exception, prefix="", file="/project/train.py"):
    lines = ["Traceback (most recent call last):", f'  File "{file}", line 8, in f', "    f()"]
    return "".join(f"{prefix}{line}\n" for line in [*lines, exception])


def torchrun_ending(rank, status):
    """Shortened from what torch 2.13 prints."""
    api = "12215 torch/distributed/elastic/multiprocessing/api.py:1002]"
    error = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "
    return f"""\
W1230 05:36:25.375000 {api} Sending process 12233 closing signal SIGTERM
E1230 05:36:25.410000 {api} failed (exitcode: {status}) local_rank: {rank} (pid: 12234) of binary
{traceback_of(error, file="/env/site-packages/torch/distributed/run.py")}{"=" * 60}
train.py FAILED
Failures:
  rank      : 7 (local_rank: 7)
  exitcode  : -15 (pid: 12233)  (SIGTERM)
Root Cause (first observed failure):
  rank      : {rank} (local_rank: {rank})
  exitcode  : {status} (pid: 12234)
{"=" * 60}
"""


def cause_of(console, status=1, reported=None):
    cause = explain_exit(status, console, reported).cause
    return cause.removeprefix(f"The command exited with status {status}. ")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (
            "import atexit\natexit.register(print, 'Done: bye')\nraise ValueError('bad\\nshape')",
            "ValueError: bad (train.py, line 3)",
        ),
        (
            "import atexit\natexit.register(lambda: 1 / 0)\nassert False",
            "AssertionError (train.py, line 3)",
        ),
        (f"{LOGS_ONE}import struct\nstruct.pack('?!')", "error: bad char in struct format"),
        ("try: 1 / 0\nexcept Exception: {}['lr']", "KeyError: 'lr' (train.py, line 2)"),
        ("x = (", "SyntaxError: '(' was never closed (train.py, line 1)"),
        (
            "import subprocess, sys\nsubprocess.run([sys.executable, '-c', '[][0]'], check=True)",
            "IndexError: list index out of range",
        ),
        (f"{LOGS_ONE}print('no data\\n=====')\nraise SystemExit(3)", "Its last line: no data"),
        (f"{LOGS_ONE}print('step\\n' * 200)\nraise SystemExit('no')", "Its last line: no"),
    ],
)
def test_the_cause_is_the_exception_that_ended_python(tmp_path, source, cause):
    (file := tmp_path / "train.py").write_text(source)
    together = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run([sys.executable, "-Su", file], **together)
    assert cause_of(done.stdout, done.returncode).startswith(cause)


BROKEN = traceback_of("ValueError: bad shape", "[rank1]: ")
FOLLOWS = traceback_of("RuntimeError: Connection closed by peer", "[rank0]: ")
MIXED = "".join(map(str.__add__, BROKEN.splitlines(True), FOLLOWS.splitlines(True)))
RESTARTED = FOLLOWS + "".join(torchrun_ending(0, 1).splitlines(True)[:2])


@pytest.mark.parametrize(
    ("console", "cause"),
    [
        (MIXED + torchrun_ending(0, 1), "Rank 1: ValueError: bad shape (train.py, line 8)"),
        (RESTARTED + BROKEN + torchrun_ending(1, 1), "Rank 1: ValueError: bad shape"),
        (traceback_of("OSError: x", "[default0]:") + "bye\n" + torchrun_ending(0, 1), "OSError: x"),
        (FOLLOWS + torchrun_ending(1, -9), "Rank 1: The job was killed (SIGKILL)"),
        ("no data\n" + torchrun_ending(1, 2), "Rank 1 exited with status 2. Its last line: no d"),
    ],
    ids=["mixed", "restarted", "before the process group", "killed", "no exception"],
)
def test_under_torchrun_the_cause_is_the_first_rank_that_failed(console, cause):
    assert cause_of(console).startswith(cause)


def test_what_track_saw_counts_unless_another_exception_ended_the_command():
    seen = Failure(cause="ValueError: bad (train.py, line 8)", traceback="whole")
    garbled = traceback_of("ValueErrorValueError: : badbad")
    assert cause_of("", reported=seen) == cause_of(garbled, reported=seen) == seen.cause
    assert cause_of(traceback_of("OSError: full"), reported=seen).startswith("OSError: full")


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.sampled_from((MIXED + torchrun_ending(1, 1)).split("\n")) | st.text()))
def test_any_output_gives_a_cause(lines):
    assert explain_exit(1, "\n".join(lines)).cause.startswith("The command exited with status 1.")
