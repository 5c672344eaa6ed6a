from pathlib import Path

import pytest

from tests.support import write_tree
from tests.support.api import sqlite_only
from tests.support.service import TOKEN, clean_environment, cli
from trainprobe_client import track


@sqlite_only
@pytest.mark.parametrize(
    ("arguments", "local"),
    [
        ("out/a.pt", "a.pt"),
        ("out/a.pt --to b.pt", "b.pt"),
        ("out/", "out/a.pt"),
        ("--to copy", "copy/out/a.pt"),
    ],
)
def test_a_different_local_file_is_overwritten_only_with_force(
    arguments, local, api, tmp_path, monkeypatch
):
    def download(*flags):
        env = clean_environment(url=api.url, token=TOKEN)
        return cli("download", run.id, *arguments.split(), *flags, env=env)

    monkeypatch.chdir(write_tree(tmp_path / "job", {"out/a.pt": "stored"}))
    with track(url=api.url, token=TOKEN, console=False, exit_seconds=60) as run:
        run.save("out/a.pt")
    monkeypatch.chdir(write_tree(tmp_path / "user", {local: "edited"}))

    refused = download()
    assert refused.returncode == 1 and f"overwrite {local} " in refused.stderr
    assert Path(local).read_text() == "edited"
    assert download("--force").returncode == 0
    assert Path(local).read_text() == "stored"
    assert download().returncode == 0  # an identical file is not a conflict
