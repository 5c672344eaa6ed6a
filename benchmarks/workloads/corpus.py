"""The corpus's workloads: each family, under settings drawn as people choose them."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import nn, optim
from torch.optim import lr_scheduler

from benchmarks.workloads import families as scratch
from benchmarks.workloads import fine_tunes as tunes
from benchmarks.workloads.data import loaders
from benchmarks.workloads.families import Task

if TYPE_CHECKING:
    from trainprobe import Report

SEEDS = (0, 1, 2)
#: The model is fitted to the first, and designs are compared on the second too. The third is only
#: ever scored: choose nothing by it.
Part = Literal["fit", "validation", "test"]
_TEST_NUMBERS = range(7, 13)
Workload = dict[str, Any]


@dataclass(frozen=True)
class Family:
    task: Callable[[int], Task]
    #: The longest run, which bounds the time that recording takes.
    max_steps: int
    #: Whether it is kept out of the fit.
    is_held_out: bool = False
    batch_sizes: tuple[int, ...] = (16, 32, 32, 64)
    size: int = 6

    @property
    def name(self) -> str:
        return self.task.__name__


FAMILIES = [
    Family(scratch.image_mlp, 50_000),
    Family(scratch.image_wide, 6000),
    Family(scratch.image_resnet, 12_000),
    Family(scratch.image_cnn, 2500, is_held_out=True, batch_sizes=(16, 32)),
    Family(scratch.image_transformer, 3000, batch_sizes=(16, 32)),
    Family(scratch.image_linear, 30_000),
    Family(scratch.image_deep, 6000),
    Family(scratch.image_sigmoid, 4000, size=3),
    Family(scratch.image_unscaled, 4000, size=3),
    Family(scratch.image_autoencoder, 12_000, is_held_out=True),
    Family(scratch.image_vae, 6000),
    Family(scratch.image_contrastive, 6000, is_held_out=True),
    Family(scratch.signal_dropout, 16_000, is_held_out=True),
    Family(scratch.signal_batch_norm, 12_000),
    Family(scratch.signal_cnn, 5000),
    Family(scratch.signal_rnn, 6000, is_held_out=True),
    Family(scratch.signal_diffusion, 8000),
    Family(scratch.letter_gpt, 8000, batch_sizes=(8, 16)),
    Family(scratch.letter_post_norm, 6000, is_held_out=True, batch_sizes=(8, 16)),
    Family(scratch.letter_ngram, 16_000),
    Family(scratch.letter_gated_rnn, 4000),
    Family(scratch.word_bag, 10_000),
    Family(scratch.word_pairs, 10_000, is_held_out=True, batch_sizes=(64, 128)),
    Family(scratch.table_regression, 16_000),
    Family(scratch.table_absolute, 12_000),
    Family(scratch.table_unscaled, 4000, size=3),
    Family(scratch.table_likelihood, 12_000),
    Family(scratch.table_layer_norm, 10_000, is_held_out=True),
    Family(scratch.teacher_student, 16_000),
    Family(scratch.coordinate_net, 8000, batch_sizes=(32, 64, 128)),
    Family(tunes.tune_image, 2000, batch_sizes=(8, 16, 32)),
    Family(tunes.tune_letters, 1500, is_held_out=True, batch_sizes=(8, 16)),
    Family(tunes.lora_letters, 1500, batch_sizes=(8, 16)),
    Family(tunes.tune_minilm, 400, batch_sizes=(8,), size=1),
    Family(tunes.lora_minilm, 400, batch_sizes=(8,), size=1),
]

_ADAM_LRS = (1e-3, 1e-3, 1e-3, 1e-3, 3e-4, 3e-3, 1e-4, 1e-2)
#: How often each optimizer is drawn, and its customary learning rates and weight decays.
_OPTIMIZERS: dict[str, tuple[int, tuple[float, ...], tuple[float, ...]]] = {
    "Adam": (20, _ADAM_LRS, (0, 0, 0, 1e-4)),
    "AdamW": (26, _ADAM_LRS, (0.01, 0.01, 0.1, 0.1, 0.3, 1.0)),
    "momentum": (22, (0.1, 0.1, 0.05, 0.01, 0.01, 1e-3), (0, 0, 1e-4, 5e-4, 5e-4, 2e-3)),
    "SGD": (6, (0.1, 0.1, 0.01, 1.0), (0, 0, 1e-4)),
    "RMSprop": (6, (1e-3, 1e-3, 1e-2), (0,)),
    "Adagrad": (7, (1e-2, 0.1), (0,)),
    "Adadelta": (4, (1.0,), (0,)),
    "RAdam": (5, _ADAM_LRS, (0,)),
    "Adamax": (2, (2e-3,), (0,)),
    "Muon": (7, (0.02, 0.02, 5e-3), (0, 0.1)),
}
_FINE_TUNE_LRS = (5e-5, 1e-4, 3e-4, 1e-3)


def _cosine_to_a_tenth(optimizer: optim.Optimizer, steps: int) -> lr_scheduler.LRScheduler:
    def share(step: int) -> float:
        return min((step + 1) / (0.02 * steps), 0.55 + 0.45 * math.cos(math.pi * step / steps))

    return lr_scheduler.LambdaLR(optimizer, share)


#: How often each schedule is drawn, and the workload's `schedule`.
_SCHEDULES: dict[str, tuple[int, str | Callable[[Any, int], Any]]] = {
    "none": (24, lambda optimizer, _: lr_scheduler.ConstantLR(optimizer, 1.0)),
    "warm-up only": (3, "constant"),
    "cosine": (22, "cosine"),
    "cosine, no warm-up": (6, lr_scheduler.CosineAnnealingLR),
    "cosine to a tenth": (6, _cosine_to_a_tenth),
    "linear": (5, "linear"),
    "linear, no warm-up": (6, lambda optimizer, n: lr_scheduler.PolynomialLR(optimizer, n)),
    "tenfold drops": (9, lambda optimizer, n: lr_scheduler.StepLR(optimizer, n * 2 // 5)),
    "halvings": (4, lambda optimizer, n: lr_scheduler.StepLR(optimizer, n // 5 + 1, 0.5)),
    "one-cycle": (7, lambda o, n: lr_scheduler.OneCycleLR(o, 1.0, n, cycle_momentum=False)),
    "wsd": (8, "wsd"),
}


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One workload. Calling it builds the workload, as a factory does."""

    name: str
    family: Family
    number: int
    width: int
    steps: int
    batch_size: int
    passes: float
    optimizer: str
    lr: float
    weight_decay: float
    schedule: str
    clip: float | None

    @property
    def part(self) -> Part:
        if not self.family.is_held_out:
            return "fit"
        return "test" if self.number in _TEST_NUMBERS else "validation"

    def __call__(self, batch_size: int | None = None) -> Workload:
        task = self.family.task(self.width)
        wanted = max(512, round(self.steps * self.batch_size / self.passes))
        rows = min(wanted, len(task.rows[0]) - task.held_out)
        columns = tuple(torch.cat([each[:rows], each[-task.held_out :]]) for each in task.rows)
        return dict(
            model=task.model,
            optimizer=self._optimizers(task.model),
            loss=task.loss,
            steps=self.steps,
            schedule=_SCHEDULES[self.schedule][1],
            clip=self.clip,
            **loaders(columns, batch_size or self.batch_size, task.held_out),
        )

    def build(self, seed: int, batch_size: int | None = None) -> Workload:
        torch.manual_seed(seed)
        return self(batch_size)

    def cost_of(self, report: "Report") -> float:
        """In runs. An example counts 1 with gradients, and 1/3 without."""
        assert report.cost
        work = report.cost.trained_examples + report.cost.evaluated_examples / 3
        return work / (self.steps * self.batch_size)

    def with_decay(self) -> "Entry":
        return replace(self, name=f"{self.name}-decayed", schedule="cosine")

    def _optimizers(self, model: nn.Module) -> list[optim.Optimizer]:
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        if self.optimizer not in ("Muon", "SparseAdam"):
            make = getattr(optim, self.optimizer, partial(optim.SGD, momentum=0.9))
            return [make(weights, lr=self.lr, weight_decay=self.weight_decay)]
        first: optim.Optimizer
        if self.optimizer == "Muon":
            layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
            matrices = [layer.weight for layer in layers[:-1] or layers]
            first = optim.Muon(matrices, self.lr, self.weight_decay)
        else:
            embedding = next(each for each in model.modules() if isinstance(each, nn.Embedding))
            embedding.sparse = True
            first = optim.SparseAdam([embedding.weight], self.lr)
        taken = set(first.param_groups[0]["params"])
        rest = [weight for weight in weights if weight not in taken]
        lr = self.lr / 10 if self.optimizer == "Muon" else self.lr
        return [first, optim.Adam(rest, lr)] if rest else [first]


def _draw(family: Family, number: int) -> Entry:
    name = f"{family.name}-{number}"
    draws = random.Random(name)

    def log_uniform(low: float, high: float) -> float:
        return float(f"{low * (high / low) ** draws.random():.2g}")

    def pick(table: dict[str, Any]) -> str:
        return draws.choices(list(table), [row[0] for row in table.values()])[0]

    is_tune = family.name.startswith(("tune", "lora"))
    optimizer, schedule = pick(_OPTIMIZERS), pick(_SCHEDULES)
    if is_tune and (optimizer != "momentum" or "minilm" in name):
        optimizer = "AdamW"
    elif optimizer == "Muon" and family.name == "word_pairs":  # it has no matrix to orthogonalise
        optimizer = "Adam"
    _, lrs, decays = _OPTIMIZERS[optimizer]
    if is_tune and optimizer == "AdamW":
        lrs, decays = _FINE_TUNE_LRS, (0, 0.01, 0.1)
    elif family.name.startswith("word") and optimizer.startswith("Adam"):
        optimizer, decays = "SparseAdam", (0,)
    longest = min(family.max_steps, 16_000)
    if number > 1:  # each family's first two may be long, and the rest are quicker to record
        longest = max(longest // 3, min(longest, 1000))
    steps = round(log_uniform(max(300, longest / 20), longest))
    if number == 1 and family.max_steps >= 12_000:
        steps = family.max_steps
    widths = (24,) if steps > 12_000 else (24, 32) if steps > 3000 else (32, 48, 64)
    widths = (32, 64, 96) if steps <= 1200 else widths
    return Entry(
        name=name,
        family=family,
        number=number,
        width=draws.choice(widths),
        steps=steps,
        batch_size=draws.choice(family.batch_sizes),
        passes=log_uniform(1, 10) if is_tune else log_uniform(0.6, 100),
        optimizer=optimizer,
        lr=draws.choice(lrs),
        weight_decay=draws.choice(decays),
        schedule=schedule,
        clip=1.0 if draws.random() < (0.6 if is_tune else 0.2) else None,
    )


def _draw_pretraining(family: Family, number: int) -> Entry:
    """Draw a run like pretraining: large batches, few epochs, a warm-up and a decay."""
    entry = _draw(family, number)
    draws = random.Random(f"{entry.name}, pretraining")
    return replace(
        entry,
        width=draws.choice((48, 64)),
        steps=min(draws.choice((800, 1200, 1600, 2400)), family.max_steps // 2),
        batch_size=2 * max(family.batch_sizes),
        passes=draws.choice((1, 1, 2, 4)),
        weight_decay=min(entry.weight_decay, 0.1),
        schedule=draws.choice(("cosine", "cosine", "linear", "cosine to a tenth", "wsd")),
    )


def entries() -> list[Entry]:
    """List the workloads, one of each family in turn.

    Some that have no decay are followed by a twin that has one. In a held-out family all are, since
    a checkup advises that twin.
    """
    drawn = [
        _draw(family, number)
        for number in range(max(family.size for family in FAMILIES))
        for family in FAMILIES
        if number < family.size
    ]
    from_scratch = (family for family in FAMILIES if family.task.__module__ == scratch.__name__)
    drawn += [_draw_pretraining(family, family.size) for family in from_scratch]
    drawn += [_draw(f, number) for number in _TEST_NUMBERS for f in FAMILIES if f.is_held_out]
    return [each for entry in drawn for each in _with_twin(entry)]


def _with_twin(entry: Entry) -> list[Entry]:
    has_twin = entry.schedule == "none" and entry.steps <= 6000 and entry.number in (0, 2)
    has_twin |= entry.family.is_held_out and entry.schedule in ("none", "warm-up only")
    return [entry, entry.with_decay()] if has_twin else [entry]
