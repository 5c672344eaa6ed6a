from trainprobe_client import limits
from trainprobe_worker.console import ConsoleCap


def test_endless_output_keeps_its_start_and_its_end():
    cap = ConsoleCap()
    lines = ["first\n", *["x" * 9999 + "\n"] * 1000, "last\n"]
    kept = "".join(map(cap.admit, lines)) + cap.ending()
    assert kept.startswith("first\n") and kept.endswith("last\n") and "left out 5,050,011" in kept
    assert len(kept) <= limits.CONSOLE_CHARACTERS


def test_ordinary_output_passes_whole():
    cap = ConsoleCap()
    assert (cap.admit("hello"), cap.ending()) == ("hello", "")
