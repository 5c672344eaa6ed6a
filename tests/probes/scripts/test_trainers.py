"""Scripts that use a Trainer. A probe's steps are compared with the real Trainer's."""

import runpy
import sys

import pytest
import torch

import trainprobe as tp
from tests.support.scripts import DATA, advise, codes, on, opened, real_run, script, weights_after
from trainprobe.commands import process

pytestmark = pytest.mark.full

HUGGING_FACE = """
import torch, transformers as hf
from peft import LoraConfig, get_peft_model

class InOrder(hf.Trainer):
    def _get_train_sampler(self, *_):
        return torch.utils.data.SequentialSampler(self.train_dataset)

    def compute_loss(self, model, inputs, **_):
        return 2 * model(**inputs).loss

    def training_step(self, *args):
        return super().training_step(*args)

(arguments,) = hf.HfArgumentParser(hf.TrainingArguments).parse_args_into_dataclasses()
torch.manual_seed(0)
rows = [{"input_ids": row, "labels": row} for row in torch.randint(9, (40, 6))]
drops = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0)
config = hf.GPT2Config(vocab_size=9, n_positions=6, n_embd=8, n_layer=1, n_head=1, **drops)
model = get_peft_model(hf.GPT2LMHeadModel(config), LoraConfig(r=2, target_modules=["c_attn"]))
trainer = InOrder(model, arguments, train_dataset=rows[:32], eval_dataset=rows[32:])
trainer.model_accepts_loss_kwargs = False
"""
TRAIN = "trainer.train()\ntrainer.save_model()"
ARGUMENTS = (
    "--output_dir out --use_cpu --report_to none --num_train_epochs 3 --warmup_steps 2 "
    "--per_device_train_batch_size 4 --gradient_accumulation_steps 2 --learning_rate 0.01"
)
LIGHTNING = """
import lightning

class Classifier(lightning.LightningModule):
    def __init__(self, lr: float = 0.1):
        super().__init__()
        self.net, self.lr = model, lr

    def training_step(self, batch):
        self.log("loss", loss := F.cross_entropy(self.net(batch[0]), batch[1]))
        return loss

    def validation_step(self, batch):
        self.log("val", F.cross_entropy(self.net(batch[0]), batch[1]))

    def train_dataloader(self):
        return DataLoader(TensorDataset(x[:256], y[:256]), 32)

    val_dataloader = train_dataloader

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.trainer.model.parameters(), self.lr)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]
"""
WARMING_UP = (
    LIGHTNING.replace("return [optimizer], [", "return optimizer  # ")
    + """
    def on_train_batch_start(self, *_):
        self.optimizers().param_groups[0]["lr"] = self.lr * min(1, (self.global_step + 1) / 5)
"""
)
FIT = """
keys = dict(max_epochs=3, accumulate_grad_batches=2, gradient_clip_val=0.2, accelerator="cpu")
lightning.Trainer(**keys, enable_progress_bar=False).fit(Classifier())
"""


def weights_after_real_run(target, monkeypatch):
    monkeypatch.setattr(sys, "argv", [target.path, *target.args])
    return list(runpy.run_path(target.path)["model"].parameters())


def weights_after_probes_run(target):
    with opened(target) as found:
        return list(map(torch.tensor, on(found, weights_after, found.run.lrs)[1]))


@pytest.mark.parametrize(
    ("parts", "args"),
    [
        ((HUGGING_FACE, TRAIN), ARGUMENTS),
        ((DATA, LIGHTNING, FIT), ""),
        ((DATA, LIGHTNING, FIT.replace("0.2", "0.02, gradient_clip_algorithm='value'")), ""),
        ((DATA, WARMING_UP, FIT), ""),
    ],
    ids=["hugging-face", "lightning", "lightning-own-step", "lightning-own-lr"],
)
def test_the_probes_steps_are_the_trainers(parts, args, tmp_path, monkeypatch):
    target = script(*parts, args=args)
    probed = weights_after_probes_run(target)
    assert [path.name for path in tmp_path.iterdir()] == ["train.py"]
    torch.testing.assert_close(probed, weights_after_real_run(target, monkeypatch))


def test_training_arguments_take_the_learning_rate_and_the_batch_size():
    target = script(HUGGING_FACE, TRAIN, args=f"{ARGUMENTS} --push_to_hub")
    recipe, _ = advise(target, lr=0.003, batch_size=16, steps=6)
    assert "--per_device_train_batch_size 8 --gradient_accumulation_steps 2" in recipe.command
    assert "--learning_rate 0.003" in recipe.command


def test_lightning_cli_takes_the_learning_rate():
    cli = "from lightning.pytorch.cli import LightningCLI\nLightningCLI(Classifier)"
    target = script(DATA, LIGHTNING, cli, args="fit --trainer.max_epochs 2")
    assert advise(target, lr=0.3)[0].command.endswith("max_epochs 2 --model.lr=0.3")


def test_the_length_of_a_trainer_with_no_end_is_reported_as_assumed(monkeypatch):
    monkeypatch.setattr(process, "DRY_RUN_SECONDS", 0.5)
    endless = script(DATA, LIGHTNING, FIT.replace("max_epochs=3", "max_epochs=-1"))
    assert codes(real_run(endless)) == ["script_length_assumed"]


@pytest.mark.parametrize(("patience", "found"), [(1, ["script_length_assumed"]), (3, [])])
def test_early_stopping_is_named_only_if_it_can_shorten_the_run(patience, found):
    stopper = f"callbacks=lightning.pytorch.callbacks.EarlyStopping('loss', patience={patience})"
    target = script(DATA, LIGHTNING, FIT.replace("**keys", f"**keys, {stopper}"))
    assert codes(real_run(target)) == found


def test_a_hook_that_unfreezes_weights_is_named():
    frozen = DATA + "model[0].requires_grad_(False)"
    hook = "    def on_train_epoch_end(self):\n        self.net.requires_grad_()\n"
    assert codes(real_run(script(frozen, LIGHTNING + hook, FIT))) == ["script_unfreezes"]


def test_a_trainer_in_a_notebook_is_probed_and_left_as_it_was(monkeypatch):
    target = script(HUGGING_FACE, "", args=ARGUMENTS)
    monkeypatch.setattr(sys, "argv", [target.path, *target.args])
    trainer = runpy.run_path(target.path)["trainer"]
    report = tp.run(tp.Workload.from_trainer(trainer, clip=0.5), tp.LrRange(steps=3))
    assert [report.workload[key] for key in ("steps", "lr", "clip")] == [12, 0.01, 0.5]
    assert (trainer.optimizer, trainer.lr_scheduler) == (None, None)
