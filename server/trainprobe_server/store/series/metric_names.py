"""Classifying metrics by name."""

import re
from functools import lru_cache

_LOSS = re.compile(r"loss|perplexity|cross.?entropy|(?<![a-z])(nll|b?ce|r?mse|mae|ppl)(?![a-z])")
_NOT_A_LOSS = re.compile(r"loss.?(scale|weight)")
_SCORE = re.compile(
    r"acc(?!um|el)|score|reward|return|precision|recall|exact.?match|rouge|bleu"
    r"|(?<![a-z])(f1|auc|auroc|dice|m?iou|map|top.?\d+|psnr|ssim)(?![a-z])"
)
_HELD_OUT = re.compile(r"(?<![a-z])(e?val|valid|validation|test|dev)(?![a-z])")


@lru_cache(maxsize=4096)
def is_loss(name: str) -> bool:
    """Return whether the name is that of a loss.

    >>> [is_loss(name) for name in ("train/Loss", "val_nll", "loss_scale", "tokens")]
    [True, True, False, False]
    """
    return bool(_LOSS.search(name.lower())) and not _NOT_A_LOSS.search(name.lower())


@lru_cache(maxsize=4096)
def is_main(name: str) -> bool:
    """Return whether runs are judged by this metric, which is so for a loss or a score."""
    return is_loss(name) or bool(_SCORE.search(name.lower()))


def is_held_out(name: str) -> bool:
    return bool(_HELD_OUT.search(name.lower()))
