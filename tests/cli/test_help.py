import inspect
import re

import pytest
import typer
from typer.testing import CliRunner

from trainprobe.options import PROBES
from trainprobe_cli.help import probe_summaries
from trainprobe_cli.main import app


def help_of(*words):
    return CliRunner().invoke(app, [*words, "--help"], prog_name="trainprobe").output


def paths(command, *words):
    yield words
    for name, inner in getattr(command, "commands", {}).items():
        yield from paths(inner, *words, name)


def test_no_help_shows_pythons_types_or_a_default_in_brackets():
    for words in [*paths(typer.main.get_command(app)), ("run", "checkup"), ("submit", "batch-fit")]:
        shown = help_of(*words)
        assert "Usage: trainprobe" in shown
        assert re.findall(r"<\w[\w\[\] ]*>|default: \(|\d\.0\]|\[\[|{[A-Z]+}", shown) == [], words
    assert re.search(r"\[default:[\s│]+120\]", help_of("submit", "batch-fit"))


def test_the_top_help_lists_the_probes():
    summaries = {kind: inspect.getdoc(probe).partition("\n")[0] for kind, probe in PROBES.items()}
    assert probe_summaries() == summaries
    shown = help_of()
    assert [kind for kind in PROBES if kind not in shown] == []


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("imp", ["import"]),
        ("run lr-s", ["lr-search"]),
        ("submit lr-search train.py --bud", ["--budget"]),
        ("run train.py --bud", ["--budget"]),
        ("run nonesuch --bud", []),
    ],
)
def test_the_shell_is_offered_commands_probes_and_flags(line, offered):
    asked = {"COMP_WORDS": f"trainprobe {line}", "COMP_CWORD": str(len(line.split()))}
    asked["_TRAINPROBE_COMPLETE"] = "complete_bash"
    done = CliRunner().invoke(app, env=asked, prog_name="trainprobe", catch_exceptions=False)
    assert done.output.split() == offered
