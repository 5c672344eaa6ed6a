"""Each point reaches the server from the spool exactly once, or its loss is reported."""

import contextlib
import resource

import pytest

from tests.support.api import Api, sqlite_only
from tests.support.service import TOKEN, clean_environment, cli
from tests.support.toys import codes
from tests.support.tracking import RUN, script, series
from trainprobe.home import data_folder
from trainprobe.reporting.events import Rows
from trainprobe_client.sending import spool
from trainprobe_common.errors import Unreachable
from trainprobe_server.store import backup
from trainprobe_server.store.db.database import Database

pytestmark = sqlite_only


def log_each(process, steps):
    for step in steps:
        process.log([step])
    return process


def test_a_backlog_goes_in_one_request(api, node):
    log_each(node.start(), range(300)).end().send()
    assert node.line.batches == 1
    assert api.state(RUN) == "succeeded"
    assert series(api, RUN)["step"] == list(range(300))


def test_a_lost_response_duplicates_nothing_even_if_the_backlog_has_grown(api, node):
    process = log_each(node.start(), [1, 2, 3])
    node.line.loses_response = True
    with pytest.raises(Unreachable):
        process.send()
    log_each(process, [4, 5]).send()
    assert series(api, RUN)["step"] == [1, 2, 3, 4, 5]


def test_a_refused_batch_does_not_block_later_ones(api, node, caplog):
    node.start().log([1]).write(Rows(series="loss", text={"step": ["no number"]})).log([3]).send()
    assert series(api, RUN)["step"] == [1, 3]
    assert codes(api.client.report(RUN)) == ["points_lost"]
    assert "refused some points" in caplog.text


def test_batches_too_large_to_join_are_sent_separately(api, node):
    node.start().log(range(10_000)).log(range(10_000, 20_000)).send()
    assert node.line.batches == 2
    assert series(api, RUN)["step"] == list(range(20_000))


def test_only_the_batch_that_a_crash_cut_short_is_lost(api, node):
    node.start().log([1]).log([2]).die()
    [file] = node.folder.glob("*.jsonl")
    file.write_bytes(file.read_bytes()[:-20])
    assert node.sync()[RUN].error is None
    assert series(api, RUN)["step"] == [1]


@contextlib.contextmanager
def restored_from(api, file):
    """Restart the server at the same address, restored from this backup."""
    api.stop()
    url = f"sqlite:///{file.parent}/restored.db"
    backup.restore(Database(url), file)
    with contextlib.closing(Api(database_url=url, port=api.settings.port)) as restored:
        yield restored


@pytest.mark.parametrize("had_begun", [True, False])
def test_a_live_run_resends_points_after_the_server_is_restored(api, node, tmp_path, had_begun):
    process = node.start().log([0])
    if had_begun:
        process.send()
    backup.backup(api.database, tmp_path / "backup.zip")
    process.log([1]).send()
    with restored_from(api, tmp_path / "backup.zip") as restored:
        process.log([2]).end().send()
        assert series(restored, RUN)["step"] == [0, 1, 2]
        assert restored.state(RUN) == "succeeded"


def test_points_in_neither_the_backup_nor_the_spool_are_reported_lost(
    api, node, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(spool, "_KEPT_BYTES", 0)
    process = node.start().log([0]).send()
    backup.backup(api.database, tmp_path / "backup.zip")
    process.log([1]).send()
    with restored_from(api, tmp_path / "backup.zip") as restored:
        process.log([2]).end().send()
        assert series(restored, RUN)["step"] == [0, 2]
        assert codes(restored.client.report(RUN)) == ["points_lost"]
    assert "were lost: the server went back to a backup" in caplog.text


def fill_the_disk(api, **options):
    """Log 300 points that fit on the disk and 700 that do not. Return the run's id."""
    body = f"""
import resource
from trainprobe_client.tracking import spool_folder
print(run.id)
for step in range(300): run.log({{'loss': 1}})
[file] = spool_folder().glob('*.jsonl')
while str(299.0) + ']' not in file.read_text(): time.sleep(0.02)
resource.setrlimit({resource.RLIMIT_FSIZE}, (file.stat().st_size,) * 2)
for step in range(700): run.log({{'loss': 1}})
"""
    return script(api, body, **options).communicate()[0].strip()


def test_a_full_disk_loses_nothing_while_the_server_answers(api):
    assert series(api, fill_the_disk(api))["step"] == list(range(1000))


def test_sync_reports_how_many_points_a_full_disk_lost(api):
    api.stop()
    run_id = fill_the_disk(api, exit_seconds=0)
    api.start()
    synced = cli("sync", env=clean_environment(url=api.url, token=TOKEN, home=data_folder()))
    assert "incomplete. The last 700 points" in synced.stdout
    assert synced.returncode == 1
    assert series(api, run_id)["step"] == list(range(300))
    assert codes(api.client.report(run_id)) == ["points_lost"]
