"""Stopping a factory's file that trains, or parses the command line, on import."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from torch.optim.optimizer import register_optimizer_step_pre_hook

from trainprobe.errors import WorkloadError

_MAIN = 'under `if __name__ == "__main__":`'


@contextmanager
def refusing_scripts() -> Iterator[None]:
    """Raise at the first optimizer step or `parse_args()`, and not after hours of training."""
    parse_args: Any = argparse.ArgumentParser.parse_args

    def parse_only_given(parser: Any, args: Any = None, namespace: Any = None) -> Any:
        if args is None:
            raise WorkloadError(
                f"The file parses the command line on import. Move `parse_args()` {_MAIN}, and "
                "make those settings keyword arguments of the factory, which --param sets."
            )
        return parse_args(parser, args, namespace)

    argparse.ArgumentParser.parse_args = parse_only_given  # type: ignore[method-assign,assignment]
    try:
        with register_optimizer_step_pre_hook(_refuse_training):
            yield
    finally:
        argparse.ArgumentParser.parse_args = parse_args  # type: ignore[method-assign]


def _refuse_training(*_: Any) -> NoReturn:
    raise WorkloadError(
        f"The file trains on import. Move the training loop {_MAIN}, and the lines that build the "
        "model, optimizer and loaders into `def workload():`. `trainprobe init` writes an example."
    )
