"""A probe's messages name only options that the probe has."""

import ast
import dataclasses
import re
from pathlib import Path

import pytest

import trainprobe as tp
import trainprobe.probes
from trainprobe.options import PROBES
from trainprobe.workloads.workload import Workload

FOLDER = Path(trainprobe.probes.__file__).parent
OPTIONS = {name for probe in PROBES.values() for name in probe.model_fields}
KEYS = {field.name for field in dataclasses.fields(Workload)}
STAGES = {"checkup": ["diagnose", "batch-fit", "lr-search"]}


def names_in_messages(kind):
    """Yield the names in backticks in the probe's strings, other than its docstrings."""
    stem = FOLDER.with_name("tuning") if kind == "tune" else FOLDER / kind.replace("-", "_")
    for file in stem.rglob("*.py") if stem.is_dir() else [stem.with_suffix(".py")]:
        nodes = list(ast.walk(ast.parse(file.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and node not in docstrings:
                yield from re.findall(r"`(\w+)`", str(node.value))


@pytest.mark.parametrize("kind", PROBES)
def test_no_message_names_an_option_that_the_probe_lacks(kind):
    named = {name for part in [kind, *STAGES.get(kind, [])] for name in names_in_messages(part)}
    assert named & OPTIONS - KEYS <= PROBES[kind].model_fields.keys()


def test_the_check_reads_messages():
    assert {"start_lr", "end_lr"} <= set(names_in_messages(tp.LrRange().kind))
