"""Ask the other learning-rate finders, at their defaults, about the test workloads.

Run it in an environment of its own, made from `peers-requirements.txt` beside this file. It adds
the answers that `peers.jsonl` lacks. The finders need a workload to have one optimizer.
"""

import contextlib
import io
import logging
import tempfile
import warnings
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from benchmarks.harness import Results, choose, parser_for
from benchmarks.workloads.corpus import Entry, Workload, entries
from benchmarks.workloads.stacked import use_one_thread

PEERS_FILE = Path(__file__).with_name("peers.jsonl")
Picks = dict[str, float | None]


def batch_loss(workload: Workload, batch: Any) -> Tensor:
    loss: Tensor = workload["loss"](workload["model"](batch[0]), batch[1])
    return loss


class LossOf(nn.Module):
    """The workload as one module from a batch's tensors to its loss, which every peer accepts."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.model, self.workload = workload["model"], workload

    def forward(self, *batch: Tensor) -> Tensor:
        return batch_loss(self.workload, batch)


def torch_lr_finder(workload: Workload) -> Picks:
    package, plt = import_module("torch_lr_finder"), import_module("matplotlib.pyplot")

    class WholeBatch(package.TrainDataLoaderIter):  # type: ignore[misc,name-defined]
        def inputs_labels_from_batch(self, batch: Any) -> tuple[Any, None]:
            return batch, None

    class Packed(LossOf):
        def forward(self, *packed: Any) -> Tensor:
            return super().forward(*packed[0])

    finder = package.LRFinder(Packed(workload), workload["optimizer"], lambda loss, _: loss.clone())
    finder.range_test(WholeBatch(workload["train"]), start_lr=1e-7)  # its README's start
    answer = finder.plot(ax=plt.subplots()[1])[1]
    plt.close("all")
    return {"torch-lr-finder": answer}


def lightning(workload: Workload) -> Picks:
    pl = import_module("lightning.pytorch")

    class Module(pl.LightningModule):  # type: ignore[misc,name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.loss_of, self.lr = LossOf(workload), 1e-3

        def training_step(self, batch: Any, _: int) -> Any:
            return self.loss_of(*batch)

        def configure_optimizers(self) -> Any:
            return workload["optimizer"]

    logging.disable(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        trainer = pl.Trainer(default_root_dir=folder, logger=False, enable_progress_bar=False)
        finder = pl.tuner.Tuner(trainer).lr_find(Module(), workload["train"])
    return {"lightning": finder.suggestion()}


def ignite(workload: Workload) -> Picks:
    optimizer = workload["optimizer"]

    def update(_: object, batch: Any) -> float:
        optimizer.zero_grad()
        (loss := batch_loss(workload, batch)).backward()
        optimizer.step()
        return loss.item()

    engine = import_module("ignite.engine").Engine(update)
    finder = import_module("ignite.handlers").FastaiLRFinder()
    saved = {"model": workload["model"], "optimizer": optimizer}
    with finder.attach(engine, saved, num_iter=100, start_lr=1e-7) as trainer:
        trainer.run(workload["train"])
    return {"ignite": finder.lr_suggestion()}


def fastai(workload: Workload) -> Picks:
    basics, schedule = import_module("fastai.basics"), import_module("fastai.callback.schedule")

    class InputsAsTargets(basics.Callback):  # type: ignore[misc,name-defined]
        """fastai skips the loss of a batch that has no targets."""

        def before_batch(self) -> None:
            self.learn.yb = self.xb

    data = basics.DataLoaders(workload["train"], workload["val"])
    data.n_inp = 2
    rules = [getattr(schedule, rule) for rule in ("valley", "slide", "steep", "minimum")]
    with tempfile.TemporaryDirectory() as folder:
        model = LossOf(workload)
        learner = basics.Learner(data, model, loss_func=lambda loss, *_: loss, path=folder)
        learner.opt = basics.OptimWrapper(opt=workload["optimizer"])
        learner.add_cb(InputsAsTargets())
        found = learner.lr_find(show_plot=False, suggest_funcs=rules)
    return {f"fastai {rule}": lr for rule, lr in found._asdict().items()}


def ask(entry: Entry) -> Picks:
    """A peer that fails on a workload has given no answer."""
    picks: Picks = {}
    for peer in (torch_lr_finder, lightning, ignite, fastai):
        workload, unseen = entry.build(0), io.StringIO()
        try:
            with contextlib.redirect_stdout(unseen), contextlib.redirect_stderr(unseen):
                picks |= peer(workload | {"optimizer": workload["optimizer"][0]})
        except Exception as error:
            print(f"{entry.name}, {peer.__name__}: {error!r}"[-200:])
    return {name: None if lr is None else float(f"{float(lr):.3g}") for name, lr in picks.items()}


def require_peers() -> None:
    """A broken environment must not count as a peer's miss."""
    for module in ("torch_lr_finder", "lightning.pytorch", "ignite.handlers", "fastai.basics"):
        try:
            import_module(module)
        except Exception as error:
            raise SystemExit(
                f"{module} does not import: {error}. Install peers-requirements.txt, "
                "and remove torchvision if it does not match torch."
            ) from None


def main() -> None:
    held_out = (
        entry for entry in entries() if entry.part == "test" and "decayed" not in entry.name
    )
    every = {each.name: each for each in held_out if each.optimizer not in ("Muon", "SparseAdam")}
    chosen, results = choose(every, parser_for(__doc__).parse_args().names), Results(PEERS_FILE)
    require_peers()
    use_one_thread()
    warnings.simplefilter("ignore")
    for name, entry in chosen.items():
        results.get(name, partial(ask, entry))


if __name__ == "__main__":
    main()
