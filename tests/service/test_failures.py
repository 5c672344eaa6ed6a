"""Each way in which a job can go wrong ends it as `failed`, with a cause. They share a worker."""

import sys

import pytest

from tests.support.toys import source_with


def test_a_file_that_does_not_load(laptop):
    run = laptop.client.wait(laptop.submit_source("import nonesuch\n"))
    remedy = f"Install it for the interpreter that ran this, {sys.executable}"
    assert (run.state, run.attempt) == ("failed", 1)
    assert f"'nonesuch' (workload.py, line 1). {remedy}" in run.failure.cause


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
