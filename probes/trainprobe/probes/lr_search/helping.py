"""A free slot's part in a search: it trains the trials that it is given, until it is stopped."""

import itertools
import json
from collections.abc import Callable, Iterable
from contextlib import nullcontext

from trainprobe.caching.digest import digest
from trainprobe.caching.fingerprint import fingerprint, of_weights
from trainprobe.options import Probe
from trainprobe.probes.lr_search.probe import search_runner
from trainprobe.remote import on_ranks
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.helpers import OfferedTrial

# In examples. The search enforces its own, and a runner with none would score trials differently.
_NO_LIMIT = 2**52


def start_fingerprint(options: Probe, context: ProbeContext) -> str:
    """Equal in two jobs only if their trials begin from the same weights and batches."""
    set_up = context.cache.fingerprint or fingerprint(context.trainer, {}, None)
    # The same first steps need not lead to the same weights on a GPU.
    return digest([set_up, on_ranks(of_weights)(context.trainer) if options.after_steps else None])


def train_offered(
    context: ProbeContext, trials: Iterable[OfferedTrial], answer: Callable[[str], None]
) -> None:
    own = context.batch_size, context.trainer.workload.accumulation
    for split, alike in itertools.groupby(trials, lambda t: (t.batch_size, t.accumulation)):
        context.rewind()
        with nullcontext(context) if split == own else context.resized(*split) as sized:
            runner = search_runner(sized, _NO_LIMIT)
            for trial in alike:
                answer(json.dumps(runner.record(trial.spec, trial.label)))
