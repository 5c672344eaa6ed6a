"""The loss on some fixed batches as a function of the weights, and its top Hessian eigenvalue."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from trainprobe.engine.objective import compute_loss
from trainprobe.engine.optional import eagerly
from trainprobe.engine.randomness import derive
from trainprobe.engine.ranks import RANKS
from trainprobe.engine.trainer import Trainer
from trainprobe.hook.tensors import dense, norms, to_host
from trainprobe.measure.stability import step_scales

Vector = list[Tensor]
#: The rate of the step whose direction is taken. The workload's own may be lost in rounding.
_UNIT_RATE = 1e-2


class Landscape:
    """Training mode without autocast, with the same dropout masks and buffers on every call."""

    def __init__(self, trainer: Trainer, batches: list[Any]) -> None:
        self.trainer, self.batches = trainer, batches
        self.weights = [p for p in trainer.parameters if p.requires_grad]
        self._counts = [trainer.count(batch) for batch in batches]
        if math.isnan(self.loss()):
            self.batches = [batch for batch in batches if not trainer.is_empty(batch)] or batches
            self._counts = [trainer.count(batch) for batch in self.batches]

    def loss(self) -> float:
        self.trainer.charge_evaluation(sum(self._counts))
        with self.trainer.snapshot(parameters=False), torch.no_grad():
            return RANKS.mean(sum(map(float, self._parts())))

    def sharpness(self) -> Iterator[tuple[float, float]]:
        """`lanczos` on the Hessian as the optimizer's step scales it."""
        roots = [scale**0.5 for scale in step_scales(self.trainer, self.weights)]

        def scaled(vector: Vector) -> Vector:
            return [part * root for part, root in zip(vector, roots, strict=True)]

        generator = torch.Generator().manual_seed(derive(self.trainer.seed, "lanczos"))
        start = [torch.randn(p.shape, generator=generator).to(dense(p)) for p in self.weights]
        return lanczos(lambda vector: scaled(self.hessian_times(scaled(vector))), start)

    def hessian_times(self, vector: Vector) -> Vector:
        """By differentiating twice (Pearlmutter 1994). Raises `RuntimeError` where torch cannot."""
        self.trainer.charge_training(2 * sum(self._counts))
        product = [torch.zeros_like(part) for part in vector]
        with (
            self.trainer.snapshot(parameters=False),
            # Fused attention, cuDNN's recurrent layers and compiled code differentiate only once.
            sdpa_kernel(SDPBackend.MATH),
            torch.backends.cudnn.flags(enabled=False),
            eagerly(),
        ):
            for module in self.trainer.model.modules():
                if isinstance(module, nn.Embedding):
                    module.sparse = False  # the snapshot puts it back
            for loss in self._parts():
                gradient = self._gradient(loss, create_graph=True)
                slope = torch.stack(
                    [(g * v).sum().to(loss.device) for g, v in zip(gradient, vector, strict=True)]
                ).sum()
                if slope.requires_grad:
                    _check_differentiable(slope)
                    for total, part in zip(product, self._gradient(slope), strict=True):
                        total += dense(part)
        for part in product if RANKS.count > 1 else ():
            torch.distributed.all_reduce(part.div_(RANKS.count))
        return product

    def _parts(self) -> Iterator[Tensor]:
        workload = self.trainer.workload
        for batch, count in zip(self.batches, self._counts, strict=True):
            on_device = self.trainer.on_device(batch)
            loss = self.trainer.nan_if_refused(partial(compute_loss, workload, on_device))
            yield loss * (count / max(1, sum(self._counts)))

    def _gradient(self, scalar: Tensor, create_graph: bool = False) -> tuple[Tensor, ...]:
        return torch.autograd.grad(
            scalar, self.weights, create_graph=create_graph, materialize_grads=True
        )


class Ray:
    """The landscape along the optimizer's own step."""

    def __init__(self, landscape: Landscape) -> None:
        self._landscape, trainer = landscape, landscape.trainer
        self._origin = [weight.detach().clone() for weight in landscape.weights]
        with trainer.snapshot(parameters=False):
            trainer.step_on(landscape.batches, _UNIT_RATE)
        pairs = zip(landscape.weights, self._origin, strict=True)
        self._direction = [(new.detach() - old) / _UNIT_RATE for new, old in pairs]
        #: The norms of the weights, and of a step at the rate 1.
        self.size, self.length = (
            math.hypot(*to_host(norms(vector))) for vector in (self._origin, self._direction)
        )

    def loss_at(self, rate: float) -> float:
        parts = zip(self._landscape.weights, self._origin, self._direction, strict=True)
        with torch.no_grad():
            for weight, old, step in parts:
                weight.copy_(old + rate * step)
        return self._landscape.loss()


def _check_differentiable(scalar: Tensor) -> None:
    """`autograd.grad` walks past a `once_differentiable` function, and gives a wrong answer."""
    pending: list[Any] = [scalar.grad_fn]
    seen = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            if node.name().endswith("::Error"):
                raise RuntimeError("a custom function is marked once_differentiable")
            pending += [parent for parent, _ in node.next_functions]


def lanczos(times: Callable[[Vector], Vector], start: Vector) -> Iterator[tuple[float, float]]:
    """Ever better estimates of a symmetric operator's highest eigenvalue, each with a residual.

    Some eigenvalue lies within the residual of the estimate. Unlike power iteration, it is not
    drawn to a large negative eigenvalue. The top one needs no reorthogonalisation, so only three
    vectors are held.

    >>> scales = torch.tensor([-9.0, 1.0, 4.0], dtype=torch.float64)
    >>> estimates = lanczos(lambda v: [scales * v[0]], [torch.ones_like(scales)])
    >>> round([next(estimates) for _ in range(3)][-1][0], 6)
    4.0
    """
    following, length = start, math.sqrt(_dot(start, start))
    current = [torch.zeros_like(part) for part in start]
    diagonal: list[float] = []
    beside: list[float] = []
    while length > 0:
        previous, current = current, [part / length for part in following]
        following = times(current)
        diagonal.append(_dot(following, current))
        for new, now, old in zip(following, current, previous, strict=True):
            new.sub_(now, alpha=diagonal[-1]).sub_(old, alpha=length)
        length = math.sqrt(_dot(following, following))
        if not math.isfinite(length):
            yield math.nan, math.nan
            return
        main, off = (torch.tensor(v, dtype=torch.float64, device="cpu") for v in (diagonal, beside))
        values, vectors = torch.linalg.eigh(main.diag() + off.diag(-1))
        yield float(values[-1]), length * abs(float(vectors[-1, -1]))
        beside.append(length)


def _dot(one: Vector, other: Vector) -> float:
    return sum(float((a * b).sum()) for a, b in zip(one, other, strict=True))
