"""Train one workload at many learning rates and seeds at once, as one vectorised model."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.func import functional_call, vmap

from benchmarks.workloads.corpus import SEEDS, Entry, Workload
from trainprobe.engine.schedules import ScheduleShape


class _Group:
    """One optimizer's weights for the whole stack, as a matrix with a row for each run.

    An update is linear in the learning rate. So torch's optimizer steps a copy at lr=1, and each
    row moves its fraction of the way there.
    """

    def __init__(self, optimizer: optim.Optimizer, stacks: dict[str, Tensor]) -> None:
        self.lr = optimizer.defaults["lr"]
        self.flat = torch.cat([stack.flatten(1) for stack in stacks.values()], 1)
        parts = self.flat.split([stack[0].numel() for stack in stacks.values()], 1)
        self.weights = {
            name: part.view(stack.shape).detach().requires_grad_()
            for (name, stack), part in zip(stacks.items(), parts, strict=True)
        }
        self.gradient = torch.zeros_like(self.flat)
        self._settings = optimizer.defaults
        self._target, self._steps = self.flat.clone(), 0
        self._mean, self._square = torch.zeros_like(self.flat), torch.zeros_like(self.flat)
        self._step: Callable[[], object]
        if isinstance(optimizer, optim.Muon):
            self._step = self._muon
        elif isinstance(optimizer, optim.SparseAdam):
            self._step = self._sparse_adam
        else:
            accepted = inspect.signature(type(optimizer)).parameters
            settings: dict[str, Any] = optimizer.defaults | {"lr": 1.0, "fused": True}
            settings = {name: value for name, value in settings.items() if name in accepted}
            self._step = type(optimizer)([self._target], **settings).step
            self._target.grad = self.gradient

    def update(self, lrs: Tensor) -> None:
        self._target.copy_(self.flat)
        self._step()
        self.flat.addcmul_(self._target.sub_(self.flat), lrs)

    def _sparse_adam(self) -> None:
        (first, second), touched = self._settings["betas"], (self.gradient != 0).float()
        self._steps += 1
        self._mean.lerp_(self.gradient, touched * (1 - first))
        self._square.lerp_(self.gradient.square(), touched * (1 - second))
        size = math.sqrt(1 - second**self._steps) / (1 - first**self._steps)
        root = self._square.sqrt().add_(self._settings["eps"])
        self._target.addcdiv_(self._mean * touched, root, value=-size)

    def _muon(self) -> None:
        """Like `torch.optim.Muon`, but in float32 where that orthogonalises in bfloat16."""
        momentum, (a, b, c) = self._settings["momentum"], self._settings["ns_coefficients"]
        ahead = self.gradient.lerp(self._mean.lerp_(self.gradient, 1 - momentum), momentum)
        shapes, updates = [weight.shape for weight in self.weights.values()], []
        for part, shape in zip(
            ahead.split([s[1:].numel() for s in shapes], 1), shapes, strict=True
        ):
            is_tall = shape[1] > shape[2]
            x = part.view(shape).mT if is_tall else part.view(shape)
            x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=self._settings["eps"])
            for _ in range(self._settings["ns_steps"]):
                gram = x @ x.mT
                x = x.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), x, beta=a)
            updates.append((x.mT * math.sqrt(shape[1] / shape[2]) if is_tall else x).flatten(1))
        self._target.mul_(1 - self._settings["weight_decay"]).sub_(torch.cat(updates, 1))


def batch_rows(rows: int, batch_size: int, seed: int) -> Iterator[Tensor]:
    """The rows of each batch, shuffled anew for each pass."""
    draws = torch.Generator().manual_seed(seed)
    while True:
        order = torch.randperm(rows, generator=draws)[: rows - rows % batch_size]
        yield from order.view(-1, batch_size)


class Stack:
    """`workloads` differ in their seed. Runs are ordered by peak learning rate, then by seed."""

    def __init__(self, workloads: Sequence[Workload], peaks: Sequence[float]) -> None:
        self._workload, self._copies = workloads[0], len(peaks)
        self._model: nn.Module = self._workload["model"]
        for module in self._model.modules():
            if isinstance(module, nn.Embedding):
                module.sparse = False
        states = [workload["model"].state_dict() for workload in workloads] * len(peaks)

        def stacked(names: list[str]) -> dict[str, Tensor]:
            return {name: torch.stack([state[name] for state in states]) for name in names}

        names = {weight: name for name, weight in self._model.named_parameters()}
        self._groups = [
            _Group(optimizer, stacked([names[p] for p in optimizer.param_groups[0]["params"]]))
            for optimizer in self._workload["optimizer"]
        ]
        self._weights = {name: w for group in self._groups for name, w in group.weights.items()}
        self._state = self._weights | stacked([name for name, _ in self._model.named_buffers()])
        scale = torch.tensor(peaks) / max(group.lr for group in self._groups)
        self._scale = scale.repeat_interleave(len(workloads)).unsqueeze(1)
        train = self._workload["train"]
        self._columns = train.dataset.columns
        orders = (
            batch_rows(len(train.dataset), train.batch_size, s) for s in range(len(workloads))
        )
        self._rows = zip(*orders, strict=True)

    def _loss(self, state: dict[str, Tensor], inputs: Tensor, targets: Tensor) -> Any:
        outputs = functional_call(self._model, state, inputs, tie_weights=False)
        return self._workload["loss"](outputs, targets)

    def step(self, share: float) -> Tensor:
        """Train at this share of each peak, and give each run's loss before the update."""
        rows = torch.stack(next(self._rows)).repeat(self._copies, 1)
        batch = (
            each.index_select(0, rows.flatten()).unflatten(0, rows.shape) for each in self._columns
        )
        losses: Tensor = vmap(self._loss, randomness="same")(self._state, *batch)
        gradients = iter(torch.autograd.grad(losses.sum(), list(self._weights.values())))
        with torch.no_grad():
            for group in self._groups:
                own = itertools.islice(gradients, len(group.weights))
                torch.cat([gradient.flatten(1) for gradient in own], 1, out=group.gradient)
            if clip := self._workload["clip"]:
                norms = torch.stack([group.gradient.norm(dim=1) for group in self._groups])
                factor = (clip / (norms.norm(dim=0) + 1e-6)).clamp(max=1).unsqueeze(1)
                for group in self._groups:
                    group.gradient.mul_(factor)
            for group in self._groups:
                group.update(self._scale * (share * group.lr))
        return losses.detach()

    def validate(self) -> Tensor:
        """Each run's loss on each validation batch."""
        self._model.eval()
        with torch.no_grad(), torch.random.fork_rng():
            torch.manual_seed(0)
            each = vmap(self._loss, (0, None, None), randomness="same")
            losses = [each(self._state, *batch) for batch in self._workload["val"]]
        self._model.train()
        return torch.stack(losses, 1)


def use_one_thread() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)


def final_losses(
    entry: Entry, peaks: Sequence[float], batch_size: int | None = None, **changes: Any
) -> list[float]:
    """The validation loss at each peak learning rate, as a mean over `SEEDS`.

    It is infinite if one seed diverged. `changes` replace keys of the workload.
    """
    workloads = [entry.build(seed, batch_size) | changes for seed in SEEDS]
    first, stack = workloads[0], Stack(workloads, peaks)
    schedule = ScheduleShape(first["schedule"], entry.steps, first["optimizer"][0])
    torch.manual_seed(0)
    for share in schedule.compressed(first["steps"]):
        stack.step(share)
    return stack.validate().view(len(peaks), -1).mean(1).nan_to_num(math.inf, math.inf).tolist()
