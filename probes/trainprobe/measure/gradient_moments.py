"""Comparing each batch's gradient with the mean of the earlier ones, at fixed weights."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from trainprobe.engine.data.batches import count_examples, rows_of
from trainprobe.engine.evaluation import Evaluation
from trainprobe.engine.gradients import MAX_OVERFLOWS
from trainprobe.engine.ranks import RANKS, shard_of
from trainprobe.engine.state.snapshot import Snapshot
from trainprobe.engine.trainer import Trainer
from trainprobe.errors import WorkloadError

# The state keys under which Adam's family, RMSprop and Adagrad keep squared gradients.
_SECOND_MOMENTS = ("max_exp_avg_sq", "exp_avg_sq", "square_avg", "sum")
# Work on this many weights at a time, so that temporaries stay small next to the gradient.
_CHUNK = 2**18
Products = list[list[list[float]]]


class GradientMoments:
    """Keeps the running mean of the gradient, in one copy however many batches are added."""

    def __init__(
        self, trainer: Trainer, *, summed: bool = False, precondition: bool = False
    ) -> None:
        self._trainer, self._summed = trainer, summed
        self._parameters = [p for p in trainer.parameters if p.requires_grad]
        self._means: dict[int, Tensor] = {}
        self._examples = 0
        self._moments = _second_moments(trainer) if precondition else {}
        names = {id(p): name for name, p in trainer.model.named_parameters()}
        owners = [names.get(id(p), "outside the model") for p in self._parameters]
        self._layer_of = [name.rpartition(".")[0] or name for name in owners]
        self.layers = list(dict.fromkeys(self._layer_of))

    @property
    def is_preconditioned(self) -> bool:
        return bool(self._moments)

    def add(self, batch: Any) -> tuple[int, Products]:
        """Add a batch, and return its count of examples and its products with the running mean.

        With g the batch's gradient and u the mean of the earlier ones, the products are |g - u|^2,
        g.u and |u|^2. They are indexed by layer, then by plain or preconditioned, then by product.
        """
        by_layer = torch.zeros(len(self.layers), 2, 3, dtype=torch.float64, device="cpu")
        count = min(RANKS.gather(self._trainer.count(batch)))
        if not count or (scale := self._backward(batch)) is None:
            return 0, by_layer.tolist()
        factor = 1 / (scale * (count / RANKS.replicas if self._summed else 1))
        self._examples += count
        parts = [self._fold(p, factor, count / self._examples) for p in self._parameters]
        by_parameter = torch.stack([part.to(parts[0].device) for part in parts]).to(by_layer)
        rows = {layer: row for row, layer in enumerate(self.layers)}
        places = torch.tensor([rows[layer] for layer in self._layer_of], device="cpu")
        by_layer.index_add_(0, places, by_parameter)
        if not self._trainer.can.unsharded_weights:
            by_layer = by_layer.new_tensor(RANKS.gather(by_layer.tolist())).sum(0)
        return count, by_layer.tolist()

    def _backward(self, batch: Any) -> float | None:
        """Compute the gradients. Return fp16's loss scale, or `None` if the batch has no loss."""
        trainer = self._trainer
        for _ in range(MAX_OVERFLOWS):
            if trainer.backward([batch]) is None:
                return None
            scale = trainer.scaler.get_scale()
            if not trainer.scaler.is_enabled() or not any(map(_overflowed, self._parameters)):
                return scale
            trainer.scaler.update(scale / 2)
        return math.nan

    @torch.no_grad()
    def _fold(self, parameter: Tensor, factor: float, share: float) -> Tensor:
        """Add one parameter's gradient to its mean. A missing gradient counts as zero."""
        key, gradient, parameter = id(parameter), parameter.grad, shard_of(parameter)
        if key not in self._means:
            precise = torch.promote_types(parameter.dtype, torch.float32)
            self._means[key] = torch.zeros_like(parameter, dtype=precise)
        mean = self._means[key]
        gradient = torch.zeros_like(mean) if gradient is None else shard_of(gradient).to_dense()
        squares, correction, epsilon = self._moments.get(key, (mean, 1.0, 0.0))
        total = torch.zeros(2, 3, dtype=mean.real.dtype, device=mean.device)
        for g, u, v in zip(*map(_chunks, (gradient, mean, squares)), strict=True):
            offset = g.to(u.dtype).mul_(factor).sub_(u)  # the gradient may be overwritten
            total[0] += (products := _products(offset, u))
            if key in self._moments:
                products = _preconditioned(offset, u, v, correction, epsilon)
            total[1] += products
            u.add_(offset, alpha=share)
        return total


@contextmanager
def preserving_state(trainer: Trainer) -> Iterator[None]:
    """Undo what the block's backward passes do to buffers, the scaler and the random generators."""
    with trainer.snapshot(parameters=False), Snapshot([trainer.scaler], "memory"):
        yield
    trainer.zero_gradients()


def is_summed(trainer: Trainer, batch: Any) -> bool:
    """Return whether the loss is a sum over examples, rather than a mean.

    The sums of two half batches add up to the full batch's loss, and their means to twice that.
    """
    if (reduction := getattr(trainer.workload.loss, "reduction", None)) in ("sum", "mean"):
        return bool(reduction == "sum")
    count = min(RANKS.gather(count_examples(batch)))
    halves = [rows_of(batch, rows, count) for rows in (slice(count // 2), slice(count // 2, None))]
    try:
        full = Evaluation(trainer).mean_loss([batch])
        parts = sum(Evaluation(trainer).mean_loss([half]) for half in halves)
    except WorkloadError:
        raise
    except Exception:  # not every batch can be cut in two
        return False
    return abs(parts - full) < abs(parts - 2 * full) / 4


def _products(offset: Tensor, mean: Tensor) -> Tensor:
    offset, mean = offset.flatten(), mean.flatten()
    square = mean.vdot(mean)
    return torch.stack([offset.vdot(offset), offset.vdot(mean) + square, square]).real


def _preconditioned(
    offset: Tensor, mean: Tensor, squares: Tensor, correction: float, epsilon: float
) -> Tensor:
    weights = squares.to(mean.dtype).div(correction).sqrt_().add_(epsilon).reciprocal_()
    # A weight that has had no gradient yet would be divided by epsilon alone.
    weights.masked_fill_(squares == 0, 0)
    return _products(offset * weights, weights.mul_(mean))


def _chunks(tensor: Tensor) -> tuple[Tensor, ...]:
    tensor = torch.atleast_1d(tensor)
    return tuple(tensor.split(max(1, _CHUNK * len(tensor) // max(1, tensor.numel()))))


def _overflowed(parameter: Tensor) -> bool:
    return parameter.grad is not None and not parameter.grad.sum().isfinite()


def _second_moments(trainer: Trainer) -> dict[int, tuple[Tensor, float, float]]:
    """Map each parameter's id to its squared gradients, their bias correction, and epsilon."""
    found = {}
    for optimizer in trainer.optimizers:
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                state = optimizer.state.get(parameter, {})
                squares = next((state[name] for name in _SECOND_MOMENTS if name in state), None)
                steps = float(state.get("step", math.inf))
                if steps and isinstance(squares, Tensor) and squares.shape == parameter.shape:
                    correction = 1 - float(group["betas"][1]) ** steps if "betas" in group else 1
                    epsilon = group["eps"] if isinstance(group.get("eps"), float) else 1e-8
                    found[id(parameter)] = (shard_of(squares), correction, epsilon)
    return found
