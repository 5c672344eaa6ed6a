"""From a user's file to its report, through `trainprobe up`."""

import json
import subprocess

import trainprobe as tp
from tests.support import eventually, write_tree
from tests.support.service import TOKEN, cli, trainprobe
from tests.support.toys import SOURCE, source_with, timeless
from trainprobe_client.bundle import Bundle

PROJECT = {
    ".gitignore": "data/\n",
    ".env": "SECRET=1",
    "data/scale.txt": "2",
    "lab/__init__.py": "",
    "lab/shapes.py": "WIDTH = 8\n",
    "lab/exp/__init__.py": "",
    "lab/exp/sibling.py": "CLASSES = 3\n",
    "lab/exp/my trainé.py": "\ufeff"
    + """\
import os, torch
from torch.utils.data import DataLoader, Dataset
import sibling
from lab import shapes
from ..shapes import WIDTH

class Rows(Dataset):
    def __len__(self):
        return 4096

    def __getitem__(self, index):
        x = torch.randn(WIDTH, generator=torch.Generator().manual_seed(index))
        return x, x[: sibling.CLASSES].argmax()

def workload():
    print("scale", open("../data/scale.txt").read(), "in", os.path.basename(os.getcwd()))
    print("variables", sorted(name for name in os.environ if "TRAINPROBE" in name))
    model = torch.nn.Linear(shapes.WIDTH, sibling.CLASSES)
    train = DataLoader(Rows(), 32, num_workers=1, multiprocessing_context="spawn")
    optimizer = torch.optim.Adam(model.parameters())
    return dict(model=model, optimizer=optimizer, train=train, loss=torch.nn.CrossEntropyLoss())
""".replace("\n", "\r\n"),
}


def test_submit_prints_the_report_that_the_library_gives(laptop, tmp_path):
    write_tree(tmp_path, {"train.py": source_with("print('hello')")})
    flags = ["--steps", "60", "--seed", "3", "-p", "width=24", "--json", "--no-cache"]
    done = trainprobe("submit", "lr-range", "train.py", *flags, cwd=tmp_path, env=laptop.env)

    assert done.returncode == 0, done.stderr
    assert "Uploading 1 file" in done.stderr and f"{laptop.url}/runs/" in done.stderr
    assert "hello" in done.stderr
    here = tp.run(tmp_path / "train.py", tp.LrRange(steps=60), seed=3, params={"width": 24})
    assert json.loads(timeless(tp.Report.model_validate_json(done.stdout))) == json.loads(
        timeless(here)
    )


def test_a_real_project_runs_as_it_does_in_the_shell(laptop, tmp_path):
    root = write_tree(tmp_path / "a projéct", PROJECT)
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org"]
    for arguments in (["init"], ["add", "lab/shapes.py"], ["commit", "-m", "First"]):
        subprocess.run([*git, *arguments], cwd=root, check=True, capture_output=True)

    command = ["submit", "lr-range", "exp/my trainé.py", "--no-cache"]
    done = trainprobe(*command, cwd=root / "lab", env=laptop.env)

    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1].startswith("Try a peak learning rate of")
    assert "scale 2 in lab" in done.stderr
    assert "['TRAINPROBE_HOME', 'TRAINPROBE_JOB_GPUS', 'TRAINPROBE_SANDBOX']" in done.stderr
    bundle = laptop.client.list(limit=1).runs[0].code.bundle
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=root, text=True).strip()
    assert (bundle.git.commit, bundle.git.dirty) == (head, True)
    uploaded = laptop.http.get(f"/api/v1/bundles/{bundle.digest}/files").json()
    assert set(uploaded) == PROJECT.keys() - {".env", "data/scale.txt"}
    assert (root / "data/scale.txt").exists()


def test_a_remote_worker_explains_a_file_that_stayed_behind(laptop, tmp_path):
    files = {"train.py": "open('data/x.txt')", ".trainprobeignore": "data", "data/x.txt": ""}
    code = laptop.client.upload(write_tree(tmp_path, files) / "train.py")
    code.bundle.origin.machine = "another machine"

    cause = laptop.client.wait(laptop.client.submit(code, tp.LrRange()).id).failure.cause

    assert "data/x.txt" in cause and "stayed behind" in cause and "TRAINPROBE_DATA" in cause


def test_a_detached_run_can_be_listed_followed_and_cancelled(laptop, tmp_path):
    write_tree(tmp_path, {"train.py": source_with("print('[red]20[/red]')")})

    def run(*arguments):
        return cli(*arguments, cwd=tmp_path, env=laptop.env)

    run_id = run(
        "submit", "lr-range", "train.py", "-d", "-p", "pause=0.05", "--steps", 9999
    ).stdout.strip()
    eventually(lambda: len(laptop.points(run_id)) > 20)
    assert run_id in run("list", "--state", "running").stdout
    assert "stopping" in run("cancel", run_id).stdout
    assert run("logs", run_id, "--follow").stdout == "[red]20[/red]\n"
    assert laptop.client.get(run_id).state == "cancelled"
    partial = tp.Report.model_validate_json(run("show", run_id, "--json").stdout)
    assert len(partial.series["range"]["lr"]) > 20 and partial.cost is None


def test_a_failed_run_ends_submit_with_its_cause_and_status_1(laptop, tmp_path):
    write_tree(tmp_path, {"train.py": source_with("raise ValueError('no good')")})
    done = cli("submit", "lr-range", "train.py", cwd=tmp_path, env=laptop.env)

    assert done.returncode == 1
    assert done.stderr.splitlines()[-1] == "error: ValueError: no good (train.py, line 16)"
    assert 'File "train.py", line 16, in loss' in done.stderr and "engine" not in done.stderr


def test_no_secret_is_in_the_log_or_the_database(laptop):
    link_secret = laptop.link.partition("token=")[2]
    stored = b"".join(file.read_bytes() for file in laptop.home.glob("*.db*"))
    assert TOKEN not in laptop.daemon.log.read_text()
    assert TOKEN.encode() not in stored and link_secret.encode() not in stored
    assert (laptop.home / "credentials.json").stat().st_mode & 0o077 == 0


def test_the_workers_cache_serves_until_any_file_of_the_project_changes(
    laptop, tmp_path, monkeypatch
):
    files = {
        ".git/HEAD": "",
        "src/lib/net.py": SOURCE,
        "exp/train.py": "from lib.net import workload",
    }
    monkeypatch.chdir(write_tree(tmp_path, files) / "exp")

    def reused(steps):
        probe = tp.LrRange(after_steps=30, steps=steps)
        run = laptop.client.wait(laptop.client.submit("train.py", probe).id)
        assert run.state == "succeeded", run.failure
        assert run.code.bundle.digest == Bundle.around(tmp_path / "exp/train.py").reference.digest
        return laptop.client.report(run.id).reused

    assert reused(40) == []
    assert reused(50) == ["30 steps of warm-up"]
    write_tree(tmp_path, {"src/lib/net.py": SOURCE + "# changed"})
    assert reused(50) == []
