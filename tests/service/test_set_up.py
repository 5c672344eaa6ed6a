"""Setting up: the Makefile, unsupported systems, and the documented proxy configuration."""

import re
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from tests.support import ROOT, need_program
from trainprobe import ProbeError
from trainprobe_cli.main import app


def test_a_failed_venv_is_made_again(tmp_path):
    shutil.copy(ROOT / "Makefile", tmp_path)
    for name in ("pyproject.toml", "constraints.txt"):
        (tmp_path / name).touch()
    # As Debian's does without python3-venv: it leaves an interpreter, and no pip.
    broken = tmp_path / "python"
    broken.write_text(
        '#!/bin/sh\n[ "$1" = -c ] && exit\necho tried >> tries\n'
        f"{sys.executable} -m venv --without-pip .venv\nexit 1\n"
    )
    broken.chmod(0o755)
    for _ in range(2):
        command = [need_program("make"), "run", f"PYTHON={broken}"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode
        assert "python3-venv" in done.stdout
    assert (tmp_path / "tries").read_text().split() == ["tried"] * 2


@pytest.mark.parametrize("command", ["up", "server", "worker"])
def test_the_service_refuses_windows(command, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Windows")
    error = CliRunner().invoke(app, [command]).exception
    assert isinstance(error, ProbeError)
    assert "WSL" in str(error)


def test_caddy_parses_the_docs_file(tmp_path):
    [text] = re.findall(
        r"```caddyfile\n(.*?)```", (ROOT / "docs/guides/team.md").read_text(), re.DOTALL
    )
    (tmp_path / "Caddyfile").write_text(text)
    adapted = subprocess.check_output([need_program("caddy"), "adapt"], cwd=tmp_path, text=True)
    assert '"dial":"127.0.0.1:8765"' in adapted
