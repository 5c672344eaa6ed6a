"""Each way in which a job can go wrong ends it as `failed`, with a cause. They share a worker."""

import sys

import pytest

from tests.support.service import Laptop
from tests.support.toys import SOURCE, source_with

INSTALL_IT = f"Install it for the interpreter that ran this, {sys.executable}"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def workload(:\n", "SyntaxError: invalid syntax (workload.py, line 1)"),
        ("import nonesuch\n", f"`nonesuch` (workload.py, line 1). {INSTALL_IT}"),
        ("def make(): pass\n", "workload.py has no factory `workload`"),
    ],
    ids=["syntax error", "missing module", "missing factory"],
)
def test_a_file_that_does_not_load(laptop, source, cause):
    run = laptop.client.wait(laptop.submit_source(source))
    assert run.state == "failed" and cause in run.failure.cause and run.attempt == 1


@pytest.mark.parametrize(
    ("trouble", "time_limit", "cause"),
    [
        ("sys.exit(0)", None, "called sys.exit(0)"),
        ("import ctypes; ctypes.string_at(0)", None, "(SIGSEGV)"),
        ("time.sleep(1000)", 3, "time limit of 3 s"),
    ],
    ids=["sys.exit", "segfault", "time limit"],
)
def test_trouble_in_training_keeps_the_points_and_names_the_line(
    laptop, trouble, time_limit, cause
):
    run = laptop.client.wait(
        laptop.submit_source(source_with(trouble), fields={"time_limit": time_limit})
    )
    assert run.state == "failed"
    assert cause in run.failure.cause and "(workload.py, line 16)" in run.failure.cause
    assert trouble in run.failure.traceback
    assert laptop.points(run.id) == list(range(1, 20))


def test_a_hung_job_is_ended_and_the_next_one_runs(tmp_path):
    with Laptop(tmp_path / "home", "--no-example", silence_seconds=3) as laptop:
        hung = laptop.submit_source(source_with("time.sleep(1000)"))
        assert laptop.client.wait(laptop.submit_source(SOURCE)).state == "succeeded"
        assert (
            "silent for 3 s and seems to hang (workload.py, line 16)"
            in laptop.client.get(hung).failure.cause
        )
