import errno
import json
import os
import sys
import types
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
import torch
from safetensors.torch import save_file
from torch import nn, optim

import trainprobe as tp
from tests.support import write_tree
from tests.support.toys import SOURCE, batches, codes, loader, mlp, timeless, toy
from trainprobe.caching import data_digest, fingerprint
from trainprobe.caching.store import Cache
from trainprobe.trials import warm_up


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRUCell(8, 8), mlp(nn.BatchNorm1d(32), nn.Dropout())
        self._hidden = None

    def forward(self, x):
        hidden = self.cell(x + 0.1 * torch.randn_like(x), self._hidden)
        self._hidden = hidden.detach()
        return self.head(hidden)


def recurrent(**keys):
    return toy(Recurrent, optim.NAdam, **{"train": loader(count=320), "steps": 200} | keys)


def warmed(after_steps, steps=5, workload=None, cache=True, **more):
    probe = tp.LrRange(after_steps=after_steps, steps=steps)
    return tp.run(workload or recurrent(), probe, cache=cache, **more)


def test_another_probe_skips_the_warm_up_and_a_longer_one_continues_it():
    warmed(25)
    for after_steps in (25, 42):
        report = warmed(after_steps, steps=6)
        assert report.reused == ["25 steps of warm-up"]
        assert timeless(report) == timeless(warmed(after_steps, steps=6, cache=False))


def test_a_warm_up_at_other_lrs_is_not_continued():
    warmed(25)
    assert warmed(42, workload=recurrent(schedule="linear")).reused == []


def test_an_interrupted_warm_up_resumes(monkeypatch):
    monkeypatch.setattr(warm_up, "SAVE_EVERY_SECONDS", 0)

    def interrupt(event):
        if event.type == "progress" and event.done == 12:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        warmed(20, on_event=interrupt)
    resumed = warmed(20)
    assert resumed.reused == ["11 steps of warm-up"]
    assert timeless(resumed) == timeless(warmed(20, cache=False))


@pytest.mark.parametrize(
    "change",
    [
        {"data_version": 2},
        {"clip": 1.0},
        {"train": batches()[1:]},
        {"train": [*batches(), batches()[0]]},
        {"train": [*batches()[:-1], batches()[0]]},
        {"loss": nn.CrossEntropyLoss(label_smoothing=0.1)},
        {"make_optimizer": lambda parameters, lr: optim.Adam(parameters, lr, eps=1e-3)},
        {"make_model": lambda: mlp(nn.Dropout(0.2))},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_change_to_the_workload_misses_the_cache(change):
    same = {"make_model": lambda: mlp(nn.Dropout(0.1))}
    reports = [warmed(3, workload=toy(**same | keys)) for keys in ({}, change, {})]
    assert [bool(report.reused) for report in reports] == [False, False, True]


def test_source_and_config_files_count_but_a_readme_and_a_saved_report_do_not(tmp_path):
    file = write_tree(tmp_path, {"train.py": SOURCE}) / "train.py"
    report = warmed(3, workload=file)

    def hits_after(name, content):
        write_tree(tmp_path, {name: content})
        return bool(warmed(3, workload=file).reused)

    assert hits_after("README.md", "words") and hits_after("out.json", report.model_dump_json())
    assert not hits_after("config.yaml", "a: 1") and not hits_after("lib/other.py", "a = 1")
    assert not warmed(3, workload=file, seed=1).reused


def test_a_change_to_the_last_validation_batch_misses_the_cache():
    same, changed = batches()[:5], [*batches()[:4], batches()[0]]
    reports = [warmed(3, workload=toy(val=val)) for val in (same, changed, same)]
    assert [bool(report.reused) for report in reports] == [False, False, True]


def test_an_imported_module_outside_the_project_counts(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "augment", module := types.ModuleType("augment"))
    module.__file__ = str(tmp_path / "augment.py")

    def hits_after(content):
        write_tree(tmp_path, {"augment.py": content})
        return bool(warmed(3).reused)

    assert [hits_after(text) for text in ("a = 1", "a = 2", "a = 1")] == [False, False, True]


@pytest.mark.parametrize("train", [lambda: iter(batches()), loader], ids=["stream", "slow"])
def test_data_that_is_not_read_whole_is_trusted_only_on_request(train, monkeypatch):
    monkeypatch.setattr(data_digest, "MAX_SECONDS", 1e-9)

    def probe(same_data=False, **keys):
        options = tp.LrRange(after_steps=3, steps=5, same_data=same_data)
        return tp.run(toy(train=train(), **keys), options, cache=True)

    first, second = probe(), probe()
    assert not second.reused
    assert ["cache_unused" in codes(each) for each in (first, second)] == [False, True]
    assert probe(same_data=True).reused
    assert not probe(data_version=1).reused and probe(data_version=1).reused


def test_a_corrupt_entry_and_a_full_disk_cost_only_time(monkeypatch):
    expected = timeless(warmed(10))
    for entry in Cache().entries():
        content = bytearray(entry.path.read_bytes())
        content[len(content) // 2] ^= 1
        entry.path.write_bytes(content)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch, "save", full)
    again = warmed(10)
    assert again.reused == [] and timeless(again) == expected
    assert len(list(Cache().folder.iterdir())) == 1


def test_the_least_recently_used_entry_goes_first(monkeypatch):
    monkeypatch.setenv("TRAINPROBE_CACHE_GB", "2.5e-6")
    cache = Cache()
    for key in "ab":
        cache.put(key, lambda file: file.write(bytes(1000)))
    cache.get("a", lambda file: file.read())
    cache.put("c", lambda file: file.write(bytes(1000)))
    cache.put("too-large", lambda file: file.write(bytes(3000)))
    assert [entry.key for entry in cache.entries()] == ["c", "a"]


def churn(folder):
    os.environ["TRAINPROBE_CACHE_GB"] = "1e-4"
    cache, whole = Cache(folder), 0
    for turn in range(300):
        key = str(turn % 7)
        cache.put(key, lambda file, key=key: file.write(json.dumps(key * 20_000).encode()))
        found = cache.get(key, json.load)
        assert found in (None, key * 20_000)
        whole += found is not None
    return whole


def test_processes_share_a_cache(tmp_path):
    with ProcessPoolExecutor(3, get_context("fork")) as pool:
        assert min(pool.map(churn, [tmp_path] * 3)) > 0


def trained():
    workload = toy()
    for x, y in workload["train"][:20]:
        workload["optimizer"].zero_grad()
        workload["loss"](workload["model"](x), y).backward()
        workload["optimizer"].step()
    return workload


def test_each_kind_of_checkpoint_gives_the_curve_of_the_trained_objects(tmp_path):
    workload = trained()
    weights, state = workload["model"].state_dict(), workload["optimizer"].state_dict()
    torch.save(
        {"model_state_dict": weights, "optimizer_state_dict": state, "epoch": 1},
        tmp_path / "all.pt",
    )
    torch.save({f"module._orig_mod.{k}": v for k, v in weights.items()}, tmp_path / "wrapped.pt")
    save_file(weights, tmp_path / "w.safetensors")

    def curve(target, name=None):
        return tp.run(target, tp.LrRange(checkpoint=name and tmp_path / name)).series

    assert curve(toy(), "all.pt") == curve(workload)
    workload["optimizer"].state.clear()
    assert curve(toy(), "wrapped.pt") == curve(toy(), "w.safetensors") == curve(workload)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (
            lambda: mlp(nn.Linear(32, 32)).state_dict(),
            r"missing: 2.weight, 2.bias; unexpected: 1.w",
        ),
        (lambda: mlp().state_dict() | {"2.bias": torch.ones(9)}, r"2.bias \(\(9,\), not \(3,\)\)"),
        (mlp, "pickled torch.nn.modules.container.Sequential"),
        (
            lambda: {
                "model": mlp().state_dict(),
                "optimizer": optim.SGD(mlp().parameters()).state_dict(),
            },
            "does not fit the workload's optimizer",
        ),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_explained(content, words, tmp_path):
    torch.save(content(), tmp_path / "bad.pt")
    with pytest.raises(tp.WorkloadError, match=words):
        tp.run(toy(), tp.LrRange(checkpoint=tmp_path / "bad.pt"))


def test_a_project_with_too_many_files_is_not_cached(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprint, "_MAX_FILES", 2)
    file = write_tree(tmp_path, {"data/1": "", "data/2": "", "train.py": SOURCE}) / "train.py"
    assert "cache_unused" in codes(warmed(3, workload=file)) and not Cache().entries()
