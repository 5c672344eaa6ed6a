"""Which run the callbacks of Lightning and Hugging Face report to."""

import copy
import pickle

import lightning
import pytest
import torch
import transformers

from tests.support.api import sqlite_only
from tests.support.toys import batches, mlp
from tests.support.tracking import series
from trainprobe_client.huggingface import TrackingCallback as HuggingFaceCallback
from trainprobe_client.lightning import TrackingCallback as LightningCallback

pytestmark = sqlite_only
DATA = torch.utils.data.DataLoader(batches()[:5], None)
TEXT = [{"input_ids": torch.arange(6), "labels": torch.arange(6)}] * 8


class Module(lightning.LightningModule):
    def __init__(self, fold=0):
        super().__init__()
        self.save_hyperparameters()
        self.net = mlp()

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val", self.training_step(batch))

    def test_step(self, batch):
        self.log("test", self.training_step(batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


@pytest.fixture
def fit(tmp_path):
    def fit(callback, module, epochs=1, **options):
        quiet = {"logger": False, "enable_progress_bar": False, "default_root_dir": tmp_path}
        trainer = lightning.Trainer(max_epochs=epochs, callbacks=[callback], **quiet)
        trainer.fit(module, DATA, DATA, **options)
        return trainer

    return fit


def test_lightning_logs_training_validation_and_a_later_test(server, fit):
    callback = LightningCallback("lit", exit_seconds=60)
    fit(callback, module := Module(), epochs=2).test(module, DATA, verbose=False)

    [run] = server.client.list().runs
    assert (run.name, run.state, run.params) == ("lit", "succeeded", {"fold": 0})
    assert series(server, run.id)["step"] == list(range(1, 11))
    assert series(server, run.id, "val")["step"] == [5, 10]
    assert series(server, run.id, "test")["step"] == [10]
    assert pickle.loads(pickle.dumps(callback)).run.id == copy.deepcopy(callback).run.id == run.id


def test_training_that_cannot_be_watched_is_still_tracked(server, fit, caplog):
    class Hookless(torch.optim.Adam):
        register_step_pre_hook = None

    class Wrapped(Module):
        def configure_optimizers(self):
            return Hookless(self.parameters())

    fit(callback := LightningCallback(exit_seconds=60), Wrapped())
    assert server.state(callback.run.id) == "succeeded"
    assert "cannot record layer statistics" in caplog.text


def test_each_fold_is_a_run_with_its_own_settings(server, fit):
    callback = LightningCallback(exit_seconds=60)
    for fold in (1, 2):
        fit(callback, Module(fold))
    assert [run.params for run in server.client.list().runs] == [{"fold": 2}, {"fold": 1}]


def test_a_checkpoint_resumes_its_run_or_under_a_new_name_branches_off(server, fit, tmp_path):
    file = tmp_path / "base.ckpt"
    fit(LightningCallback("base", exit_seconds=60), Module()).save_checkpoint(file)
    fit(LightningCallback("base", exit_seconds=60), Module(), epochs=2, ckpt_path=file)
    fit(LightningCallback("tuned", exit_seconds=60), Module(9), epochs=2, ckpt_path=file)

    tuned, base = server.client.list().runs
    assert (tuned.name, tuned.parent, tuned.params) == ("tuned", base.id, {"fold": 9})
    assert base.params == {"fold": 0}
    assert series(server, base.id)["step"] == list(range(1, 11))


@pytest.fixture
def make_trainer(tmp_path):
    def make(steps, **options):
        config = transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=1)
        arguments = transformers.TrainingArguments(
            tmp_path, max_steps=steps, logging_steps=2, save_steps=2, use_cpu=True, **options
        )
        return transformers.Trainer(
            transformers.GPT2LMHeadModel(config),
            arguments,
            train_dataset=TEXT,
            eval_dataset=TEXT,
            callbacks=[HuggingFaceCallback("hf", exit_seconds=60)],
        )

    return make


def test_hugging_face_resumes_from_a_checkpoint_and_evaluates_in_one_run(server, make_trainer):
    make_trainer(2).train()
    trainer = make_trainer(4)
    trainer.train(resume_from_checkpoint=True)
    trainer.evaluate()

    [run] = server.client.list().runs
    assert (run.state, run.params["max_steps"]) == ("succeeded", 4)
    assert series(server, run.id)["step"] == [2, 4]
    assert series(server, run.id, "eval_loss")["step"] == [4]
    assert series(server, run.id, "monitor/layers")["step"]
    assert pickle.loads(pickle.dumps(trainer.pop_callback(HuggingFaceCallback))).run.id == run.id


def test_a_retry_with_a_smaller_batch_size_stays_in_its_run(server, make_trainer):
    def run_out_of_memory(_module, _arguments, inputs):
        if len(inputs["input_ids"]) == 8:
            raise RuntimeError("CUDA out of memory.")

    trainer = make_trainer(2, auto_find_batch_size=True)
    trainer.model.register_forward_pre_hook(run_out_of_memory, with_kwargs=True)
    trainer.train_dataset = TEXT[:1] * 56  # whole batches of 8 and of 7
    trainer.train()

    [run] = server.client.list().runs
    assert run.state == "succeeded"
    assert run.params["train_batch_size"] < 8
