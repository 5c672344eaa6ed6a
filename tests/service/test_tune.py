"""Studies on real workers."""

import json

import pytest

import trainprobe as tp
from tests.support import eventually, write_tree
from tests.support.api import postgres_only
from tests.support.service import TOKEN, clean_environment, cli
from tests.support.toys import SOURCE

#: While a file is there, a trial that is not the user's own waits.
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
