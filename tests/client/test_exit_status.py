"""What ends a process, as an exit handler sees it. `PYTHONS` names more interpreters to try."""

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
    multiprocessing.util.Finalize(None, lambda: show(program.ending()), exitpriority=0)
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
    "track(); exit(3)": "NotedExit 3",
    "sys.exit(main(1))": "NotedExit 1",
    "sys.exit(main(0))": "NotedExit 0",
    "track(); raise SystemExit(1)": "UnknownExit None",
    "track(); imported_exit(1)": "UnknownExit None",
    f"track()\n{CAUGHT.format(1)}pass": "NoneType",
    f"track()\n{CAUGHT.format(0)}raise SystemExit(1)": "UnknownExit None",
    "track()\ntry: sys.exit(2)\nfinally: in_thread(sys.exit)": "NotedExit 2",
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


def shown(python, body):
    variables = os.environ | {"PYTHONPATH": str(Path(exit_status.__file__).parent)}
    done = subprocess.run([python, "-c", START + body], env=variables, capture_output=True)
    return done.stdout.decode().strip()


@pytest.mark.parametrize("python", PYTHONS)
def test_only_a_program_that_ran_to_its_end_or_exited_with_0_passes_for_a_success(python):
    assert {body: shown(python, body) for body in ENDINGS} == ENDINGS


@pytest.mark.parametrize("python", PYTHONS)
def test_a_forked_child_has_its_own_ending(python):
    assert shown(python, "forked(track); sys.exit(1)") in ("SystemExit 0", "NoneType")
    assert shown(python, "forked(lambda: (track(), 1 / 0))") in (
        "SystemExit 1",
        "ZeroDivisionError",
    )


@pytest.mark.parametrize("python", PYTHONS)
def test_an_exception_that_passes_through_is_told_from_one_that_is_caught(python):
    start = "program = MainProgram()\nfinish = lambda: show(program.escaping())\n"
    assert {body: shown(python, start + body) for body in FINISHES} == FINISHES
