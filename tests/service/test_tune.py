"""Studies on real workers."""

import json

import pytest

import trainprobe as tp
from tests.support import eventually, write_tree
from tests.support.api import postgres_only
from tests.support.scripts import EPOCHS, SET_UP
from tests.support.service import TOKEN, clean_environment, cli
from tests.support.toys import SOURCE

#: While the gate file exists, every trial but the baseline waits.
WAITS = SOURCE.replace("train=train,", "train=train, steps=12,").replace(
    "pass  # trouble",
    "pass\n        while width < 16 and os.path.exists({gate!r}): time.sleep(0.1)",
)


@pytest.mark.full
@postgres_only
def test_no_trial_is_lost_or_counted_twice_when_a_worker_and_the_server_are_killed(team, tmp_path):
    client, gate = team.client, write_tree(tmp_path, {"gate": ""}) / "gate"
    project = write_tree(tmp_path / "project", {"work.py": WAITS.format(gate=str(gate))})
    worker, env = team.start_worker(), clean_environment(url=team.url, token=TOKEN)
    words = ["tune", "work.py", "--space", "width=1,2", "--budget", "5", "--detach", "--json"]
    study = json.loads(cli(*words, cwd=project, env=env).stdout)["id"]
    [caught] = eventually(lambda: client.list(q="width<16", state="running").runs, 120)
    for process in [*worker.family(), *team.server.family()]:
        process.kill()
    gate.unlink()
    team.start_server()
    team.start_worker()

    assert client.wait(study, 200).state == "succeeded"
    assert client.get(caught.id).attempt == 2
    report, alone = client.report(study), tp.run(project / "work.py", tp.Tune(space="width=1,2"))
    assert report.values == alone.values
    assert report.series["trials"]["score"] == alone.series["trials"]["score"]
    assert client.list(parent=study).total == 1 + len(alone.series["trials"]["score"])


READS_A_CONFIG = (
    SET_UP
    + """
import json
scale = json.load(open("config.json"))["data"]["scale"]
x *= scale
"""
)


@pytest.mark.full
def test_a_probe_tunes_a_key_of_the_config_and_leaves_the_file(tmp_path, monkeypatch):
    config = '{"data": {"scale": 0}}'
    files = {"train.py": READS_A_CONFIG + EPOCHS, "config.json": config}
    monkeypatch.chdir(write_tree(tmp_path, files))
    report = tp.run(
        tp.Script("train.py", "--lr 0.3"), tp.Tune(space="scale=0,1.00", budget=2), cache=True
    )
    assert report.recipe.edits[0] == "In config.json, set `data.scale` to 1.00."
    assert report.recipe.edited_run.configs == {"config.json": {"data.scale": "1.00"}}
    assert report.values["check/best"] < 0.8 * report.values["check/own"]
    assert (tmp_path / "config.json").read_text() == config


@pytest.mark.full
def test_a_script_is_tuned_by_the_metric_that_it_logs(laptop, tmp_path):
    logs = """
from torch.utils.tensorboard import SummaryWriter
with SummaryWriter() as board:
    for epoch in range(args.epochs):
        for batch in train:
            learn(*batch)
        board.add_scalar("val/gain", -evaluate(), epoch)
"""
    files = {"train.py": READS_A_CONFIG + logs, "config.json": '{"data": {"scale": 0}}'}
    words = ["tune", "train.py", "--maximize", "val/gain", "--budget", "3", "--json"]
    words += ["--space", "scale=0,1", "--", "--epochs", "8", "--lr", "0.3"]
    env = clean_environment(url=laptop.url, token=TOKEN)
    done = cli(*words, cwd=write_tree(tmp_path, files), env=env)
    report = tp.Report.model_validate_json(done.stdout)
    assert report.recipe.edits[:2] == [
        "In config.json, set `data.scale` to 1.",
        "Then run `python train.py --epochs 8 --lr 0.3`.",
    ]
    assert report.series["trials"]["kind"][0] == "1/2 of the run"
    assert report.values["check/best"] > report.values["check/own"] + 0.5
