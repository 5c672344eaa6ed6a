import itertools
import sys
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st
from tqdm import tqdm

from tests.support.api import sqlite_only
from trainprobe.redaction import Mask
from trainprobe_client import track
from trainprobe_client.capture.console import ConsoleCap, Lines, without_redraws
from trainprobe_common import limits


def text_of(events):
    return "".join(event.text for event in events)


def test_endless_output_keeps_its_start_and_its_end():
    cap = ConsoleCap()
    lines = ["first\n", *["x" * 9999 + "\n"] * 1000, "last\n"]
    kept = "".join(text_of(cap.admit(line)) for line in lines) + text_of(cap.ending())
    assert kept.startswith("first\n") and kept.endswith("last\n") and "left out 5,050,011" in kept
    assert len(kept) <= limits.CONSOLE_CHARACTERS


def test_short_output_is_unchanged():
    cap = ConsoleCap()
    assert (text_of(cap.admit("hello")), cap.ending()) == ("hello", [])


@given(st.lists(st.integers(0, 40), max_size=6))
def test_a_secret_is_masked_wherever_the_output_is_cut(cuts):
    text, mask = "key hunter2 and hunt, then hunter2hunte", Mask(["hunter2"])
    edges = [0, *sorted(cuts), len(text)]
    shown = "".join(mask.feed(text[a:b]) for a, b in itertools.pairwise(edges)) + mask.flush()
    assert shown == "key [masked] and hunt, then [masked]hunte"


@sqlite_only
def test_a_tracked_run_keeps_what_it_prints_without_its_secrets(server, capsys, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "from-the-environment")
    with track(config={"api_key": "from-the-config"}, exit_seconds=60) as run:
        print("one from-the-environment from-the-config")
        print("\r10%", "\r90%", sep="", end="", file=sys.stderr)
    print("afterwards")
    assert server.client.logs(run.id) == "one [masked] [masked]\n\r90%"
    assert capsys.readouterr().out == "one from-the-environment from-the-config\nafterwards\n"


@sqlite_only
def test_the_console_can_be_left_out(server):
    with track(console=False, exit_seconds=60) as run:
        print("private")
    assert server.client.logs(run.id) == ""


def test_a_nested_bar_leaves_only_the_printed_lines_and_a_few_states():
    lines = Lines()
    screen = SimpleNamespace(write=lines.add, flush=lambda: None)
    text = ""
    for epoch in tqdm(range(3), file=screen, mininterval=0):
        for _ in tqdm(range(100), file=screen, mininterval=0, miniters=1, leave=False):
            text += lines.take(everything=False)
        tqdm.write(f"epoch {epoch} done", file=screen)
    shown = without_redraws(text + lines.take(everything=True))
    assert all(f"epoch {epoch} done\n" in shown for epoch in range(3))
    assert "3/3" in shown and shown.count("\n") < 20
