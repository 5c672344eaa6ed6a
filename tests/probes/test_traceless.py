"""A command that is being probed changes no file, and uploads nothing."""

import os
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
from pathlib import Path
from textwrap import dedent

import pytest

from tests.support import need, write_tree
from tests.support.workspace import run_in
from trainprobe import ProbeError
from trainprobe.hook.sandbox import kernel
from trainprobe.workspace import traceless
from trainprobe.workspace.caches import forget_caches
from trainprobe.workspace.mirroring import ISOLATION
from trainprobe.workspace.traceless import probe_sandbox

# `train()` stands for the first backward pass.
PRELUDE = """
import os, shutil, socket, subprocess, sys
from pathlib import Path
def train(): print("loaded", flush=True); input()
"""
FILES = ("project/out/best.pt", "runs/best.pt", "home/best.pt", "disk/best.pt")
one_isolation = pytest.mark.parametrize("disk", ["copy"], indirect=True)


@pytest.fixture(params=["mount", "copy"])
def disk(request, tmp_path, monkeypatch):
    """A project, which is the working folder, and what lies around it."""
    need(kernel.has_landlock(), "needs Landlock")
    write_tree(tmp_path, dict.fromkeys(FILES, "a week"))
    (tmp_path / "project/linked").symlink_to(tmp_path / "disk")
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv(ISOLATION, request.param)
    for name in list(os.environ):
        if name.startswith(("HF_", "XDG_", "TORCH_HOME")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    yield tmp_path
    forget_caches()


@pytest.fixture
def server(monkeypatch):
    """Answer `rows` at $URL, and yield a list of the first two words of each message received."""
    received = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            if message := self.request.recv(10_000):
                received.append(b" ".join(message.split()[:2]).decode())
                self.request.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 4\r\n\r\nrows")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as running:
        running.daemon_threads = True
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("PORT", str(running.server_address[1]))
        monkeypatch.setenv("URL", f"http://127.0.0.1:{running.server_address[1]}")
        yield received
        running.shutdown()


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def run(code, *arguments):
    """Start a script in the sandbox once, and return what it prints."""
    pipes, printed = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}, []
    with (
        probe_sandbox(
            [sys.executable, "-c", PRELUDE + dedent(code), *arguments], Path.cwd()
        ) as start,
        subprocess.Popen(start.words, env=start.variables, cwd=start.cwd, **pipes) as process,
    ):
        for line in process.stdout:
            if line == "loaded\n":
                start.mark_loaded()
                print(file=process.stdin, flush=True)
            else:
                printed.append(line)
    assert process.returncode == 0
    return "".join(printed).strip()


def test_a_script_sees_its_own_writes_and_nobody_else_does(disk):
    before = contents(disk)
    code = f"""
        import sqlite3, tempfile
        for folder in ("out", "../runs", "linked", Path.home(), {str(disk / "disk")!r}):
            Path(folder, "best.pt").write_text("new")
            os.replace(tempfile.mkstemp()[1], Path(folder, "last.pt"))
            sqlite3.connect(Path(folder, "runs.db")).execute("create table if not exists a (b)")
            assert Path(folder, "best.pt").read_text() == "new"
            assert len(list(Path(folder).glob("*.pt"))) == 2
        os.rename("../runs", "../older")
        os.system("rm -r out; echo made > made.txt; echo made > linked/made.txt; echo > ~/made")
        print(os.path.exists("out"), open("linked/made.txt").read())
        """
    assert run(code) == "False made"
    assert contents(disk) == before
    assert run("print(open('out/best.pt').read(), os.path.exists('made.txt'))") == "a week False"


def test_native_code_saves_to_a_folder_that_is_named_by_its_absolute_path(disk):
    before = contents(disk)
    code = f"""
        from tokenizers import Tokenizer, models
        Tokenizer(models.BPE()).save({str(disk / "runs/tokenizer.json")!r})
        os.makedirs(out := sys.argv[1].removeprefix("--out="))
        os.system(f"cp ../runs/tokenizer.json {{out}}")
        print(os.listdir(out))
        """
    assert run(code, f"--out={disk}/disk/new/1") == "['tokenizer.json']"
    assert contents(disk) == before


def test_no_program_reaches_a_real_file_by_any_path(disk):
    write_tree(disk / "project", {f"data/{number}": "row" for number in range(1001)})
    before = contents(disk)
    line = f"rm -r {disk}/runs {disk}/project/out; echo > {disk}/disk/best.pt; echo > data/0"
    run(f"subprocess.run({line!r}, shell=True, capture_output=True)")
    assert contents(disk) == before


def test_sockets_and_shared_memory_stay_real(disk):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(disk / "s"))
        listener.listen()
        run(f"""
            import multiprocessing
            train()
            with multiprocessing.Manager() as manager, socket.socket(socket.AF_UNIX) as channel:
                channel.connect({str(disk / "s")!r})
                with multiprocessing.Lock():
                    channel.sendall(manager.list([b"step"])[0])
            """)
        with listener.accept()[0] as connection:
            assert connection.recv(10) == b"step"


def test_it_works_inside_a_job_and_leaves_its_workspace_alone(users_project):
    before, workspace = users_project.contents(), users_project.workspace()
    script = "import os; os.system('rm -r checkpoints; echo new > a'); open('../b', 'w')"
    script += "; print(sorted(os.listdir()), open('config.yaml').read())"
    (users_project.root / "config.yaml").write_text("edited since")
    code = f"""
        from trainprobe.workspace.traceless import probe_sandbox
        with probe_sandbox([sys.executable, "-c", {script!r}], Path.cwd()) as start:
            subprocess.run(start.words, env=start.variables, cwd=start.cwd, check=True)
        print(sorted(os.listdir()), os.path.exists("../b"))
        """
    assert run_in(workspace, dedent(code)).splitlines() == [
        "['a', 'config.yaml', 'kept'] as submitted",
        "['checkpoints', 'config.yaml', 'kept'] False",
    ]
    assert users_project.contents().keys() == before.keys()


def test_only_complete_caches_reach_the_next_start_and_none_reach_the_disk(disk):
    before = contents(disk)
    code = """
        cache = Path.home() / ".cache"
        print(sorted(path.parent.name for path in cache.glob("*/rows")))
        for name in ("whole", "growing", "open"):
            os.makedirs(cache / name, exist_ok=True)
            file = open(cache / name / "rows", "a")
            if name != "open":
                file.close()
        train()
        (cache / "growing/rows").write_text("more")
        """
    assert [run(code), run(code)] == ["[]", "['whole']"]
    assert contents(disk) == before


def test_new_models_of_the_hub_are_kept_for_the_real_run(disk):
    hub = write_tree(disk / "home/.cache/huggingface/hub", {"model/refs/main": "old"})
    run("""
        os.chdir(Path.home() / ".cache/huggingface/hub/model")
        for name in ("refs/main", "blob", "half.incomplete"):
            Path(name).write_text("new")
        os.symlink("blob", "weights")
        train()
        Path("trained").touch()
        """)
    kept = {path.name: text for path, text in contents(hub).items() if text is not False}
    assert kept == {"main": b"old", "blob": b"new", "weights": b"new"}


def test_a_file_is_downloaded_once_and_each_start_unpacks_it(disk, server):
    code = """
        from urllib.request import urlretrieve
        if not os.path.exists("raw"):
            urlretrieve(os.environ["URL"] + "/raw", "raw")
            shutil.copy("raw", "unpacked")
        print(open("unpacked").read())
        """
    assert [run(code), run(code)] == ["rows", "rows"]
    assert server == ["GET /raw"]


def test_a_memmap_is_copied_only_when_it_is_written(disk):
    with Path("data.bin").open("wb") as file:
        file.truncate(11_000_000)
    code = """
        import numpy as np
        rows = np.memmap("data.bin", "u1", offset=5000)
        print(rows[0], os.stat("data.bin").st_ctime == CHANGED)
        rows[:10][0] = 7
        rows[1] = 8
        print(np.fromfile("data.bin", "u1", 2, offset=5000))
        """
    code = code.replace("CHANGED", repr(Path("data.bin").stat().st_ctime))
    assert run(code).splitlines() == ["0 True", "[7 8]"]
    assert not any(Path("data.bin").read_bytes()[:6000])


@one_isolation
def test_http_uploads_are_faked_and_downloads_go_through(disk, server):
    run("""
        import asyncio, aiohttp, botocore.session, httpx, requests, urllib.request
        url, model = os.environ["URL"], bytes(1_000_000)
        keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "region_name": "c"}
        bucket = botocore.session.Session().create_client("s3", endpoint_url=url, **keys)

        async def both_ways():
            async with aiohttp.ClientSession() as first, httpx.AsyncClient() as second:
                assert await (await first.get(url)).text() == (await second.get(url)).text == "rows"
                assert (await first.put(url, data=model)).status == 200
                assert (await second.put(url, content=model)).status_code == 200

        for then in (train, list):
            assert requests.get(url).text == httpx.get(url).text == "rows"
            assert requests.post(url, model).json() == httpx.put(url, content=model).json() == {}
            assert urllib.request.urlopen(url, model).status == 200
            bucket.put_object(Bucket="models", Key="best", Body=model)
            asyncio.run(both_ways())
            then()
        """)
    assert server == ["GET /"] * 8


@one_isolation
@pytest.mark.parametrize(
    ("first", "expected"), [("", []), ("send(b'first rows')", ["first rows", "more rows"])]
)
def test_another_protocol_reaches_only_a_source_of_the_first_batch(disk, server, first, expected):
    run(f"""
        def send(message):
            with socket.create_connection(("127.0.0.1", os.environ["PORT"])) as connection:
                connection.sendall(message)
                connection.recv(1)
        {first}
        train()
        send(b"more rows")
        send(b"PUT /model HTTP/1.0")
        """)
    assert server == expected


@one_isolation
def test_programs_download_but_do_not_upload(disk, server):
    need(shutil.which("curl") and shutil.which("bash"), "needs curl and bash")
    Path("send.sh").write_text("echo the model 2>/dev/null > /dev/tcp/127.0.0.1/$PORT")
    code = f"""
        for then in (train, list):
            print(os.popen("curl -s $URL/shard | cat").read())
            assert os.system("curl -sT out/best.pt $URL") == 0
            subprocess.run([{shutil.which("curl")!r}, "-d", "a", os.environ["URL"]], check=True)
            then()
        subprocess.run(["bash", "send.sh"], check=True, capture_output=True)
        print(os.popen("echo local work").read())
        """
    assert run(code).splitlines() == ["rows", "rows", "local work"]
    assert server == ["GET /shard"] * 2


@one_isolation
@pytest.mark.parametrize(
    ("line", "runs"),
    [
        ("aws s3 cp s3://data/a - --quiet", True),
        ("aws s3 sync s3://data/a data --region eu", True),
        ("aws s3 ls s3://data", True),
        ("aws s3 cp best.pt s3://models/a --acl private", False),
        ("aws s3 rm s3://models/a", False),
        ("rsync -a host:data .", True),
        ("rsync -a out me@host:runs", False),
        ("git rev-parse HEAD", True),
        ("git push origin", False),
        ("curl -sSL -odata.zip http://host", True),
        ("curl -X POST http://host", False),
    ],
)
def test_a_tool_runs_unless_its_arguments_upload(disk, monkeypatch, line, runs):
    write_tree(disk / "bin", {line.split()[0]: "#!/bin/sh\necho ran"})
    (disk / "bin" / line.split()[0]).chmod(0o755)
    monkeypatch.setenv("PATH", f"{disk}/bin:{os.environ['PATH']}")
    with probe_sandbox(["sh", "-c", line], Path.cwd()) as start:
        printed = subprocess.check_output(start.words, env=start.variables, cwd=start.cwd)
    assert bool(printed) == runs


@one_isolation
def test_trackers_and_pushes_are_off(disk, server, monkeypatch):
    monkeypatch.setenv("TRAINPROBE_URL", os.environ["URL"])
    monkeypatch.setenv("TRAINPROBE_TOKEN", "token")
    run("""
        import huggingface_hub, mlflow, trainprobe_client
        huggingface_hub.HfApi(os.environ["URL"]).create_repo("a/b")
        trainprobe_client.track("a").log({"loss": 1})
        mlflow.set_tracking_uri(os.environ["URL"])
        mlflow.set_experiment("a")
        with mlflow.start_run() as run:
            mlflow.log_metric("loss", 1)
            print(f"{run.info.run_id:8}")
        """)
    assert server == []


@one_isolation
def test_tensorboards_writer_takes_every_call_and_writes_no_events(disk):
    printed = run("""
        import torch
        from torch.utils.tensorboard import SummaryWriter
        with SummaryWriter("board") as writer:
            writer.add_hparams({"lr": 0.1}, {"loss": 1})
            writer.add_scalars("loss", {"train": 1, "val": 2}, 1)
            writer.add_embedding(torch.eye(2))
        print(len(list(Path().rglob("events.*"))), "files")
        """)
    assert "0 files" in printed


@one_isolation
def test_where_the_kernel_cannot_protect_files_a_probe_runs_only_on_request(disk, monkeypatch):
    monkeypatch.setattr(kernel, "can_refuse_writes", lambda: False)
    monkeypatch.setattr(traceless, "_plan_with_overlays", lambda *_: None)
    with pytest.raises(ProbeError, match="TRAINPROBE_ISOLATION=unguarded"):
        run("")
    monkeypatch.setenv(ISOLATION, "unguarded")
    run("subprocess.run('echo ruined > out/best.pt', shell=True, check=True)")
    assert (disk / "project/out/best.pt").read_text() == "a week"
