import pytest
from typer.testing import CliRunner

from trainprobe_cli.main import app


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train.py --space lr=1,2 dropout=0..1", "Write --space before each"),
        ("--minimize loss --own a=1 b=2 -- fit {a} {b}", "Write --own before each"),
        ("--minimize loss --own a=1e999 -- fit {a}", "cannot be as large"),
        ("train.py --epochs 3", "go after"),
        ("--space a=1,2 -- fit {a}", "name its metric"),
        ("train.py --stop-early", "Leave out --stop-early"),
    ],
)
def test_a_mistake_is_named_before_any_server_is_asked(line, words):
    done = CliRunner().invoke(app, ["tune", *line.split()], catch_exceptions=False)
    assert done.exit_code == 2
    assert words in " ".join(done.output.replace("│", " ").split())
