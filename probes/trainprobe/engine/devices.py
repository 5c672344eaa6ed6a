"""Choosing a device, and moving a workload onto it."""

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from trainprobe.engine.state.companions import Companions
from trainprobe.errors import OptionError


def choose_device(wanted: str, model: nn.Module) -> torch.device:
    if wanted == "auto":
        placed = next((p.device for p in model.parameters() if p.device.type != "cpu"), None)
        if placed:
            return placed
        if torch.cuda.is_available():
            return torch.device("cuda", torch.cuda.current_device())
        return torch.device("mps:0" if torch.backends.mps.is_available() else "cpu")
    try:
        return torch.empty(0, device=wanted).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise OptionError(f'Device `{wanted}` cannot be used: {reason}. Try "auto".') from None


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return str(device)


def move_all(
    model: nn.Module, companions: Companions, optimizers: list[Optimizer], device: torch.device
) -> None:
    """Move the model, its companions and the optimizers' state to the device.

    A module with any parameter on the device was placed on purpose, and is left alone. If that is
    the model, so are the copies of its weights.
    """
    optimizers = [*optimizers, *(o for o in companions.steppers if isinstance(o, Optimizer))]
    # Decide before moving anything, since an EMA may contain the model itself.
    away = [
        module
        for module in (model, *companions.modules)
        if not any(parameter.device == device for parameter in module.parameters())
    ]
    for module in away:
        if model in away or module not in companions.hooked:
            _move(module, optimizers, device)
    for shadow in companions.shadows if model in away else ():
        shadow.data = shadow.data.to(device)


def _move(module: nn.Module, optimizers: list[Optimizer], device: torch.device) -> None:
    module.to(device)
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            # Step counters live on the host, unless a fused kernel reads them.
            counts_on_host = not (group.get("fused") or group.get("capturable"))
            for parameter in group["params"]:
                state = optimizer.state.get(parameter, {})
                for key, value in state.items():
                    if isinstance(value, Tensor) and not (key == "step" and counts_on_host):
                        state[key] = value.to(parameter.device)
