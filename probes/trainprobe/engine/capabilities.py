"""What a probe can do with a workload."""

from dataclasses import dataclass

from torch import Tensor
from torch.optim import Optimizer

from trainprobe.engine.optimizers import local_optimizer
from trainprobe.engine.ranks import is_sharded
from trainprobe.workloads.workload import Workload


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """A workload's `update` hides most of a step, and sharding hides part of each tensor."""

    raw_gradients: bool
    accumulation: bool
    #: Whether the loss can be computed without a training step.
    evaluation: bool
    #: Whether each rank holds all of every weight.
    unsharded_weights: bool
    #: Whether each rank holds all of the optimizer's state.
    unsharded_state: bool

    @classmethod
    def of(
        cls, workload: Workload, optimizers: list[Optimizer], parameters: list[Tensor]
    ) -> "Capabilities":
        engine_steps = workload.update is None
        return cls(
            raw_gradients=engine_steps,
            accumulation=engine_steps,
            evaluation=engine_steps or workload.loss is not None or workload.step is not None,
            unsharded_weights=not any(map(is_sharded, parameters)),
            unsharded_state=all(local_optimizer(each) is each for each in optimizers),
        )
