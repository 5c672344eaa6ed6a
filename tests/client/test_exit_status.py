"""How an exit handler learns why a process ends. `PYTHONS` lists more interpreters to test."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from trainprobe_client.capture import exit_status

PYTHONS = [sys.executable, *os.environ.get("PYTHONS", "").split()]
#: The module needs only the standard library, so it is imported alone, which is quick.
START = """
import atexit, multiprocessing.util, sys, threading
from sys import exit as imported_exit
from exit_status import MainProgram
def show(error):
    print(type(error).__name__, getattr(error, "code", ""), flush=True)
def track():
    program = MainProgram()
    multiprocessing.util.Finalize(None, lambda: show(program.exit_error()), exitpriority=0)
    return program
def main(status):
    track()
    return status
def in_thread(work):
    (thread := threading.Thread(target=work)).start()
    thread.join()
def forked(work):
    multiprocessing.get_context("fork").Process(target=work).start()
"""
CAUGHT = "try: sys.exit({})\nexcept SystemExit: "
ENDINGS = {
    "track()": "NoneType",
    "track(); 1 / 0": "ZeroDivisionError",
    "track(); exit(3)": "RecordedExit 3",
    "sys.exit(main(1))": "RecordedExit 1",
    "sys.exit(main(0))": "RecordedExit 0",
    "track(); raise SystemExit(1)": "UnknownExit None",
    "track(); imported_exit(1)": "UnknownExit None",
    f"track()\n{CAUGHT.format(1)}pass": "NoneType",
    f"track()\n{CAUGHT.format(0)}raise SystemExit(1)": "UnknownExit None",
    "track()\ntry: sys.exit(2)\nfinally: in_thread(sys.exit)": "RecordedExit 2",
    "track(); in_thread(lambda: 1 / 0)": "NoneType",
    "in_thread(lambda: (track(), 1 / 0))": "ZeroDivisionError",
    "in_thread(track); raise SystemExit(1)": "UnknownExit None",
}
FINISHES = {
    "try: 1 / 0\nfinally: finish()": "ZeroDivisionError",
    "try: 1 / 0\nexcept Exception: finish(); raise": "ZeroDivisionError",
    "try: 1 / 0\nexcept Exception as error: finish()": "NoneType",
    f"{CAUGHT.format(1)}finish()": "NoneType",
}


def run_program(python, body):
    variables = os.environ | {"PYTHONPATH": str(Path(exit_status.__file__).parent)}
    done = subprocess.run([python, "-c", START + body], env=variables, capture_output=True)
    return done.stdout.decode().strip()


@pytest.mark.parametrize("python", PYTHONS)
def test_only_a_normal_end_or_exit_status_0_counts_as_success(python):
    assert {body: run_program(python, body) for body in ENDINGS} == ENDINGS


@pytest.mark.parametrize("python", PYTHONS)
def test_a_forked_child_has_its_own_exit_status(python):
    assert run_program(python, "forked(track); sys.exit(1)") in ("SystemExit 0", "NoneType")
    assert run_program(python, "forked(lambda: (track(), 1 / 0))") in (
        "SystemExit 1",
        "ZeroDivisionError",
    )


@pytest.mark.parametrize("python", PYTHONS)
def test_a_propagating_exception_is_distinguished_from_a_caught_one(python):
    start = "program = MainProgram()\nfinish = lambda: show(program.propagating_error())\n"
    assert {body: run_program(python, start + body) for body in FINISHES} == FINISHES
