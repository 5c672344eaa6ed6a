import sys

import pytest
from torch import nn, optim
from torch.utils.data import TensorDataset

import trainprobe as tp
from tests.support import write_tree
from tests.support.toys import SOURCE, batches, loader, mlp, rows, toy
from trainprobe.failure import explain
from trainprobe.workloads.script import as_script

SHORT = tp.LrRange(steps=3)


def test_two_projects_with_the_same_module_names_do_not_mix(tmp_path):
    path_before = sys.path[:]
    source = SOURCE.replace(
        "def workload(pause=0.0, width=16)", "import size\ndef make(pause=0, width=size.WIDTH)"
    )
    for width in (4, 8):
        root = write_tree(
            tmp_path / str(width), {"train.py": source, "size.py": f"WIDTH = {width}"}
        )
        assert tp.run(f"{root}/train.py:make", SHORT).workload["parameters"] == 12 * width + 3
    assert sys.path == path_before and not {"size", "train"} & sys.modules.keys()


@pytest.mark.parametrize("name", ["random.py", "torch.py", "v1.2.py", "a:b.py"])
def test_a_file_may_have_an_awkward_name(name, tmp_path):
    assert tp.run(write_tree(tmp_path, {name: SOURCE}) / name, SHORT).cost.steps == 3


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def workload(:\n", "SyntaxError: invalid syntax (workload.py, line 1)"),
        ("def make(): pass\n", "workload.py has no factory `workload`"),
    ],
)
def test_a_file_that_does_not_load_is_explained(source, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(write_tree(tmp_path, {"workload.py": source}))
    with pytest.raises((SyntaxError, tp.WorkloadError)) as raised:
        tp.run("workload.py", SHORT)
    assert cause in explain(raised.value).cause


def test_a_missing_factory_or_param_names_the_nearest(tmp_path):
    file = write_tree(tmp_path, {"train.py": SOURCE}) / "train.py"
    with pytest.raises(tp.WorkloadError, match="Did you mean `workload`"):
        tp.run(f"{file}:worklaod", SHORT)
    with pytest.raises(tp.WorkloadError, match="Did you mean `width`"):
        tp.run(file, SHORT, params={"widht": 3})


def test_a_param_of_the_wrong_type_is_named(tmp_path):
    file = write_tree(tmp_path, {"train.py": SOURCE}) / "train.py"
    for target, value in (("fashion", "abc"), (file, "abc"), (file, 1.5)):
        with pytest.raises(tp.WorkloadError, match=f"`width` is {value!r}, but .* a whole number"):
            tp.run(target, SHORT, params={"width": value})
    assert tp.run(lambda size=8: toy(), SHORT, params={"size": "auto"}).cost.steps == 3


@pytest.mark.parametrize(
    ("source", "is_script"),
    [
        ("# def workload(): a workload\nprint('workload')", True),
        ("workload = 'mnist'", True),
        ("if __name__ == '__main__':\n    workload = load()", True),
        ("workload = partial(make, 3)", False),
    ],
)
def test_only_a_possible_factory_keeps_a_file_from_being_a_script(source, is_script, tmp_path):
    assert bool(as_script(write_tree(tmp_path, {"train.py": source}) / "train.py")) == is_script


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"optimiser": 1}, "Did you mean `optimizer`"),
        ({"train": None}, "has no `train`"),
        ({"train": TensorDataset(*rows())}, "wrap the data set in a DataLoader"),
        ({"train": loader(512, 300, drop_last=True)}, "batch_size 512 exceeds its 300 rows"),
        ({"train": iter([])}, "gave no batches"),
        ({"train": [{"x": 1}]}, r"needs \(inputs, targets\) batches"),
        ({"loss": None}, "no `loss` and no `step`"),
        ({"loss": nn.CrossEntropyLoss}, r"write CrossEntropyLoss\(\)"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, r"shape \(32,\)"),
        ({"loss": lambda out, y: out.sum().item()}, "without calling .item"),
        ({"loss": lambda out, y: out.sum().detach()}, "no trainable parameter"),
        ({"optimizer": optim.SGD(mlp().parameters())}, "none of the model's parameters"),
        ({"schedule": "cosin"}, "Did you mean `cosine`"),
        ({"precision": "half"}, "one of fp32, bf16, fp16"),
        ({"accumulation": 0}, "1 or more"),
        ({"update": print, "clip": 1.0}, "inside `update`"),
    ],
)
def test_a_bad_workload_is_refused_with_the_remedy(keys, words):
    with pytest.raises(tp.WorkloadError, match=words):
        tp.run(toy(**keys), SHORT)


def test_a_bad_option_is_a_probe_error():
    with pytest.raises(tp.ProbeError, match="Did you mean `steps`"):
        tp.LrRange(step=3)
    with pytest.raises(tp.ProbeError, match="Device `abacus`"):
        tp.run(toy(), SHORT, device="abacus")


def test_another_batch_size_keeps_the_runs_length_in_examples():
    def factory(batch_size=32):
        return toy(train=batches(batch_size), steps=100)

    for target in (factory, toy(train=loader(32), steps=100)):
        report = tp.run(target, tp.LrRange(steps=3, batch_size=8))
        assert (report.workload["steps"], report.cost.trained_examples) == (400, 24)
    with pytest.raises(tp.WorkloadError, match="`batch_size` argument"):
        tp.run(toy(), tp.LrRange(batch_size=8))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("import argparse; argparse.ArgumentParser().parse_args()", r"Move `parse_args\(\)` under"),
        ("while True: workload()['optimizer'].step()", "Move the training loop under"),
    ],
)
def test_a_factory_file_that_runs_on_import_is_refused_with_the_remedy(line, words, tmp_path):
    with pytest.raises(tp.WorkloadError, match=words):
        tp.run(write_tree(tmp_path, {"train.py": SOURCE + line}) / "train.py", SHORT)
