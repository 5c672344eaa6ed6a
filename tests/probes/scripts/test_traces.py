"""Probing a script leaves nothing behind: on the disk, in a tracker, or in this process."""

import http.server
import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import trainprobe as tp
from tests.support import write_tree
from tests.support.scripts import EPOCHS, SET_UP, script
from trainprobe.scripts.sandbox.overlay import Overlay
from trainprobe.scripts.sandbox.patches import Patches

SHORT = tp.LrRange(steps=3)
WRITES = """
import atexit, logging, pathlib, shutil, signal, sqlite3, subprocess, tarfile, tempfile, threading
import numpy as np
from safetensors.torch import save_file

def save(*_):
    torch.save(model.state_dict(), "model.pt")
    save_file(model.state_dict(), "../outside.safetensors")
    np.save("out/array.npy", np.ones(2))
    pathlib.Path("result.txt").write_text("new")
    with tempfile.NamedTemporaryFile(delete=False) as file:
        os.replace(file.name, "out/old.txt")
    with tarfile.open("all.tar", "w") as archive:
        archive.add("out")
    sqlite3.connect("runs.db").execute("create table if not exists runs (loss)")

shutil.rmtree("out")
os.makedirs("out")
os.remove("stale.txt")
logging.root.addHandler(logging.FileHandler("train.log"))
logging.warning("started")
signal.signal(signal.SIGTERM, save)
atexit.register(save)
os.environ["SET_BY_SCRIPT"] = "1"
torch.set_default_dtype(torch.float64)
try:
    for epoch in range(2):
        for batch in train:
            learn(*batch)
        saver = threading.Thread(target=save)
        saver.start()
        saver.join()
        subprocess.run("echo copied > uploaded.txt", shell=True, check=True)
    model.load_state_dict(torch.load("model.pt"))
finally:
    save()
    os.chdir("out")
"""


def files(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def test_nothing_is_written_wherever_and_whenever_the_script_writes(tmp_path, monkeypatch):
    earlier = ("model.pt", "result.txt", "train.log", "stale.txt", "out/old.txt")
    monkeypatch.chdir(write_tree(tmp_path / "project", dict.fromkeys(earlier, "earlier")))
    target = script(WRITES)

    def process():
        handlers = (signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT))
        own = (sys.argv[:], sys.path[:], sys.modules["__main__"], sys.stdout, open, Path.cwd())
        return handlers, own, logging.root.handlers[:], torch.get_default_dtype()

    before = files(tmp_path), process()
    report = tp.run(target, SHORT)
    assert report.workload["steps"] == 32
    assert (files(tmp_path), process()) == before
    assert "SET_BY_SCRIPT" not in os.environ


def test_the_probes_own_files_are_written(tmp_path):
    def listen(event):
        with (tmp_path / "events.txt").open("a") as file:
            print(event.type, file=file)

    probe = tp.LrRange(steps=3, after_steps=2)
    target, cache = script(EPOCHS), tmp_path.parent / "cache"
    tp.run(target, probe, cache=cache, on_event=listen)
    assert (tmp_path / "events.txt").read_text().startswith("started\n")
    assert tp.run(target, probe, cache=cache).reused
    assert not tp.run(script("model[1] = nn.Tanh()" + EPOCHS), probe, cache=cache).reused


def test_an_edit_to_the_loss_misses_the_cache(tmp_path):
    probe, cache = tp.LrRange(steps=3, after_steps=2), tmp_path.parent / "edited"
    tp.run(script(EPOCHS), probe, cache=cache)
    assert not tp.run(script("# edited" + EPOCHS), probe, cache=cache).reused


def test_ctrl_c_ends_the_probe_although_the_script_catches_it(tmp_path):
    target = script("""
        import signal
        for step in range(100):
            try:
                learn(x, y)
                if step == 50:
                    signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                torch.save(model, "interrupted.pt")
        """)
    with pytest.raises(KeyboardInterrupt):
        tp.run(target, SHORT)
    assert not (tmp_path / "interrupted.pt").exists()


@pytest.fixture
def server():
    """Serves the present folder, and lists the requests."""
    heard = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            heard.append(self.requestline)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}", heard
        running.shutdown()


def test_a_download_is_kept_and_a_prepared_file_is_read_back(tmp_path, server):
    url, heard = server
    prepare = f"""
        os.makedirs("data", exist_ok=True)
        if not os.path.exists("data/raw"):
            torch.hub.download_url_to_file("{url}/train.py", "data/raw", progress=False)
        torch.save(x, "data/prepared.pt")
        assert sorted(os.listdir("data")) == ["prepared.pt", "raw"]
        assert torch.load("data/prepared.pt").equal(x)
        """
    tp.run(script(SET_UP, prepare, EPOCHS), SHORT)
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["raw"]
    assert len(heard) == 1


def test_the_cache_of_a_library_is_kept_wherever_that_is_installed(tmp_path):
    """A package of the user's own may have a library's name, and its files are no cache."""
    saver = "def save(name): open(name, 'w').close()"
    files = {"datasets/cache.py": saver, "evaluate/own.py": saver}
    files |= {"datasets/__init__.py": "", "evaluate/__init__.py": ""}
    write_tree(tmp_path / "lib", files | {"datasets-1.dist-info/RECORD": "datasets/cache.py,,"})
    saves = "from datasets import cache; cache.save('a')\nfrom evaluate import own; own.save('b')"
    script(saves + EPOCHS)
    probe = "import trainprobe as tp; tp.run('train.py', tp.LrRange(steps=3))"
    subprocess.run(
        [sys.executable, "-c", probe], env=os.environ | {"PYTHONPATH": "lib"}, check=True
    )
    assert [path.name for path in tmp_path.glob("?")] == ["a"]


@pytest.mark.parametrize(
    ("package", "lines"),
    [
        ("huggingface_hub", "import huggingface_hub as hub; hub.HfApi(URL).create_repo('a/b')"),
        ("trainprobe_client", "import trainprobe_client as c; c.track('a').log({'loss': 1})"),
        (
            "mlflow",
            "import mlflow; mlflow.set_tracking_uri(URL); mlflow.set_experiment('a')\n"
            "with mlflow.start_run() as run: mlflow.log_metric('loss', 1); f'{run.info.run_id:8}'",
        ),
        (
            "tensorboard",
            "from torch.utils.tensorboard import SummaryWriter\n"
            "with SummaryWriter('runs') as writer: writer.add_scalar('loss', 1, 0)",
        ),
    ],
    ids=lambda value: value.split()[0],
)
def test_trackers_and_pushes_are_off(package, lines, server, tmp_path, monkeypatch):
    pytest.importorskip(package)
    url, heard = server
    monkeypatch.setenv("TRAINPROBE_URL", url)
    monkeypatch.setenv("TRAINPROBE_TOKEN", "token")
    tp.run(script(f"URL = {url!r}\n{lines}" + EPOCHS), SHORT)
    assert heard == []
    assert [path.name for path in tmp_path.iterdir()] == ["train.py"]


PATHS = st.sampled_from(["a", "b", "d", "d/a", "d/b", "e", "e/a"])
ACTIONS = {
    "write": lambda path, other: Path(path).write_text(other),
    "append": lambda path, other: Path(path).open("a").close(),
    "create": lambda path, _: Path(path).touch(exist_ok=False),
    "read": lambda path, _: Path(path).read_text(),
    "mkdir": lambda path, _: Path(path).mkdir(),
    "unlink": lambda path, _: Path(path).is_file() and Path(path).unlink(),
    "rmtree": lambda path, _: Path(path).is_dir() and shutil.rmtree(path),
    "copy": lambda path, other: Path(other).is_dir() or shutil.copy2(path, other),
    "space": lambda path, _: shutil.disk_usage(path).total,
    "replace": lambda path, other: (
        Path(path).is_file() and not Path(other).is_dir() and Path(path).replace(other)
    ),
    "list": lambda *_: sorted(map(str, Path().rglob("*"))),
}


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from(list(ACTIONS)), PATHS, PATHS), max_size=12))
def test_the_overlay_behaves_as_the_disk_would(tmp_path_factory, monkeypatch, actions):
    def outcomes():
        for name, *paths in [*actions, ("list", "", "")]:
            try:
                yield ACTIONS[name](*paths)
            except OSError:
                yield "failed"

    monkeypatch.chdir(write_tree(tmp_path_factory.mktemp("disk"), {"a": "1", "d/a": "2"}))
    before = files(".")
    with Patches() as patches:
        Overlay(patches)
        covered = list(outcomes())
    assert files(".") == before
    assert covered == list(outcomes())


def test_a_script_that_sets_up_logging_leaves_the_callers_handlers_open(tmp_path):
    handler = logging.FileHandler(tmp_path / "caller.log")
    config = {"version": 1, "disable_existing_loggers": False}
    set_up = f"import logging.config; logging.config.dictConfig({config})"
    tp.run(script(set_up + EPOCHS), tp.LrRange(steps=2))
    assert handler.stream is not None
    handler.close()
