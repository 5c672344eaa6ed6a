"""The default name of a run: its program and a number, such as `train.py #3`."""

import re
import shlex
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from trainprobe.workloads.launchers import program_index
from trainprobe.workloads.script import Script
from trainprobe_common.schemas import as_name
from trainprobe_server.store.models import Run, User

_MAX_PROGRAM_CHARACTERS = 60
_NOTEBOOKS = re.compile(r"ipykernel|colab_kernel")
# How many recent names to look at. Some may be chosen by the user, like `train.py #2, fixed`.
_RECENT = 20


def next_title(session: Session, owner: User, command: str | Sequence[str]) -> str:
    """Return the owner's next name for this program. The secrets in `command` must be masked."""
    prefix = f"{_program_of(command)} #"
    alike = select(Run.name).where(
        Run.owner_id == owner.id, Run.name.startswith(prefix, autoescape=True)
    )
    names = session.scalars(alike.order_by(Run.created_at.desc()).limit(_RECENT))
    numbers = [int(name[len(prefix) :]) for name in names if is_automatic(name, command)]
    return f"{prefix}{max(numbers, default=0) + 1}"


def is_automatic(name: str, command: str | Sequence[str]) -> bool:
    return bool(re.fullmatch(rf"{re.escape(_program_of(command))} #[0-9]{{1,9}}", name))


def _program_of(command: str | Sequence[str]) -> str:
    """Return the name of the script or program that a command runs.

    >>> _program_of("torchrun --nproc-per-node 2 src/train.py --lr 0.1"), _program_of("")
    ('train.py', 'run')
    >>> _program_of("python -m ipykernel_launcher -f a.json"), _program_of("python -c 'cut sho")
    ('notebook', 'python')
    """
    try:
        words = shlex.split(command) if isinstance(command, str) else command
    except ValueError:  # a long command is stored truncated
        words = str(command).split()
    if not words:
        return "run"
    at = program_index(words)
    name = as_name(Script(words[at], launcher=words[:at]).name[:_MAX_PROGRAM_CHARACTERS])
    return "notebook" if _NOTEBOOKS.match(name) else name or "run"
