"""The frameworks' own MLflow loggers work with only the tracking URI and the token set."""

import accelerate
import lightning
import pytest
import torch
import transformers

from tests.support.api import sqlite_only
from tests.support.toys import batches, mlp
from tests.support.tracking import series

pytestmark = [sqlite_only, pytest.mark.usefixtures("mlflow")]


class Module(lightning.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.save_hyperparameters()
        self.net = mlp()

    def training_step(self, batch):
        self.log("loss", loss := torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1]))
        return loss

    def test_step(self, batch):
        self.log("test", 0.5, batch_size=1)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.lr)


class Line(torch.nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(x).square().mean()}


def test_lightning(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The logger's default for this is read from the variable when Lightning is imported.
    logger = lightning.pytorch.loggers.MLFlowLogger("lit", "one", server.url, log_model=True)
    trainer = lightning.Trainer(logger=logger, max_epochs=1, log_every_n_steps=1, accelerator="cpu")
    module, data = Module(lr=0.01), torch.utils.data.DataLoader(batches()[:3], None)
    trainer.fit(module, data)
    trainer.test(module, data)
    [run] = server.client.list(project="lit", q="last.test=0.5").runs
    assert (run.name, run.state, run.params) == ("one", "succeeded", {"lr": 0.01})
    assert series(server, run.id)["step"] == [0, 1, 2]
    assert any(file.path.endswith(".ckpt") for file in server.client.files(run.id))


def test_the_hugging_face_trainer(server, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "hub")
    arguments = transformers.TrainingArguments(
        tmp_path, max_steps=3, logging_steps=1, report_to="mlflow", run_name="one", use_cpu=True
    )
    trainer = transformers.Trainer(Line(2, 1), arguments, train_dataset=[{"x": torch.ones(2)}] * 8)
    trainer.train()
    [run] = server.client.list(project="hub", q="params.learning_rate<1e-4").runs
    assert (run.name, run.state, run.params["max_steps"]) == ("one", "succeeded", 3)
    logged = series(server, run.id)
    expected = [(row["step"], row["loss"]) for row in trainer.state.log_history[:3]]
    assert sorted(zip(logged["step"], logged["value"], strict=True)) == expected


def test_accelerate(server):
    for lr in (0.1, 0.2):  # it makes the experiment, and then finds it
        accelerator = accelerate.Accelerator(log_with="mlflow", cpu=True)
        accelerator.init_trackers("fast", config={"lr": lr})
        accelerator.log({"loss": 2 * lr}, step=5)
        accelerator.end_training()
    accelerator.state._reset_state(reset_partial_state=True)
    runs = server.client.list(project="fast", state="succeeded", sort="params.lr").runs
    assert [run.values for run in runs] == [{"loss": 0.4}, {"loss": 0.2}]
