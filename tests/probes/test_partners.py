"""With the real Hugging Face, Lightning and torch-lr-finder."""

import gzip

import lightning
import matplotlib
import pytest
import torch
import torch.nn.functional as F
import torch_lr_finder
import transformers
from torch import nn, optim
from torch.utils.data import DataLoader

import trainprobe as tp
from tests.support import ROOT, need
from tests.support.toys import loader, mlp, toy
from trainprobe import compat
from trainprobe.caching.digest import digest
from trainprobe.engine.schedules import ScheduleShape

matplotlib.use("agg")


def test_a_hugging_face_model_needs_no_glue():
    name = "distilbert/distilgpt2"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, pad_token="<|endoftext|>")
        model = transformers.AutoModelForCausalLM.from_pretrained(name)
    except OSError as error:
        need(False, f"needs to download {name}: {error}")
    text = gzip.decompress((ROOT / "probes/trainprobe/examples/data/kjv.txt.gz").read_bytes())
    verses = [
        tokenizer(line, max_length=8, truncation=True) for line in text.decode().split("\n")[:2]
    ]
    collate = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    model.transformer.wte.requires_grad_(False)
    optimizer = optim.AdamW(model.transformer.h[-1].parameters())
    before = digest(model.transformer.h[-1])

    workload = {
        "model": model,
        "optimizer": optimizer,
        "train": DataLoader(verses, 2, collate_fn=collate),
    }
    losses = tp.run(workload, tp.LrRange(start_lr=1e-4, end_lr=1e-3, steps=6)).series["range"][
        "loss"
    ]

    assert (
        losses[-1] < losses[0] and digest(model.transformer.h[-1]) == before and not model.training
    )


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.net = mlp()

    def training_step(self, batch, batch_idx):
        loss = F.cross_entropy(self.net(batch[0]), batch[1])
        self.log("loss", loss, prog_bar=self.current_epoch > 0)
        return {"loss": loss}

    def configure_optimizers(self):
        optimizer = optim.Adam(self.parameters(), 1e-2)
        epochs = self.trainer.estimated_stepping_batches // 64
        return [optimizer], [optim.lr_scheduler.StepLR(optimizer, epochs // 2, 0.1)]


class Data(lightning.LightningDataModule):
    def setup(self, stage):
        self.train = loader(shuffle=False)

    def train_dataloader(self):
        return self.train


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "data", [lambda: loader(shuffle=False), Data], ids=["loader", "data module"]
)
def test_a_lightning_module_needs_no_glue(data):
    module = Classifier()
    workload = tp.Workload.from_lightning(module, data(), steps=256)
    assert tp.run(workload, tp.LrRange()).series == tp.run(toy(), tp.LrRange()).series
    shape = ScheduleShape(workload.schedule, 256, workload.optimizer[0]).compressed(4)
    assert shape == pytest.approx([1, 1, 0.1, 0.1])
    assert "log" not in vars(module) and module._trainer is None


@pytest.mark.parametrize(
    "options",
    [
        {"start_lr": 1e-5, "end_lr": 100},
        {"end_lr": 1, "step_mode": "linear", "smooth_f": 0, "accumulation_steps": 2},
        {"num_iter": 20, "end_lr": 1, "val_loader": loader(50, 120, shuffle=False)},
    ],
    ids=["exponential", "linear", "validation"],
)
def test_the_curves_agree_with_torch_lr_finder(options):
    def finder(package):
        workload = toy(lambda: mlp(nn.BatchNorm1d(32)))
        found = package.LRFinder(workload["model"], workload["optimizer"], nn.CrossEntropyLoss())
        found.range_test(loader(count=640, shuffle="val_loader" not in options), **options)
        found.reset()
        return found

    ours, theirs = finder(compat), finder(torch_lr_finder)
    assert ours.history["lr"] == pytest.approx(theirs.history["lr"])
    assert ours.history["loss"] == pytest.approx(theirs.history["loss"], rel=1e-3)
    assert ours.best_loss == pytest.approx(theirs.best_loss, rel=1e-3)
    axes = matplotlib.pyplot.subplots()[1]
    assert ours.plot(ax=axes)[1] == pytest.approx(theirs.plot(ax=axes)[1])


def test_a_subclass_of_the_loader_iterator_splits_the_batches():
    class ByName(compat.TrainDataLoaderIter):
        def inputs_labels_from_batch(self, batch_data):
            return batch_data["x"], batch_data["y"]

    workload = toy()
    finder = compat.LRFinder(
        workload["model"], workload["optimizer"], F.cross_entropy, "cpu", False
    )
    finder.range_test(
        ByName([{"x": x, "y": y} for x, y in workload["train"][:3]]), end_lr=0.1, num_iter=9
    )
    assert len(finder.history["loss"]) == 9 and finder.best_loss < finder.history["loss"][0]


def test_reset_restores_the_model_and_optimizer_but_not_the_random_generators():
    model, optimizer, loss, train = toy().values()
    before, finder = (
        digest([model, optimizer.state_dict()]),
        compat.LRFinder(model, optimizer, loss),
    )
    loss(model(train[0][0]), train[0][1]).backward()
    optimizer.step()
    drawn = torch.rand(1)
    finder.reset()
    assert digest([model, optimizer.state_dict()]) == before
    assert torch.rand(1) != drawn


@pytest.mark.parametrize("calls_base", [False, True])
def test_a_subclass_takes_its_own_steps(calls_base):
    def history(package):
        class Finder(package.LRFinder):
            def _train_batch(self, train_iter, accumulation_steps, non_blocking_transfer=True):
                if calls_base:
                    return 2 * super()._train_batch(train_iter, accumulation_steps)
                inputs, labels = self._move_to_device(*next(train_iter))
                self.optimizer.zero_grad()
                (loss := self.model(inputs).square().mean() + labels.sum()).backward()
                self.optimizer.step()
                return loss.item()

            def _move_to_device(self, inputs, labels, non_blocking=True):
                return inputs + 1, labels

        model, optimizer, loss, _ = toy().values()
        finder = Finder(model, optimizer, loss)
        finder.range_test(loader(shuffle=False), end_lr=0.1, num_iter=8)
        return finder.history["loss"]

    assert history(compat) == pytest.approx(history(torch_lr_finder), rel=1e-4)


def test_a_validation_iterator_ends_and_starts_again():
    pairs = compat.ValDataLoaderIter([(1, 2, 3)])
    assert isinstance(pairs, compat.DataLoaderIter)
    assert [next(pairs), next(pairs, None), next(iter(pairs))] == [(1, 2), None, (1, 2)]


def test_a_subclass_finds_the_attributes_that_it_was_written_for():
    model, optimizer, loss, _ = toy().values()
    options = {"amp_backend": "torch", "amp_config": {"device_type": "cpu"}}
    options["grad_scaler"] = torch.amp.GradScaler("cpu")
    theirs = vars(torch_lr_finder.LRFinder(model, optimizer, loss, **options))
    ours = vars(compat.LRFinder(model, optimizer, loss, **options))
    del theirs["state_cacher"]
    assert {name: ours[name] for name in theirs} == theirs
