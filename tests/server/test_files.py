import hashlib
import ntpath
import posixpath
import random
import shutil
from pathlib import Path

import fsspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trainprobe as tp
from tests.support.api import bearer, sqlite_only
from tests.support.service import TOKEN, clean_environment, cli
from trainprobe_client import ClientError, Refused, track
from trainprobe_common import limits
from trainprobe_common.limits import PIECE_BYTES
from trainprobe_common.stored_files import check_name, join_pieces, split_pieces
from trainprobe_server.errors import Unavailable
from trainprobe_server.store import backup
from trainprobe_server.store.db.database import Database
from trainprobe_server.store.files.file_store import FileStore

LARGE = random.Random(0).randbytes(2 * PIECE_BYTES + 5)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_with_files(api, files, **options):
    with track(url=api.url, token=TOKEN, console=False, **{"exit_seconds": 60} | options) as run:
        for name, content in files:
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_bytes(content)
            run.log({"loss": 1})
            run.save(name)
    return run.id


def objects(api):
    system, root = fsspec.url_to_fs(api.settings.files)
    system.invalidate_cache()
    return system.find(root)


def test_an_unchanged_piece_is_stored_once_and_deleting_frees_it(api):
    run_id = run_with_files(api, [("a.pt", LARGE), ("b.pt", LARGE[:-1]), ("empty", b"")])
    sizes = {file.path: file.size for file in api.client.files(run_id)}
    assert sizes == {"a.pt": len(LARGE), "b.pt": len(LARGE) - 1, "empty": 0}
    assert len(objects(api)) == 4
    assert (api.client.download(run_id, to="all") / "b.pt").read_bytes() == LARGE[:-1]
    api.client.delete_files(run_id, "b.pt")
    assert len(objects(api)) == 3
    api.client.delete(run_id)
    assert objects(api) == []


@pytest.mark.full
@sqlite_only
def test_files_can_be_stored_in_s3(make_api, s3, monkeypatch):
    for name, value in s3.items():
        monkeypatch.setenv(name, value)
    api = make_api(files_url="s3://team/files")
    run_id = run_with_files(api, [("a.pt", LARGE)])
    assert api.client.download(run_id, "a.pt", "copy").read_bytes() == LARGE
    assert len(objects(api)) == 3
    api.client.delete(run_id)
    assert objects(api) == []

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "limited")
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    FileStore("s3://team/files").check()
    with pytest.raises(Unavailable, match=r"could not write.*Access Denied"):
        FileStore("s3://team/other").check()


@sqlite_only
def test_an_interrupted_upload_creates_no_file_and_can_resume(api):
    run_id = run_with_files(api, [])
    first, second = (
        hashlib.sha256(LARGE[at:][:PIECE_BYTES]).hexdigest() for at in (0, PIECE_BYTES)
    )
    assert api.http.put(f"/runs/{run_id}/pieces/{first}", content=LARGE[:PIECE_BYTES]).is_success
    assert api.http.put(f"/runs/{run_id}/pieces/{second}", content=b"cut").status_code == 422
    added = {"add": [{"path": "a.pt", "pieces": [first, second]}]}
    assert api.http.patch(f"/runs/{run_id}/files", json=added).status_code == 409
    assert api.client.files(run_id) == []
    run_with_files(api, [("a.pt", LARGE)], resume=run_id)
    assert len(objects(api)) == 3


@sqlite_only
def test_a_download_is_checked_and_resumes(api):
    run_id = run_with_files(api, [("a.pt", LARGE)])
    pieces = {Path(name).read_bytes(): Path(name) for name in objects(api)}
    pieces[LARGE[-5:]].write_bytes(b"wrong")
    with pytest.raises(ClientError, match="fails its checksum"):
        api.client.download(run_id, "a.pt", "copy")
    assert not Path("copy").exists()
    pieces.pop(LARGE[-5:]).write_bytes(LARGE[-5:])
    for fetched in pieces.values():
        fetched.unlink()
    assert api.client.download(run_id, "a.pt", "copy").read_bytes() == LARGE


@sqlite_only
def test_files_support_ranges_and_cannot_run_scripts(api):
    run_id = run_with_files(api, [("a.pt", LARGE), ('x".svg', b"<svg onload=alert(1)>")])
    wanted = {"Range": f"bytes={PIECE_BYTES - 2}-{PIECE_BYTES + 1}"}
    part = api.http.get(f"/runs/{run_id}/file?path=a.pt", headers=wanted)
    assert (part.status_code, part.content) == (206, LARGE[PIECE_BYTES - 2 : PIECE_BYTES + 2])
    headers = api.http.get(f"/runs/{run_id}/file", params={"path": 'x".svg'}).headers
    assert headers["content-type"] == "application/octet-stream"
    assert headers["content-disposition"] == "attachment; filename*=UTF-8''x%22.svg"
    assert "sandbox" in headers["content-security-policy"]


@sqlite_only
def test_an_image_keeps_each_step_and_another_file_its_last(api):
    run_id = run_with_files(
        api, [("x.png", b"1"), ("x.png", b"22"), ("x.pt", b"1"), ("x.pt", b"333")]
    )
    listed = [
        (f["path"], f["step"], f["size"]) for f in api.http.get(f"/runs/{run_id}/files").json()
    ]
    assert listed == [("x.png", 0, 1), ("x.png", 1, 2), ("x.pt", 3, 3)]


@sqlite_only
def test_old_images_are_thinned_and_do_not_count_as_files(api, monkeypatch):
    monkeypatch.setattr(limits, "FILES_PER_RUN", 2)
    monkeypatch.setattr(limits, "OLD_IMAGES_PER_RUN", 4)
    run_id = run_with_files(
        api, [*(("x.png", b"x" * size) for size in range(1, 10)), ("model.pt", b"1")]
    )
    model, *images = api.http.get(f"/runs/{run_id}/files").json()
    assert (model["path"], images[-1]["size"]) == ("model.pt", 9)
    assert 2 < len(images) <= 5


@given(st.lists(st.binary(max_size=9), min_size=1, max_size=4), st.integers(1, 30))
def test_joined_pieces_round_trip_and_a_truncated_body_is_refused(contents, cut):
    pieces = {hashlib.sha256(content).hexdigest(): content for content in contents}
    assert split_pieces(join_pieces(pieces)) == pieces
    with pytest.raises(ValueError, match=r"checksum|whole pieces"):
        split_pieces(join_pieces(pieces)[:-cut])


@sqlite_only
def test_past_the_quota_files_wait_for_sync(make_api, tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINPROBE_HOME", str(tmp_path / "home"))
    api = make_api(files_gb_per_user=0.02)
    old, new = (
        run_with_files(api, [("a.pt", LARGE)]),
        run_with_files(api, [("b.pt", LARGE)], exit_seconds=2),
    )
    env = clean_environment(home=tmp_path / "home", url=api.url, token=TOKEN)
    assert "the quota is 20" in cli("sync", env=env).stdout
    waiting = tmp_path / "home/spool/files"
    shutil.copytree(waiting / new, waiting / old, dirs_exist_ok=True)
    api.client.delete(old)
    synced = cli("sync", env=env)
    assert f"{new}: files sent." in synced.stdout
    assert f"{old}: files dropped." in synced.stdout
    assert (synced.returncode, (waiting / old).exists()) == (0, False)
    assert cli("download", new, env=env).stdout.strip() == new
    assert Path(new, "b.pt").read_bytes() == LARGE


def test_a_backup_holds_the_files(api, make_api, tmp_path):
    run_id = run_with_files(api, [("out/a.pt", LARGE)])
    backup.backup(api.database, Path("all.zip"), FileStore(api.settings.files))
    there = {"database_url": f"sqlite:///{tmp_path}/new.db", "files_url": str(tmp_path / "new")}
    backup.restore(Database(there["database_url"]), Path("all.zip"), FileStore(there["files_url"]))
    assert make_api(**there).client.download(run_id, "out/a.pt", "copy").read_bytes() == LARGE


@sqlite_only
def test_only_the_owner_and_the_latest_attempt_may_write(api):
    run_id, attempt, other = api.launch(), api.claim(), api.launch()

    def status(run_id, token):
        body = {"add": [{"path": "a", "pieces": []}]}
        return api.http.patch(f"/runs/{run_id}/files", json=body, headers=bearer(token)).status_code

    assert [status(run_id, attempt.token), status(other, attempt.token)] == [204, 401]
    assert status(run_id, api.add_user("ann")) == 403
    attempt.end("released")
    assert status(run_id, attempt.token) == 204  # its worker may still hold files
    assert api.claim().run_id == run_id
    assert status(run_id, attempt.token) == 401


@sqlite_only
def test_a_checkpoint_that_is_not_stored_is_refused_at_once(api):
    run_id = run_with_files(api, [("model.pt", b"1")])
    with pytest.raises(Refused, match=r"Did you mean `model\.pt`"):
        api.client.submit("fashion", tp.LrRange(checkpoint=f"run:{run_id}/modle.pt"))


@given(st.lists(st.sampled_from(["a", ".", "..", "/", "\\", ":", "\n"]), max_size=6).map("".join))
def test_a_name_that_is_accepted_stays_in_its_folder(name):
    try:
        check_name(name)
    except ValueError:
        return
    for system, root in ((posixpath, "/run/"), (ntpath, "c:\\run\\")):
        assert system.normpath(system.join(root, name)).startswith(root)
