"""Train the test workloads with Prodigy, which needs no learning rate, to compare with a checkup.

It has its default settings, a linear decay, the workload's clipping, and AdamW's weight decay if
the workload has that. It trains one seed.
"""

import math
from functools import partial
from pathlib import Path

import torch
from torch import nn

from benchmarks.harness import Results, choose, parser_for
from benchmarks.workloads.corpus import Entry, entries
from benchmarks.workloads.stacked import batch_rows, use_one_thread

PRODIGY_FILE = Path(__file__).with_name("prodigy.jsonl")


def final_loss(entry: Entry) -> float | None:
    from prodigyopt import Prodigy

    workload = entry.build(0)
    model, loss, rows = workload["model"], workload["loss"], workload["train"].dataset
    for module in model.modules():
        if isinstance(module, nn.Embedding):
            module.sparse = False
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = Prodigy(weights, weight_decay=entry.weight_decay * (entry.optimizer == "AdamW"))
    scheduler = torch.optim.lr_scheduler.PolynomialLR(optimizer, entry.steps)
    for _, batch in zip(
        range(entry.steps), batch_rows(len(rows), entry.batch_size, 0), strict=False
    ):
        inputs, targets = (column[batch] for column in rows.columns)
        optimizer.zero_grad()
        loss(model(inputs), targets).backward()
        if entry.clip:
            nn.utils.clip_grad_norm_(weights, entry.clip)
        optimizer.step()
        scheduler.step()
    model.eval()
    torch.manual_seed(0)
    with torch.no_grad():
        mean = float(torch.stack([loss(model(x), y) for x, y in workload["val"]]).mean())
    return mean if math.isfinite(mean) else None


def main() -> None:
    use_one_thread()
    held_out = {e.name: e for e in entries() if e.part == "test" and "decayed" not in e.name}
    results = Results(PRODIGY_FILE)
    for name, entry in choose(held_out, parser_for(__doc__).parse_args().names).items():
        print(name, results.get(name, partial(final_loss, entry)), flush=True)


if __name__ == "__main__":
    main()
