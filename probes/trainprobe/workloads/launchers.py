"""Finding where, in a command line, the launcher ends and the user's program begins."""

import re
from collections.abc import Sequence
from pathlib import PurePath

_INTERPRETER = re.compile(r"python[\d.]*|(ba|da|z)?sh")
_LAUNCHERS = frozenset(
    """
    torchrun accelerate deepspeed fabric mpirun mpiexec srun torch.distributed.run
    torch.distributed.launch accelerate.commands.launch accelerate.commands.accelerate_cli
    uv uvx poetry pdm pipenv pixi hatch conda mamba micromamba
    env nice nohup time xvfb-run
    """.split()  # noqa: SIM905
)
MODULE_FLAGS = frozenset({"-m", "--module"})


def program_index(words: Sequence[str]) -> int:
    """Return the index of the script, module or shell wrapper. Its arguments follow it.

    >>> def program(text):
    ...     return text.split()[program_index(text.split())]
    >>> program("torchrun --nproc-per-node gpu --standalone train.py --config small.py")
    'train.py'
    >>> program("python -m torch.distributed.run --nnodes 1 -m package.train -m")
    'package.train'
    >>> program("env A=b.py uv run --with rich fit --config small.py"), program("./go.sh a.py")
    ('fit', './go.sh')
    >>> program("taskset 3 python -X dev train.py"), program("bash -ec make x")
    ('train.py', 'make')
    """
    wants_module = False
    for index, word in enumerate(words):
        before = words[index - 1] if index else ""
        is_value = before.startswith("-") and "=" not in before and before != "--"
        if _is_launcher(word) or (index and word in ("run", "launch")):
            wants_module = False
        elif word.startswith("-") or is_assignment(word):
            wants_module |= word in MODULE_FLAGS
        elif word.endswith((".py", ".sh")) or (wants_module and before in MODULE_FLAGS):
            return index
        elif before.endswith("c") and is_value and _is_interpreter(words[index - 2]):
            return index  # the text of `bash -c`
        elif not (is_value or any(map(_starts_scripts, words[index + 1 :]))):
            return index  # an installed program; before `python`, it is one more wrapper
    return len(words) - 1


def is_assignment(word: str) -> bool:
    return bool(re.match(r"[A-Za-z_]\w*=", word))


def _is_interpreter(word: str) -> bool:
    return bool(_INTERPRETER.fullmatch(PurePath(word).name))


def _is_launcher(word: str) -> bool:
    return _is_interpreter(word) or PurePath(word).name in _LAUNCHERS


def _starts_scripts(word: str) -> bool:
    return _is_interpreter(word) or word in ("torchrun", "accelerate")
