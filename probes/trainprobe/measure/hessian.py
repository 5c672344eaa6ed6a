"""The loss on some fixed batches as a function of the weights, and its top Hessian eigenvalue."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from trainprobe.engine.losses import autograd_nodes
from trainprobe.engine.objective import compute_loss
from trainprobe.engine.optional import eagerly
from trainprobe.engine.randomness import derive
from trainprobe.engine.ranks import RANKS
from trainprobe.engine.trainer import Trainer
from trainprobe.hook.tensors import dense, norms, to_host
from trainprobe.measure.stability import step_scales

Vector = list[Tensor]
#: The learning rate of the step that gives the direction. The baseline may be lost in rounding.
_STEP_LR = 1e-2


class Landscape:
    """The loss on fixed batches, as a function of the weights.

    It runs in training mode without autocast, with the same dropout masks and buffers on each call.
    """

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
        """Yield `lanczos` estimates for the Hessian, preconditioned as the optimizer's step is."""
        roots = [scale**0.5 for scale in step_scales(self.trainer, self.weights)]

        def scaled(vector: Vector) -> Vector:
            return [part * root for part, root in zip(vector, roots, strict=True)]

        generator = torch.Generator().manual_seed(derive(self.trainer.seed, "lanczos"))
        start = [torch.randn(p.shape, generator=generator).to(dense(p)) for p in self.weights]
        return lanczos(lambda vector: scaled(self.hessian_times(scaled(vector))), start)

    def hessian_times(self, vector: Vector) -> Vector:
        """Return a Hessian-vector product, by differentiating twice (Pearlmutter 1994).

        Raises `RuntimeError` where torch has no second derivative.
        """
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
                    module.sparse = False  # the snapshot restores it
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
            loss = self.trainer.nan_if_diverged(partial(compute_loss, workload, on_device))
            yield loss * (count / max(1, sum(self._counts)))

    def _gradient(self, scalar: Tensor, create_graph: bool = False) -> tuple[Tensor, ...]:
        return torch.autograd.grad(
            scalar, self.weights, create_graph=create_graph, materialize_grads=True
        )


class Ray:
    """The loss along the direction of the optimizer's next step."""

    def __init__(self, landscape: Landscape) -> None:
        self._landscape, trainer = landscape, landscape.trainer
        self._origin = [weight.detach().clone() for weight in landscape.weights]
        with trainer.snapshot(parameters=False):
            trainer.step_on(landscape.batches, _STEP_LR)
        pairs = zip(landscape.weights, self._origin, strict=True)
        self._direction = [(new.detach() - old) / _STEP_LR for new, old in pairs]
        #: The norms of the weights, and of a step at a learning rate of 1.
        self.size, self.length = (
            math.hypot(*to_host(norms(vector))) for vector in (self._origin, self._direction)
        )

    def loss_at(self, lr: float) -> float:
        parts = zip(self._landscape.weights, self._origin, self._direction, strict=True)
        with torch.no_grad():
            for weight, old, step in parts:
                weight.copy_(old + lr * step)
        return self._landscape.loss()


def _check_differentiable(scalar: Tensor) -> None:
    """Raise on a `once_differentiable` function, which `autograd.grad` would silently skip."""
    if any(node.name().endswith("::Error") for node in autograd_nodes(scalar)):
        raise RuntimeError("a custom function is marked once_differentiable")


def lanczos(times: Callable[[Vector], Vector], start: Vector) -> Iterator[tuple[float, float]]:
    """Yield improving estimates of a symmetric operator's top eigenvalue, each with a residual.

    Some eigenvalue lies within the residual of the estimate. Unlike power iteration, this does not
    converge to a large negative eigenvalue. The top one needs no reorthogonalisation, so only three
    vectors are held.

    >>> scales = torch.tensor([-9.0, 1.0, 4.0], dtype=torch.float64)
    >>> estimates = lanczos(lambda v: [scales * v[0]], [torch.ones_like(scales)])
    >>> round([next(estimates) for _ in range(3)][-1][0], 6)
    4.0
    """
    following, length = start, math.sqrt(_dot(start, start))
    current = [torch.zeros_like(part) for part in start]
    diagonal: list[float] = []
    off_diagonal: list[float] = []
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
        main = torch.tensor(diagonal, dtype=torch.float64, device="cpu")
        off = main.new_tensor(off_diagonal)
        values, vectors = torch.linalg.eigh(main.diag() + off.diag(-1))
        yield float(values[-1]), length * abs(float(vectors[-1, -1]))
        off_diagonal.append(length)


def _dot(one: Vector, other: Vector) -> float:
    return sum(float((a * b).sum()) for a, b in zip(one, other, strict=True))
