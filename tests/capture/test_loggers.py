"""What a script passes to TensorBoard, MLflow, a Trainer or its parser reaches its run once."""

import io

import PIL.Image
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.api import sqlite_only
from tests.support.capture import Captured
from tests.support.service import TOKEN

BOARD = """
import torch
from torch.utils.tensorboard import SummaryWriter

with SummaryWriter("logs") as writer, SummaryWriter("logs/val") as other:
    for step in (3, 6):
        writer.add_scalar("loss", torch.tensor(1 / step), step)
        other.add_scalar("loss", 1.0, step, new_style=True)
        writer.add_scalars("acc", {"top1": 0.5, "top5": 0.75}, step)
    writer.add_image("sample", torch.zeros(3, 4, 5), 6)
    writer.add_histogram("weights", torch.tensor([1.0, 2, 2]), 6)
    writer.add_text("note", "hello", 6)
    writer.add_audio("sound", torch.zeros(10), 6)
    writer.add_hparams({"lr": 0.1}, {"hparam/best": 0.25})
"""
TRAINERS = """
import sys
from importlib.machinery import PathFinder
find = PathFinder.find_spec  # as if wandb were not installed
PathFinder.find_spec = lambda name, *rest: None if name == "wandb" else find(name, *rest)

import lightning, torch, transformers
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger

class Module(lightning.LightningModule):
    def __init__(self, width):
        super().__init__()
        self.save_hyperparameters()
        self.net = torch.nn.Linear(1, width)

    def training_step(self, batch):
        self.log(self.key, loss := self.net(batch).sum())
        return loss

    def forward(self, x):
        return {"loss": self.net(x).sum()}

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())

loggers = {"board": TensorBoardLogger(".", version=0), "alone": False, "sent": WandbLogger()}
for Module.key, logger in loggers.items():
    trainer = lightning.Trainer(max_epochs=1, logger=logger, log_every_n_steps=2)
    trainer.fit(Module(3), torch.utils.data.DataLoader(torch.ones(4, 1)))
arguments = transformers.TrainingArguments("out", max_steps=4, logging_steps=2, report_to="wandb")
transformers.Trainer(Module(3), arguments, train_dataset=[{"x": torch.ones(1)}] * 8).train()
"""


def stored_by_tensorboard(folder, tag):
    return [(each.step, each.value) for each in EventAccumulator(str(folder)).Reload().Scalars(tag)]


@pytest.mark.full
def test_everything_logged_to_a_summary_writer_is_captured(tmp_path):
    captured = Captured(tmp_path, BOARD)
    assert captured.series == {
        "loss": stored_by_tensorboard(tmp_path / "logs", "loss"),
        "val/loss": [(3, 1), (6, 1)],
        "acc/top1": [(3, 0.5), (6, 0.5)],
        "acc/top5": [(3, 0.75), (6, 0.75)],
        "hparam/best": [(0, 0.25)],
    }
    assert captured.params == {"lr": 0.1} and captured.files["logged/note.txt"] == [(6, b"hello")]
    assert PIL.Image.open(io.BytesIO(captured.files["logged/sample.png"][0][1])).size == (5, 4)
    assert captured.files["logged/sound.wav"][0][1].startswith(b"RIFF")
    [weights] = captured.histograms
    assert (sum(weights.counts), weights.edges[0], weights.edges[-1]) == (3, 1, 2)


@pytest.mark.full
def test_a_trainer_adds_only_what_its_loggers_did_not_log(tmp_path):
    captured = Captured(tmp_path, TRAINERS)
    stored = stored_by_tensorboard(tmp_path / "lightning_logs/version_0", "board")
    assert captured.series["board"] == stored and len(stored) == 2
    assert [step for step, _ in captured.series["alone"]] == [1, 3]
    assert [value for _, value in captured.series["train/global_step"]] == [2, 4, 4]
    for key in ("board", "sent", "train/loss"):
        assert [len(points) for name, points in captured.series.items() if key in name] == [2]
    assert "not supported" not in captured.process.stderr
    assert (captured.params["width"], captured.params["logging_steps"]) == (3, 2)


@pytest.mark.full
@sqlite_only
def test_mlflow_goes_on_logging_to_its_own_server(tmp_path, api):
    source = """import mlflow, numpy
with mlflow.start_run():
    mlflow.log_params({"lr": 0.1, "version": "1.10", "amp": True})
    mlflow.log_metric("loss", 2, step=1)
    mlflow.log_metrics({"loss": 1}, step=2)
    mlflow.log_text("hello", "notes/a.txt")
    mlflow.log_image(numpy.zeros((2, 2), "uint8"), key="sample", step=2, synchronous=True)
"""
    captured = Captured(tmp_path, source, MLFLOW_TRACKING_URI=api.url, MLFLOW_TRACKING_TOKEN=TOKEN)
    assert captured.series == {"loss": [(1, 2), (2, 1)]}
    assert captured.params == {"lr": 0.1, "version": "1.10", "amp": True}
    assert set(captured.files) == {"notes/a.txt", "logged/sample.png"}
    [logged] = api.client.list().runs
    assert api.client.report(logged.id).series["loss"]["value"] == [2, 1]


def test_a_name_that_two_libraries_share_is_recorded_once_unless_they_differ(tmp_path):
    source = """from _trainprobe_hook.capture.recording import source
for step in range(2):
    source("wandb").log({"same": 0.1 + step, "other": 1}, step)
    source("tensorboard").log({"same": 0.100000001 + step, "other": 2}, 10 * step)
"""
    assert Captured(tmp_path, source).series == {
        "same": [(0, 0.1), (1, 1.1)],
        "other": [(0, 1), (1, 1)],
        "tensorboard/other": [(0, 2), (10, 2)],
    }


def test_a_process_that_calls_track_reports_for_itself(tmp_path):
    source = """from _trainprobe_hook.capture.recording import source
from trainprobe_client import track
with track() as run:
    run.log({"loss": 1})
    source("trainer").log({"loss": 1}, 0)
"""
    assert Captured(tmp_path, source).series == {"loss": [(0, 1)]}


ARGPARSE = """import argparse, subprocess, sys
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=1)
parser.add_argument("--api-key", default="abc")
parser.parse_args()
parser.parse_args([])
subprocess.run([sys.executable, "-m", "calendar", "2020", "1"], check=True)
"""
CLICK = """import click
@click.command()
@click.option("--lr", type=float)
def main(lr): ...
main()
"""
TYPER = "import typer\ndef main(lr: float = 1): ...\ntyper.run(main)"
HYDRA = "import hydra\nhydra.main(version_base=None)(lambda config: None)()"


@pytest.mark.parametrize(
    ("source", "argument", "more"),
    [
        (ARGPARSE, "--lr=0.5", {"api_key": "[masked]"}),
        (CLICK, "--lr=0.5", {}),
        (TYPER, "--lr=0.5", {}),
        (HYDRA, "+lr=0.5", {}),
    ],
    ids=["argparse", "click", "typer", "hydra"],
)
def test_the_scripts_own_arguments_become_params(tmp_path, source, argument, more):
    assert Captured(tmp_path, source, argument).params == {"lr": 0.5} | more
