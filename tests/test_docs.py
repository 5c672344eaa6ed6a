"""The docs cannot drift: they name everything, their links hold, and their examples run."""

import ast
import re

import pytest
import typer

from tests.support import ROOT
from tests.support.service import TOKEN
from trainprobe.options import PROBES, Probe
from trainprobe.probes.diagnose.rules import RULES
from trainprobe.workloads.workload import Workload
from trainprobe_cli.main import app
from trainprobe_server.settings import ServerSettings
from trainprobe_worker.settings import WorkerSettings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def missing(names, page):
    text = (ROOT / "docs" / page).read_text()
    return [name for name in names if not re.search(rf"`{re.escape(name)}[`= ]", text)]


def finding_codes():
    """The second argument of each `finding(...)`, the `code=` of each Finding, and the rules'."""
    codes = {rule.code for rule in RULES}
    for file in (ROOT / "probes").rglob("*.py"):
        for call in ast.walk(ast.parse(file.read_text())):
            if isinstance(call, ast.Call) and ast.unparse(call.func).lower().endswith("finding"):
                given = [*call.args[1:2], *(k.value for k in call.keywords if k.arg == "code")]
                codes |= {code.value for code in given if isinstance(code, ast.Constant)}
    return codes


@pytest.mark.parametrize("kind", PROBES)
def test_each_probe_has_a_page_with_its_options(kind):
    own = PROBES[kind].model_fields.keys() - Probe.model_fields.keys()
    assert missing(own, f"probes/{kind}.md") == []
    assert f"({kind}.md)" in (ROOT / "docs/probes/README.md").read_text()


def test_every_key_finding_setting_and_command_is_named():
    shared = [*Workload.__dataclass_fields__, *Probe.model_fields.keys() - {"kind"}]
    settings = {*ServerSettings.model_fields, *WorkerSettings.model_fields}
    assert missing(shared, "guides/workloads.md") == []
    assert missing(finding_codes(), "reference/findings.md") == []
    assert (
        missing([f"TRAINPROBE_{name.upper()}" for name in settings], "reference/settings.md") == []
    )
    assert missing(typer.main.get_command(app).commands, "reference/cli.md") == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)[^)\s]*\)", EXAMPLE.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, laptop, tmp_path, monkeypatch):
    """Blocks marked `python` run in order. Fragments are marked `py`."""
    import trainprobe as tp

    monkeypatch.setenv("TRAINPROBE_URL", laptop.url)
    monkeypatch.setenv("TRAINPROBE_TOKEN", TOKEN)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for block in EXAMPLE.findall(page.read_text()):
        exec(compile(block, page.name, "exec"), names)
    if callable(names.get("workload")):
        assert tp.run(names["workload"], tp.LrRange()).values["lr"]
