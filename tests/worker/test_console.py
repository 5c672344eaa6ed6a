import itertools

from hypothesis import given
from hypothesis import strategies as st

from trainprobe_common import limits
from trainprobe_worker.console import ConsoleCap, Mask


def test_endless_output_keeps_its_start_and_its_end():
    cap = ConsoleCap()
    lines = ["first\n", *["x" * 9999 + "\n"] * 1000, "last\n"]
    kept = "".join(map(cap.admit, lines)) + cap.ending()
    assert kept.startswith("first\n") and kept.endswith("last\n") and "left out 5,050,011" in kept
    assert len(kept) <= limits.CONSOLE_CHARACTERS


def test_ordinary_output_passes_whole():
    cap = ConsoleCap()
    assert (cap.admit("hello"), cap.ending()) == ("hello", "")


@given(st.lists(st.integers(0, 40), max_size=6))
def test_a_secret_is_masked_wherever_the_output_is_cut(cuts):
    text, mask = "key hunter2 and hunt, then hunter2hunte", Mask(["hunter2"])
    edges = [0, *sorted(cuts), len(text)]
    shown = "".join(mask.piece(text[a:b]) for a, b in itertools.pairwise(edges)) + mask.rest()
    assert shown == "key [masked] and hunt, then [masked]hunte"
