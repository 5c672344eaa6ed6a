"""Launched runs, on real workers."""

import json
import shlex
import signal

import pytest
import torch

import trainprobe as tp
from tests.support import eventually, write_tree
from tests.support.api import postgres_only, sqlite_only
from tests.support.service import TOKEN, clean_environment, cli, trainprobe
from tests.support.toys import SOURCE

#: Launched afresh, it hangs after its first save.
TRAIN = """
import argparse, os, time, torch
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=1e-4)
args = parser.parse_args()
torch.manual_seed(0)
x = torch.randn(8192, 8)
data = torch.utils.data.TensorDataset(x, (x[:, :3] - x[:, 3:6]).argmax(1))
loader = torch.utils.data.DataLoader(data, 32, shuffle=True)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 3))
optimizer = torch.optim.Adam(model.parameters(), args.lr)
file, first = "model.pt", 0
if os.path.exists(file):
    state = torch.load(file)
    model.load_state_dict(state["model"])
    first = state["epochs"]
for epoch in range(first, 2):
    for inputs, targets in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), targets).backward()
        optimizer.step()
    torch.save({"model": model.state_dict(), "epochs": epoch + 1, "first": first}, file)
    if os.environ.get("TRAINPROBE_ATTEMPT") == "1":
        time.sleep(600)
"""
RANKS = """
import torch, torch.distributed as dist
from trainprobe_client import track
dist.init_process_group("gloo")
with track(project="ranks", config={"lr": 0.5}) as run:
    dist.all_reduce(total := torch.ones(1))
    run.log({"ranks": total})
    open("note.txt", "w").write("hello")
    run.save("note.txt")
dist.destroy_process_group()
"""
#: It crashes in its second fold. Restarted, it goes back to step 1 in each.
FOLDS = """
import os
from trainprobe_client import track
restarts = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
for fold in range(3):
    with track(f"fold {fold}", config={"fold": fold}) as run:
        for step in range(1, 3) if restarts else range(5):
            run.log({"loss": 10 * fold + restarts}, step=step)
        assert restarts or not fold
        run.save(__file__)
"""
SAVES_ON_SIGTERM = """
import os, pathlib, signal, sys, threading, time
for _ in range(8):  # as torch has, and any of them could take the signal
    threading.Thread(target=time.sleep, args=[600], daemon=True).start()
file = pathlib.Path(sys.argv[1], "count")
count = int(file.read_text()) if file.exists() else 0
def save(*_):
    time.sleep(2)
    file.write_text(str(count + 1))
    sys.exit()
signal.signal(signal.SIGTERM, save)
print("at", count)
time.sleep(600)
"""
WRITES_SLOWLY = """
import sys, time
with open("model.pt", "wb", buffering=0) as file:
    print(sys.argv)
    for _ in range(30):
        file.write(b"x")
        time.sleep(0.1)
time.sleep(600)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(write_tree(tmp_path / "project", {"train.py": TRAIN}))
    return tmp_path / "project"


@postgres_only
def test_a_checkups_advice_is_launched_and_resumes_on_another_worker(workers, project, webhook):
    client, env = workers.client, clean_environment(url=workers.url, token=TOKEN)
    first = workers.start_worker("--name", "first", output_seconds=0.5)
    body = {"url": webhook.url, "label": "chat", "events": ["finished"]}
    checkup = client.wait(client.submit("train.py", tp.Checkup(budget=0.4)).id)
    advised = client.report(checkup.id).recipe.command
    workers.http.post("/api/v1/destinations", json=body)

    run_id = cli("launch", "--recipe", checkup.id, "--watch", "-d", env=env).stdout.strip()
    eventually(lambda: client.files(run_id) and client.get(run_id).activity == "step 255", 120)
    for process in first.family():
        process.kill()
    workers.start_worker("--name", "second")
    run = client.wait(run_id, 120)

    assert (run.state, run.attempt, run.recipe) == ("succeeded", 2, checkup.id)
    assert shlex.join(run.probe["command"]) == advised
    assert [each.id for each in client.list(parent=checkup.id).runs] == [run_id]
    series = client.report(run_id).series
    assert series["watch/loss"]["step"] == list(range(512))
    assert series["watch/loss"]["value"][256] < series["watch/loss"]["value"][0] / 2
    assert max(series["watch/lr"]["value"]) == pytest.approx(float(advised.split()[-1]))
    assert "0.weight" in series["monitor/layers"]["layer"]
    assert [file.name for file in project.iterdir()] == ["train.py"]
    state = torch.load(client.download(run_id, "model.pt", project))
    assert (state["first"], state["epochs"]) == (1, 2)
    assert eventually(webhook.titles) == ["train.py #1 has finished"]


@pytest.mark.full
@sqlite_only
def test_torchrun_takes_two_slots_and_tracks_into_the_same_run(workers, project):
    write_tree(project, {"ranks.py": RANKS})
    workers.start_worker("--cpu-slots", "2")
    command = "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 ranks.py"
    run = workers.client.wait(workers.client.launch(command, gpus=2).id, 180)
    assert (run.state, run.values, run.params) == ("succeeded", {"ranks": 2}, {"lr": 0.5})
    assert [file.path for file in workers.client.files(run.id)] == ["note.txt"]
    assert workers.client.list(q="max.ranks=2", project="ranks").total == 1
    assert workers.client.list().total == 1


@pytest.mark.full
@sqlite_only
def test_a_job_saves_when_paused_when_its_worker_stops_and_when_cancelled(workers, project):
    write_tree(project, {"job.py": SAVES_ON_SIGTERM})
    client, worker = workers.client, workers.start_worker(silence_seconds=0.1)
    run_id = client.launch(["sh", "-c", "python job.py {output}; true"]).id

    def reaches(count):
        eventually(lambda: f"at {count}" in client.logs(run_id))

    reaches(0)
    slot = f"/api/v1/slots/{workers.http.get('/api/v1/workers').json()['slots'][0]['key']}"
    workers.http.patch(slot, json={"mode": "paused"})
    eventually(lambda: client.get(run_id).state == "queued")
    workers.http.patch(slot, json={"mode": "active"})
    reaches(1)
    worker.stop(signal.SIGTERM)
    workers.start_worker()
    reaches(2)
    client.cancel(run_id)
    assert client.wait(run_id).state == "cancelled"
    assert client.download(run_id, "count").read_text() == "3"


@pytest.mark.full
@sqlite_only
def test_a_finished_model_survives_a_worker_restart_while_the_server_is_down(
    team, project, tmp_path
):
    go = tmp_path / "go"
    waits = f"echo begun; until [ -e {go} ]; do sleep 0.1; done"
    command = f"{waits}; echo $TRAINPROBE_ATTEMPT > model.pt"
    client, worker = team.client, team.start_worker()
    run_id = client.launch(["sh", "-c", command]).id
    eventually(lambda: "begun" in client.logs(run_id))
    team.server.stop(signal.SIGKILL)
    go.touch()
    [record] = team.folder.glob("home/jobs/*/unstored.json")
    eventually(lambda: '"has_succeeded":true' in record.read_text())
    for process in worker.family():
        process.kill()
    team.start_server()
    team.start_worker()
    assert client.wait(run_id, 120).state == "succeeded"
    assert client.download(run_id, "model.pt").read_text() == "1\n"
    eventually(lambda: not record.parent.exists())


def test_a_cancel_lets_a_write_end_and_the_console_masks_secrets(laptop, project):
    write_tree(project, {"job.py": WRITES_SLOWLY})
    exits_with_1 = "trap 'kill $!; exit 1' TERM; python job.py $0 $1 & wait"  # as torchrun does
    run_id = laptop.client.launch(["sh", "-c", exits_with_1, "--api-key", "hunter2-and-more"]).id
    assert "'[masked]'" in eventually(lambda: laptop.client.logs(run_id))
    laptop.client.cancel(run_id)
    assert laptop.client.wait(run_id).state == "cancelled"
    assert [file.size for file in laptop.client.files(run_id)] == [30]


@sqlite_only
def test_half_a_file_is_not_stored_while_a_launcher_outlives_its_writer(workers, project):
    write_tree(project, {"job.py": WRITES_SLOWLY.replace("range(30)", "range(3000)")})
    workers.start_worker(output_seconds=0.1)
    dies = "python job.py & until [ -s model.pt ]; do sleep 0.1; done; sleep 3; kill -9 $!"
    run = workers.client.wait(workers.client.launch(["sh", "-c", f"{dies}; sleep 3; exit 1"]).id)
    assert (run.state, workers.client.files(run.id)) == ("failed", [])


def test_a_cancel_finds_the_gap_between_two_saves(laptop, project):
    saves = "while True: open('model.pt', 'wb').write(bytes(10**7)); print(sum(range(10**5)))"
    run_id = laptop.client.launch(["python", "-c", saves]).id
    eventually(lambda: laptop.client.logs(run_id))
    laptop.client.wait(laptop.client.cancel(run_id).id)
    assert [file.size for file in laptop.client.files(run_id)] == [10**7]


@sqlite_only
def test_full_storage_is_reported_and_the_files_follow_when_there_is_room(workers, project):
    workers.server.settings.files_gb_per_user, client = 0.001, workers.client
    workers.start_worker(output_seconds=0.2)
    writes = ["sh", "-c", "head -c 600000 /dev/urandom > model.pt"]
    first, second = (client.wait(client.launch(writes).id).id for _ in range(2))
    [finding] = client.report(second).findings
    assert "the quota is 1 MB" in finding.message and client.files(second) == []
    client.delete(first)
    assert eventually(lambda: client.files(second))[0].size == 600_000


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["./fails.sh"], "exited with status 3. Its last line: no data"),
        (["pyton", "x"], "`pyton` cannot be started"),
        (
            ["python", "-c", "import trainprobe_client as c; c.track(); 1 / 0"],
            "1. ZeroDivisionError",
        ),
    ],
)
def test_a_failed_command_reports_its_cause(laptop, project, command, cause):
    write_tree(project, {"fails.sh": "#!/bin/sh\necho no data\nexit 3"})
    run = laptop.client.wait(laptop.client.launch(command).id)
    assert run.state == "failed"
    assert cause in run.failure.cause


def test_further_blocks_are_children_and_each_resumes_when_torchrun_restarts(laptop, project):
    write_tree(project, {"folds.py": FOLDS})
    client = laptop.client
    command = "torchrun --standalone --local-addr 127.0.0.1 --max-restarts 1 folds.py"
    job = client.wait(client.launch(command).id, 180)
    children = client.list(parent=job.id).runs
    curves = {
        (run.params["fold"], run.state): client.report(run.id).series["loss"]["value"]
        for run in (job, *children)
    }
    expected = [[0, 1, 1], [10, 11, 11], [21, 21]]
    assert curves == {(fold, "succeeded"): curve for fold, curve in enumerate(expected)}
    saved = {"folds.py", *(f"{run.id}/folds.py" for run in children)}
    assert {file.path for file in client.files(job.id)} == saved


def test_a_probe_starts_from_a_stored_file(laptop, project):
    save = "import sys, torch, work; m = work.workload()['model']; m[2].bias.data[0] = 99"
    write_tree(project, {"work.py": SOURCE})
    words = ["python", "-c", f"{save}; torch.save(m.state_dict(), sys.argv[1])", "{output}/m.pt"]
    started = trainprobe("launch", "-d", "--json", "--", *words, env=laptop.env)
    run_id = laptop.client.wait(json.loads(started.stdout)["id"]).id
    assert "m.pt" in cli("files", run_id, env=laptop.env).stdout
    probe = laptop.client.submit("work.py", tp.LrRange(steps=3, checkpoint=f"run:{run_id}/m.pt"))
    assert laptop.client.report(laptop.client.wait(probe.id).id).series["range"]["loss"][0] > 30


SLOPE = """
import torch
weight = torch.zeros(1, requires_grad=True)
optimizer = torch.optim.SGD([weight], 0.001)
for _ in range(4):
    optimizer.zero_grad(), (-weight).backward(), optimizer.step()
print("moved", weight.item())
"""


@pytest.mark.full
@sqlite_only
def test_flags_apply_to_a_launch_its_rerun_and_an_exec_inside_it(workers, project):
    write_tree(project, {"slope.py": SLOPE})
    client, env = workers.client, clean_environment(url=workers.url, token=TOKEN)
    workers.start_worker()
    words = "--lr 4 -d -- trainprobe exec --decay linear --run-steps 4 -- python slope.py"
    first = cli("launch", *words.split(), env=env).stdout.strip()
    for run_id in (first, client.launch(repeat=first).id):
        run = client.wait(run_id, 120)
        assert run.params["applied"] == {"lr": 4, "decay": "linear", "run_steps": 4}
        assert "moved 10.0" in cli("logs", run_id, env=env).stdout and run.state == "succeeded"
    idle = client.wait(client.launch("true", clip=1).id)
    assert idle.state == "failed" and "not applied" in idle.failure.cause
