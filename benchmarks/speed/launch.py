"""A large file through the server, and what launching costs a script."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.speed import Row, megabytes_over_idle, seconds, server, store_points
from tests.support.service import TOKEN
from trainprobe_client.files.downloading import THREADS
from trainprobe_client.files.uploading import Mapper, Uploader
from trainprobe_client.transport import Transport
from trainprobe_common.credentials import Credentials
from trainprobe_common.stored_files import FileChanges, NewFile

GIGABYTES = 2
#: About a minute of steps.
SCRIPT = """
import torch
model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(4)))
optimizer, x = torch.optim.Adam(model.parameters(), 1e-4), torch.randn(256, 256)
for step in range(12_000):
    optimizer.zero_grad()
    (loss := (model(x) - x).square().mean()).backward()
    optimizer.step()
    if step % 100 == 0:
        print(step, loss.item())
"""


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), server() as team:
        yield from _a_script(team)
        yield from _a_large_file(team, Path(folder))


def _a_script(team: Any) -> Iterator[Row]:
    Path("train.py").write_text(SCRIPT)
    command = [sys.executable, "train.py"]
    team.start_worker()
    team.client.wait(team.client.launch(["true"]).id)

    def launch() -> None:
        run = team.client.wait(team.client.launch(command).id)
        assert run.state == "succeeded", run.failure
        times.append((run.ended_at - run.started_at).total_seconds())

    times: list[float] = []
    ratios = []
    for _ in range(3):
        alone = seconds(lambda: subprocess.run(command, capture_output=True, check=True))
        launch()
        ratios.append(times[-1] / alone)
    low, ratio, high = sorted(ratios)
    measured = f"{ratio:.2f}x ({low:.2f} to {high:.2f}), of {alone:.0f} s"
    yield "a launched script against its own time", measured


def _a_large_file(team: Any, folder: Path) -> Iterator[Row]:
    file, copy = folder / "large.bin", folder / "copy.bin"
    with file.open("wb") as output:
        output.writelines(os.urandom(10**7) for _ in range(100 * GIGABYTES))
    for run_id in ("launched", "tracked"):
        store_points(team, run_id, 1)

    def upload(run_id: str, mapper: Mapper) -> None:
        uploader = Uploader(Transport(Credentials(team.url, TOKEN)), run_id, mapper=mapper)
        uploader.commit(FileChanges(add=[NewFile(path=file.name, pieces=uploader.send(file))]))

    def timed(work: Callable[[], object]) -> float:
        """Time a transfer, from an empty write cache until the file is on the disk."""
        copy.unlink(missing_ok=True)
        os.sync()
        times.append(seconds(work) + seconds(os.sync))
        return times[-1]

    times: list[float] = []
    with ThreadPoolExecutor(THREADS) as threads:
        for what, work in {
            "up, as a worker sends it": partial(upload, "launched", threads.map),
            "up, as `run.save` does": partial(upload, "tracked", map),
            "down": partial(team.client.download, "launched", file.name, copy),
        }.items():
            plain = timed(partial(_copy_over_loopback, file, copy))
            grown = megabytes_over_idle(team, partial(timed, work))
            speed = f"{plain / times[-1]:.2f} of a plain copy's speed ({times[-1]:.1f} s)"
            yield f"a {GIGABYTES} GB file, {what}", f"{speed}; {grown:.0f} MB over idle"


def _copy_over_loopback(file: Path, copy: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def send() -> None:
            with socket.create_connection(listener.getsockname()) as out, file.open("rb") as source:
                out.sendfile(source)

        threading.Thread(target=send).start()
        with listener.accept()[0] as connection, copy.open("wb") as output:
            while piece := connection.recv(2**20):
                output.write(piece)
