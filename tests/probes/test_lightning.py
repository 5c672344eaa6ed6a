"""A LightningModule trains here as it does under its Trainer."""

import copy

import lightning
import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch.utilities import CombinedLoader
from torch import optim

import trainprobe as tp
from tests.support.toys import TimmStyleScheduler, codes, loader, mlp
from trainprobe.caching.digest import digest
from trainprobe.engine.schedules import ScheduleShape

STEPS = 8


class Plain(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.net = mlp()

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        optimizer = optim.SGD(self.trainer.model.parameters(), 0.1)
        return [optimizer], [optim.lr_scheduler.ConstantLR(optimizer, 1)]


def module_with(**methods):
    return type("Module", (Plain,), methods)()


def probed(module, train, **keys):
    workload = tp.Workload.from_lightning(module, train, **keys)
    return tp.run(workload, tp.LrRange(after_steps=STEPS, steps=2))


def fitted(module, train):
    losses = []

    class Record(lightning.Callback):
        def on_before_backward(self, trainer, module, loss):
            losses.append(loss.item())

    trainer = lightning.Trainer(
        max_steps=STEPS,
        accelerator="cpu",
        callbacks=[Record()],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(module, train)
    return pytest.approx(losses, rel=1e-5)


class Hooked(Plain):
    def __init__(self):
        super().__init__()
        self.teacher = copy.deepcopy(self.net).requires_grad_(False)

    def on_fit_start(self):
        self.scale = 2

    def on_before_batch_transfer(self, batch, dataloader_idx):
        return batch[0] * 2, batch[1]

    def on_after_batch_transfer(self, batch, dataloader_idx):
        return batch[0] + 1, batch[1]

    def on_train_batch_start(self, batch, batch_idx):
        self.scale *= 0.9

    def training_step(self, batch, batch_idx):
        self.log("lr", self.optimizers().param_groups[0]["lr"])
        pull = F.mse_loss(self.net(batch[0]), self.teacher(batch[0]))
        return self.scale * super().training_step(batch, batch_idx) + pull

    def on_before_optimizer_step(self, optimizer):
        self.net[0].weight.grad.zero_()

    def on_train_batch_end(self, outputs, batch, batch_idx):
        self.teacher[-1].weight.lerp_(self.net[-1].weight.detach(), 0.5)


def test_hooks_run_as_under_the_trainer_and_leave_no_trace():
    module, train = Hooked(), loader(shuffle=False)
    before = digest(module)
    losses = probed(module, train).series["warm_up"]["loss"]
    assert digest(module) == before
    assert losses == fitted(module, train)


def test_hooks_that_cannot_run_are_named():
    module = module_with(
        optimizer_step=lambda *_: None, on_train_start=lambda self: self.trainer.accelerator
    )
    finding = probed(module, loader()).findings[-1]
    assert finding.code == "hooks_not_run"
    assert "optimizer_step, on_train_start" in finding.message


@pytest.mark.parametrize(
    "combine",
    [list, lambda pair: dict(enumerate(pair)), lambda pair: CombinedLoader(pair, "min_size")],
    ids=["list", "dict", "shortest"],
)
def test_several_loaders_are_combined_as_the_trainer_does(combine):
    def step(self, batch, batch_idx):
        return sum(F.cross_entropy(self.net(batch[key][0]), batch[key][1]) for key in (0, 1))

    train = combine([loader(count=96, shuffle=False), loader(count=160, shuffle=False)])
    module = module_with(training_step=step)
    assert probed(module, train).series["warm_up"]["loss"] == fitted(module, train)


def test_a_step_that_returns_none_skips_its_batch():
    def step(self, batch, batch_idx):
        return None if batch[0][0, 0] > 0 else Plain.training_step(self, batch, batch_idx)

    train = loader(shuffle=False)
    report = probed(module_with(training_step=step), train)
    kept = [batch for batch in train if batch[0][0, 0] <= 0]
    assert report.series == probed(Plain(), kept).series
    assert "batches_without_loss" in codes(report)


@pytest.mark.parametrize("waits_for_plateau", [False, True])
def test_the_schedule_is_constant_with_no_scheduler_or_a_plateau_scheduler(waits_for_plateau):
    def configure(self):
        optimizer = optim.SGD(self.parameters(), 0.1)
        return [optimizer], [optim.lr_scheduler.ReduceLROnPlateau(optimizer)] * waits_for_plateau

    module = module_with(configure_optimizers=configure)
    assert tp.Workload.from_lightning(module, loader()).schedule == "constant"


def test_the_modules_own_way_to_step_its_scheduler_is_used():
    def configure(self):
        optimizer = optim.SGD(self.parameters(), 0.01)
        return [optimizer], [TimmStyleScheduler(optimizer, self.trainer.max_epochs)]

    module = module_with(
        configure_optimizers=configure,
        lr_scheduler_step=lambda self, scheduler, _: scheduler.step(self.current_epoch + 1),
    )
    workload = tp.Workload.from_lightning(module, loader(), steps=256)
    shape = ScheduleShape(workload.schedule, 256, workload.optimizer[0]).compressed(4)
    assert shape == pytest.approx([1, 0.75, 0.5, 0.25])


def test_the_remedy_for_a_missing_trainer_works():
    module = module_with(configure_optimizers=lambda self: self.trainer.accelerator)
    with pytest.raises(AttributeError, match="pass `optimizer=`"):
        probed(module, loader())
    report = probed(module, loader(), optimizer=optim.SGD(module.parameters(), 0.1))
    assert len(report.series["warm_up"]["loss"]) == STEPS


def test_gathering_across_devices_acts_as_on_one():
    def step(self, batch, batch_idx):
        self.trainer.strategy.barrier()
        logits = self.all_gather(self.net(batch[0]), sync_grads=True)
        return F.cross_entropy(logits, self.trainer.strategy.broadcast(batch[1]))

    module, train = module_with(training_step=step), loader(shuffle=False)
    assert probed(module, train).series["warm_up"]["loss"] == fitted(module, train)


class Timed(Plain):
    def on_train_epoch_start(self):
        self.scale = 1 + self.current_epoch

    def training_step(self, batch, batch_idx):
        self.log("lr", self.trainer.lr_scheduler_configs[0].scheduler.get_last_lr()[0])
        offset = batch_idx + self.global_step / 10 + len(self.trainer.train_dataloader)
        return self.scale * super().training_step(batch, batch_idx) + offset

    def on_train_batch_end(self, outputs, batch, batch_idx):
        self.scale += batch_idx / self.global_step


def test_step_and_epoch_counters_advance_as_under_the_trainer():
    module, train = Timed(), loader(count=96, shuffle=False)
    assert probed(module, train).series["warm_up"]["loss"] == fitted(module, train)


@pytest.mark.parametrize(
    ("probe", "value"),
    [
        (tp.LrRange(loss="val", steps=30, start_lr=1e-3, val_batches=1), "lr"),
        (tp.BatchFit(cap=64), "max_batch_size"),
        (tp.Curvature(iterations=4), "sharpness"),
    ],
)
def test_a_step_may_skip_batches_by_their_index(probe, value):
    def step(self, batch, batch_idx):
        return Plain.training_step(self, batch, batch_idx) if batch_idx % 5 else None

    workload = tp.Workload.from_lightning(module_with(training_step=step), loader(), loader())
    assert tp.run(workload, probe).values[value] > 0
