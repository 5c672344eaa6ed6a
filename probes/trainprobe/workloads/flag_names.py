"""Recognizing a script's flags and params by their names."""

import re

#: A name for a learning rate.
LR_NAME = re.compile(r"(^|_)(b?lr\d?|learn(ing)?_?rate|eta|step_?size|peak)($|_)|lr$")
BATCH_SIZE_NAME = re.compile(
    r"((per_device|per_gpu|train|training|micro|mini)_)*(batch(_?size)?|bsz?)"
)
_LABEL = re.compile(
    r"-*((out|output|save|log|logging|ckpt|checkpoint|run|work)[-_]?(dir|folder|path)|out|output"
    r"|(run|exp|experiment)[-_]name)"
)


def is_label(name: str) -> bool:
    """Return whether the flag only names a run, or the folder that the run writes to.

    >>> [is_label(name) for name in ("--output_dir", "run-name", "--model_name", "--data-dir")]
    [True, True, False, False]
    """
    return bool(_LABEL.fullmatch(name))
