"""A recipe becomes a command that uses the script's flags where they work."""

import json
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import trainprobe as tp
from tests.support import write_tree
from tests.support.scripts import DATA, EPOCHS, SET_UP, advise, codes, script
from trainprobe_cli.main import app

pytestmark = pytest.mark.full

LOOP = """
def fit(lr, floor=0.0):
    optimizer = torch.optim.SGD(model.parameters(), lr)
    for step in range(10):
        optimizer.param_groups[0]["lr"] = lr if step < 5 else floor
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
"""
GLOBALS = """
decay, peak, min_lr = 0.01, 0.01, 0.001
for word in sys.argv[1:]:
    exec(word.removeprefix("--"))
fit(peak, min_lr)
"""
HYDRA = """
import hydra

@hydra.main(version_base=None, config_path=".", config_name="config")
def main(config):
    fit(config.optimizer.lr)

main()
"""
TYPER = """
import typer

def main(step_size: float = 0.01):
    fit(step_size)

typer.run(main)
"""
SCALED = """
parser = argparse.ArgumentParser()
parser.add_argument("--blr", type=float, default=0.04)
parser.add_argument("--speed", type=float, default=1.0)
args = parser.parse_args()
fit(args.blr * args.speed / 4)
"""
SUBCOMMAND = """
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.01)
parser.add_subparsers().add_parser("train")
fit(parser.parse_args().lr)
"""
OVERRIDES = """
parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("overrides", nargs="*")
config = {"lr": 0.01}
config.update((word[:2], float(word[3:])) for word in parser.parse_args().overrides)
fit(config["lr"])
"""
NESTED = """
from types import SimpleNamespace as Node

config = Node(seed=0, trainer=Node(rates={"peak": 0.01}))
for word in sys.argv[1:]:
    assert word.startswith("--trainer.rates.peak=")
    config.trainer.rates["peak"] = float(word.partition("=")[2])
lr = config.trainer.rates["peak"]
fit(lr)
"""
KEYWORDS = """
def main(eta=0.01):
    config = {"optimizer": {"lr": float(eta)}}
    fit(config["optimizer"]["lr"])

main(**dict(word[2:].split("=") for word in sys.argv[1:]))
"""
LISTED = """
parser = argparse.ArgumentParser()
parser.add_argument("--lr", nargs="+", default=["1e-2"])
fit(float(parser.parse_args().lr[0]))
"""


@pytest.mark.parametrize(
    ("parts", "args", "expected"),
    [
        ([EPOCHS], "--epochs 2", "--epochs 2 --lr 0.05"),
        ([EPOCHS], "-l 0.02 --epochs=2", "-l 0.05 --epochs=2"),
        ([DATA, LOOP, GLOBALS], "", "--peak=0.05 --min_lr=0.005"),
        ([DATA, LOOP, HYDRA], "+name='a b'", "'+name=a b' optimizer.lr=0.05"),
        ([DATA, LOOP, TYPER], "", "--step-size 0.05"),
        ([DATA, LOOP, SCALED], "", "--blr 0.2"),
        ([DATA, LOOP, SUBCOMMAND], "train", "--lr 0.05 train"),
        ([DATA, LOOP, OVERRIDES], "", "lr=0.05"),
        ([DATA, LOOP, NESTED], "", "--trainer.rates.peak=0.05"),
        ([DATA, LOOP, KEYWORDS], "", "--eta=0.05"),
        ([DATA, LOOP, LISTED], "", "--lr 0.05"),
        ([DATA, LOOP, "fit(float(sys.argv[2]))"], "0.5 1e-2 3", "0.5 0.05 3"),
        ([DATA, LOOP, "fit(float(sys.argv[2]))"], "-r 0.01", "-r 0.05"),
    ],
    ids=[
        *("argparse", "given", "globals", "hydra", "typer", "scaled", "subcommand", "overrides"),
        *("nested", "second-guess", "listed", "positional", "read-by-hand"),
    ],
)
def test_the_flag_that_sets_the_learning_rate_is_found(parts, args, expected, tmp_path):
    write_tree(tmp_path, {"config.yaml": "optimizer: {eps: 0.01, lr: 0.01}"})
    recipe, findings = advise(script(*parts, args=args), lr=0.05)
    assert recipe.command == f"python train.py {expected}"
    assert (recipe.edits, findings) == ([], [])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config.yaml", "train.py"]


def test_a_learning_rate_that_no_flag_sets_is_left_to_exec():
    source = SET_UP.replace("parameters(), args.lr", "parameters(), 0.01")
    line = source[: source.index("optimizer =")].count("\n") + 1
    recipe, findings = advise(script(source, EPOCHS), lr=0.05)
    assert recipe.command == "trainprobe exec --lr 0.05 -- python train.py"
    assert recipe.edits[0].endswith(f"to 0.05. The optimizer is made in train.py, line {line}.")
    assert findings == ["script_no_flag"]


def test_the_config_file_that_holds_the_learning_rate_is_named(tmp_path):
    write_tree(tmp_path, {"run.yaml": "decay: 0.01\noptimizer:\n  lr: 1.0e-2"})
    source = "import yaml\nfit(yaml.safe_load(open('run.yaml'))['optimizer']['lr'])"
    recipe, _ = advise(script(DATA, LOOP, source), lr=0.05)
    assert "It comes from `lr` in run.yaml, line 3." in recipe.edits[0]


def test_exec_gets_own_lr_and_start_step_for_a_resumed_script():
    resumed = """
        optimizer.state[model[0].weight]["momentum_buffer"] = torch.zeros(16, 8)
        optimizer.param_groups[0]["lr"] = 0.2
        """
    recipe, _ = advise(script(SET_UP, resumed, EPOCHS), lr=0.05)
    assert recipe.command.startswith("trainprobe exec --lr 0.05 --own-lr 0.2 --start-step 0 -- ")


def test_the_flag_can_be_named():
    source = "fit(float(dict(word.split('=') for word in sys.argv[1:]).get('--pace', 0.01)))"
    assert advise(script(DATA, LOOP, source), lr=0.05)[0].command.startswith("trainprobe exec")
    named = script(DATA, LOOP, source, lr_flag="--pace")
    assert advise(named, lr=0.05)[0].command == "python train.py --pace=0.05"


def test_the_scripts_own_flags_do_what_they_can_and_exec_the_rest():
    settings = {"lr": 0.05, "batch_size": 32, "steps": 16, "schedule": "linear", "clip": 2.0}
    recipe, _ = advise(script(EPOCHS), weight_decay=0.1, warmup_steps=2, **settings)
    assert recipe.command == (
        "trainprobe exec --decay linear --run-steps 16 --warmup 2 --clip 2 -- "
        "python train.py --lr 0.05 --batch-size 32 --weight-decay 0.1 --epochs 2"
    )


def test_advice_for_a_batch_size_that_no_flag_sets_gives_no_command():
    source = SET_UP.replace("args.batch_size", "2 * args.batch_size")
    recipe, _ = advise(script(source, EPOCHS), lr=0.05, batch_size=64, steps=16)
    assert recipe.command is None
    assert "Take 64 examples a step, for 16 steps." in recipe.edits


def test_a_flag_that_does_not_scale_the_schedules_floor_is_not_used():
    target = script(DATA, LOOP, GLOBALS.replace("peak, min_lr)", "peak, 0.005)"))
    assert advise(target, lr=0.1)[0].command == "trainprobe exec --lr 0.1 -- python train.py"


def test_each_groups_flag_is_scaled_or_else_none_is():
    groups = """
        parser.add_argument("--body-lr", type=float, default=0.0005)
        rates = [parser.parse_args().body_lr, args.lr]
        groups = [{"params": model[2 * i].parameters(), "lr": rates[i]} for i in (0, 1)]
        optimizer = torch.optim.SGD(groups)
        """
    source = SET_UP.replace("parse_args()", "parse_known_args()[0]")
    recipe, findings = advise(script(source, groups, EPOCHS), lr=0.1)
    assert (recipe.command, findings) == ("python train.py --lr 0.1 --body-lr 0.005", [])
    fixed = groups.replace("parser.parse_args().body_lr", "0.0005")
    assert advise(script(source, fixed, EPOCHS), lr=0.1)[1] == ["script_no_flag"]


def test_the_advised_command_of_a_module_trains_better(tmp_path, monkeypatch):
    write_tree(tmp_path, {"package/__init__.py": "", "package/sizes.py": "EPOCHS = 40"})
    script("from . import sizes\nargs.epochs = sizes.EPOCHS" + EPOCHS, name="package/train.py")
    done = CliRunner().invoke(
        app, shlex.split("run -m package.train --no-cache --save r.json -- -l 1e-3")
    )
    assert done.exit_code == 0, done.output
    command = json.loads(Path("r.json").read_text())["recipe"]["command"]
    assert " ".join(command.split()) in " ".join(done.output.split())
    command = command.rpartition(" -- ")[2]
    assert command.startswith("python -m package.train -l ")

    def final_loss(words):
        monkeypatch.setattr(sys, "argv", ["", *words])
        return runpy.run_module("package.train", run_name="__main__")["evaluate"]()

    monkeypatch.syspath_prepend(tmp_path)
    assert final_loss(shlex.split(command)[3:]) < 0.5 * final_loss(["-l", "1e-3"])
    del sys.modules["package"], sys.modules["package.sizes"]


def test_check_reports_what_it_found_and_how():
    script(EPOCHS)
    done = CliRunner().invoke(app, shlex.split("check -- python train.py --epochs 3"))
    assert "48 steps (counted in a dry run)" in done.output
    assert "lr flag    --lr (confirmed by starting" in done.output


def test_a_script_that_fails_shows_only_its_own_traceback():
    script("1 / 0")
    raised, exited = (
        CliRunner().invoke(app, ["check", "train.py", "--", flag]).output
        for flag in ("--epochs=1", "--bad")
    )
    assert "1 / 0" in raised
    assert raised.count("took no training step") == 1
    assert "unrecognized arguments: --bad" in exited
    assert "Traceback" not in exited


@pytest.mark.parametrize(
    "binding", ["def workload(): return toy()", "workload = toy", "from factory import *"]
)
def test_a_file_with_a_factory_is_not_a_script(binding, tmp_path):
    toy = "from tests.support.toys import toy\n"
    write_tree(tmp_path, {"factory.py": toy + "workload = toy", "train.py": toy + binding})
    assert "command" not in tp.run("train.py", tp.LrRange(steps=3)).workload


def test_a_script_takes_no_params_and_stays_on_its_device():
    script(EPOCHS)
    with pytest.raises(tp.OptionError, match="takes no param `width`"):
        tp.run("train.py", tp.LrRange(), params={"width": 3})
    assert "script_device" in codes(tp.run("train.py", tp.LrRange(steps=3), device="cuda"))
