"""What is stored of an output folder, and when."""

import os
import time

import pytest

from tests.support import write_tree
from tests.support.api import sqlite_only
from tests.support.service import TOKEN
from trainprobe_client.files.uploading import Uploader
from trainprobe_client.transport import Transport
from trainprobe_common.credentials import Credentials
from trainprobe_worker.launched.output import OutputFolder

pytestmark = sqlite_only


@pytest.fixture
def store(api, tmp_path):
    """Writes files as of a time, stores the folder, and gives the sizes on the server."""
    run_id, output = api.launch(), OutputFolder(tmp_path)
    transport = Transport(Credentials(api.url, TOKEN))

    def write_and_store(files, written_at=0, busy_at=None, **options):
        write_tree(tmp_path, files)
        for name in files:
            os.utime(tmp_path / name, (written_at, written_at))
        output.store(Uploader(transport, run_id, **options), (None, False), busy_at)
        return {file.path: file.size for file in api.client.files(run_id)}

    return write_and_store


def test_a_checkpoint_that_is_being_written_leaves_the_last_one_whole(store, tmp_path):
    before = store({"1/weights": "1", "last.pt": "1", "train.log": "1"})
    (tmp_path / "1/weights").unlink()
    write_tree(tmp_path, {"2/config": "22"})
    os.utime(tmp_path / "2/config", (50, 50))
    busy = {"2/weights": "2", "last.pt": "22", "train.log": "22"}
    assert store(busy, 100, busy_at=100.1) == before | {"train.log": 2}
    assert store({}, busy_at=time.time()) == {
        "2/config": 2,
        "2/weights": 1,
        "last.pt": 2,
        "train.log": 2,
    }


def test_a_file_that_changes_while_it_is_read_is_not_stored(store, tmp_path):
    assert store({"a.pt": "1"}, on_piece=lambda: (tmp_path / "a.pt").write_text("22")) == {}


def test_links_lead_nowhere_outside_and_odd_files_stop_nothing(store, tmp_path):
    (tmp_path / "outside").symlink_to(__file__)
    (tmp_path / "last.pt").symlink_to("3.pt")
    os.mkfifo(tmp_path / "pipe")
    assert store({"3.pt": "333", "a\nb": "1"}) == {"3.pt": 3, "last.pt": 3}
    with pytest.raises(PermissionError):
        store({"theirs": "1"}, owner=os.getuid() + 1)
