"""Run on a free worker slot that helps a search: train the trials that it offers."""

import itertools
import json
from collections.abc import Callable, Iterable
from contextlib import nullcontext

from trainprobe.caching.digest import digest
from trainprobe.caching.fingerprint import fingerprint, weight_digests
from trainprobe.options import Probe
from trainprobe.probes.lr_search.probe import search_runner
from trainprobe.remote import on_ranks
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.helpers import OfferedTrial

# In examples. The search enforces the real budget. This one must be finite, since a runner with no
# budget scores trials differently.
_NO_LIMIT = 2**52


def start_fingerprint(options: Probe, context: ProbeContext) -> str:
    """Return a digest that two jobs share only if their trials have the same start and batches."""
    set_up = context.cache.fingerprint or fingerprint(context.trainer, {}, None)
    # On a GPU, the same first steps may lead to different weights.
    return digest(
        [set_up, on_ranks(weight_digests)(context.trainer) if options.after_steps else None]
    )


def train_offered(
    context: ProbeContext, trials: Iterable[OfferedTrial], answer: Callable[[str], None]
) -> None:
    """Train each trial at its batch size, and pass its result to `answer` as JSON."""
    baseline_split = context.batch_size, context.trainer.workload.accumulation
    for split, same_split in itertools.groupby(trials, lambda t: (t.batch_size, t.accumulation)):
        context.rewind()
        with nullcontext(context) if split == baseline_split else context.resized(*split) as sized:
            runner = search_runner(sized, _NO_LIMIT)
            for trial in same_split:
                answer(json.dumps(runner.record(trial.spec, trial.label)))
