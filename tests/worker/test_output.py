"""Which of a job's files are stored, when, and what the next attempt finds."""

import contextlib
import io
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import eventually, write_tree
from tests.support.api import sqlite_only
from tests.support.service import TOKEN
from tests.support.workspace import run_in
from trainprobe.workspace.changes import PathEntry, entry_at
from trainprobe.workspace.workspace import Workspace
from trainprobe_client.files.outbox import Outbox
from trainprobe_client.files.uploading import Uploader
from trainprobe_client.transport import Transport
from trainprobe_common import limits
from trainprobe_common.credentials import Credentials
from trainprobe_common.schemas import Metrics
from trainprobe_common.stored_files import check_name
from trainprobe_worker.outputs import naming, readiness
from trainprobe_worker.outputs.final_upload import ExitRecord, upload_remaining
from trainprobe_worker.outputs.restore import restore
from trainprobe_worker.outputs.store import OutputStore
from trainprobe_worker.outputs.sync import OutputSync

one_isolation = pytest.mark.parametrize("users_project", ["copy"], indirect=True)
LISTING = """
for path in sorted(p for p in Path().rglob("*")):
    if path.is_symlink() and path.name == "latest":
        print(path, os.readlink(path))
    elif path.is_file():
        print(path, path.read_text(), path.stat().st_mtime_ns, os.access(path, os.X_OK))
    else:
        print(path)
"""


class StoredAttempt:
    def __init__(self, api, run_id, workspace, **options):
        self._api, self._run_id, self.workspace = api, run_id, workspace
        server = Transport(Credentials(api.url, TOKEN))
        self.store = OutputStore(workspace, server, run_id)
        self.outbox = Outbox(workspace.folder / "outbox")
        self.outbox.folder.mkdir()
        self.uploader = lambda: Uploader(server, run_id, **options)
        restore(self.store, server, run_id, lambda _: None)

    def write(self, files):
        write_tree(self.workspace.output, files)

    def end(self, **ending):
        upload_remaining(
            self.store, self.uploader(), self.outbox, ExitRecord(was_sudden=False, **ending)
        )
        return self.stored()

    def stored(self):
        return {file.path: file.size for file in self._api.client.files(self._run_id)}

    @contextlib.contextmanager
    def syncing(self, open_keys=()):
        staging, options = self.workspace.folder / "staging", {"warn": print, "interval": 0}
        sync = OutputSync(
            self.store,
            self.outbox,
            staging,
            uploader=self.uploader,
            open_keys=lambda: open_keys,
            **options,
        )
        try:
            yield sync
        finally:
            sync.stop()


@pytest.fixture
def next_attempt(api, users_project):
    run_id = api.launch()
    return lambda **options: StoredAttempt(api, run_id, users_project.workspace(), **options)


def checkpoint(size):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("data"), b"x" * size)
    return buffer.getvalue()


@sqlite_only
def test_the_next_attempt_finds_every_file_as_it_was(next_attempt):
    first = next_attempt()
    code = """
shutil.rmtree("checkpoints"); os.remove("config.yaml"); os.makedirs("checkpoints/empty")
for epoch in (9, 10):
    Path(f"checkpoints/{epoch}.pt").write_text(str(epoch))
    os.utime(f"checkpoints/{epoch}.pt", (epoch, epoch))
os.symlink("10.pt", "checkpoints/latest"); os.chmod("checkpoints/9.pt", 0o755)
"""
    before = run_in(first.workspace, code + LISTING)
    assert first.end() == {"checkpoints/9.pt": 1, "checkpoints/10.pt": 2, "checkpoints/latest": 2}
    second = next_attempt()
    assert run_in(second.workspace, LISTING) == before
    run_in(second.workspace, "os.remove('checkpoints/9.pt')")
    assert second.end().keys() == {"checkpoints/10.pt", "checkpoints/latest"}
    assert "best.pt" not in run_in(next_attempt().workspace, LISTING)


@sqlite_only
@one_isolation
@pytest.mark.parametrize(
    ("files", "ending"),
    [
        ({"last.pt": checkpoint(50)[:-30]}, {}),
        ({"last.pt": b""}, {}),
        ({"last.pt": b"any format"}, {"abandoned": {"output/last.pt": 0}}),
        ({"step-2/config.json": b"{}", "step-2/model.pt": checkpoint(50)[:-30]}, {}),
    ],
)
def test_a_partial_checkpoint_never_replaces_a_complete_one(next_attempt, files, ending):
    attempt = next_attempt()
    attempt.write({"last.pt": checkpoint(1), "step-1/model.pt": checkpoint(1), "train.log": "1"})
    before = attempt.end()
    (attempt.workspace.output / "step-1/model.pt").unlink()
    attempt.write(files | {"train.log": "22"})
    assert attempt.end(**ending) == before | {"train.log": 2}
    assert (next_attempt().workspace.output / "last.pt").read_bytes() == checkpoint(1)


@pytest.mark.parametrize(
    ("name", "is_open", "waited", "waits"),
    [
        ("history.json", False, 1, True),
        ("history.json", False, 11, False),
        ("model.pt", True, 11, True),
        ("train.log", True, 0, False),
    ],
)
def test_only_a_checkpoint_that_is_being_written_holds_up_the_rest(name, is_open, waited, waits):
    changed = {name: PathEntry("file", 5, 100 * 10**9)}
    assert readiness.should_wait(changed, [name] * is_open, now=100, waited=waited) == waits


@sqlite_only
@one_isolation
def test_a_file_that_is_rewritten_while_it_is_sent_is_stored_as_it_was(next_attempt, api):
    attempt = next_attempt(on_piece=lambda: attempt.write({"model.pt": b"2"}))
    attempt.write({"model.pt": b"1" * (limits.PIECE_BYTES + 1)})
    with attempt.syncing():
        assert eventually(attempt.stored) == {"model.pt": limits.PIECE_BYTES + 1}


def test_a_truncated_file_is_incomplete(tmp_path):
    write_tree(tmp_path, {"state": "", "a.pt": checkpoint(9)[:-30], "b.pt": checkpoint(9)})
    changed = {file.name: entry_at(file) for file in write_tree(tmp_path, {"done": ""}).iterdir()}
    assert set(readiness.incomplete_files(tmp_path, changed, {"state": PathEntry("file", 5)})) == {
        "state",
        "a.pt",
    }


@sqlite_only
@one_isolation
def test_an_image_keeps_each_version_with_its_step(next_attempt, api):
    attempt = next_attempt()
    with attempt.syncing() as sync:
        for step in (10, 20):
            attempt.write({"sample.png": "x" * step})
            at = (attempt.workspace.output / "sample.png").stat().st_mtime
            sync.steps.record(
                Metrics(names=["a"], counts=[1], steps=[step], times=[at], values=[1])
            )
            eventually(lambda step=step: attempt.stored().get("sample.png") == step)
    listed = api.http.get(f"/runs/{attempt._run_id}/files").json()
    assert [(file["step"], file["size"]) for file in listed] == [(10, 10), (20, 20)]


@sqlite_only
@one_isolation
def test_a_later_fold_does_not_replace_what_the_first_one_saved(next_attempt):
    attempt = next_attempt()
    attempt.write({"model.pt": "1"})
    attempt.end()
    attempt.store.record_saved(["model.pt"])
    attempt.store.protect_saved = True
    attempt.write({"model.pt": "22"})
    assert attempt.end() == {"model.pt": 1, "output/model.pt": 2}
    assert (next_attempt().workspace.output / "model.pt").read_text() == "22"


@sqlite_only
@one_isolation
def test_small_files_past_the_limit_are_packed_and_come_back(next_attempt, monkeypatch):
    monkeypatch.setattr(naming, "_MAX_NAMES", 5)
    attempt = next_attempt()
    attempt.write({"model.pt": "1"} | {f"rows/{number}.json": str(number) for number in range(9)})
    assert attempt.end().keys() == {"model.pt", "rows/json-files.tar"}
    assert (next_attempt().workspace.output / "rows/7.json").read_text() == "7"


@sqlite_only
@one_isolation
def test_outside_links_pipes_credentials_and_other_users_files_are_not_stored(next_attempt):
    attempt = next_attempt()
    attempt.write({"3.pt": "333", "a\nb": "1", ".netrc": "password"})
    code = f"os.symlink({__file__!r}, 'outside'); os.mkfifo('pipe')"
    run_in(attempt.workspace, code)
    assert attempt.end() == {"3.pt": 3, "a%0Ab": 1}
    theirs = next_attempt(owner=-1)
    theirs.write({"theirs": "1"})
    with pytest.raises(PermissionError):
        theirs.end()


@given(st.lists(st.text("a.\\:\n \udcff", min_size=1, max_size=3), min_size=1, max_size=3))
def test_any_file_gets_a_name_that_can_be_stored(tmp_path_factory, parts):
    folder = tmp_path_factory.getbasetemp()
    key = "/".join(["output", *(part for part in parts if part.strip(".")), "x"])
    name = naming.default_name(Workspace(folder, folder, folder), key)
    assert check_name(name) == name
