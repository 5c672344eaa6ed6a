"""Real launchers and environments. Each is compared with the same script in one process."""

import sysconfig
import venv
from pathlib import Path

import pytest

import trainprobe as tp
from tests.probes.scripts.test_loops import ACCELERATE
from tests.probes.scripts.test_trainers import ARGUMENTS, FIT, HUGGING_FACE, LIGHTNING, TRAIN
from tests.support.scripts import DATA, EPOCHS, SET_UP, codes, curve, script

pytestmark = pytest.mark.full
TORCH = "torch torch-* torchgen functorch typing_extensions.py sympy mpmath networkx jinja2 \
markupsafe filelock fsspec"


def assert_same_curve(command, alone):
    assert curve(tp.Script.from_command(command), steps=6) == pytest.approx(
        curve(alone, steps=6), rel=1e-4
    )


def test_the_hugging_face_trainer_under_torchrun_in_a_shell_wrapper():
    alone = script(HUGGING_FACE, TRAIN, args=f"{ARGUMENTS} --per_device_train_batch_size 8")
    Path("go.sh").write_text('torchrun --standalone --nproc-per-node 2 train.py "$@"')
    assert_same_curve(f"bash go.sh {ARGUMENTS} --ddp_backend gloo", alone)


def test_accelerate_launch():
    alone = script(ACCELERATE, args="--batch-size 32")
    launcher = "accelerate launch --multi_gpu --num_processes 2 --main_process_port 0"
    assert_same_curve(f"{launcher} train.py", alone)


def test_lightning_on_two_processes():
    fit = FIT.replace("**keys", "**keys, devices=2, use_distributed_sampler=False")
    sampler = "sampler=torch.utils.data.DistributedSampler(range(256), shuffle=False)"
    script(
        DATA, LIGHTNING.replace("y[:256]), 32)", f"y[:256]), 16, {sampler})"), fit, name="two.py"
    )
    assert_same_curve("env python two.py", script(DATA, LIGHTNING, FIT))


def test_a_script_that_needs_torchrun_is_started_under_it_with_one_rank():
    report = tp.run(
        script("torch.distributed.init_process_group('gloo')" + EPOCHS), tp.LrRange(steps=3)
    )
    assert report.workload["command"].endswith("--standalone --nproc-per-node 1 train.py")


def test_a_checkup_runs_in_an_environment_that_has_only_torch(tmp_path_factory, monkeypatch):
    venv.create(folder := tmp_path_factory.mktemp("env"))
    site = next(folder.glob("lib/*/site-packages"))
    for pattern in TORCH.split():
        for found in Path(sysconfig.get_path("purelib")).glob(pattern):
            (site / found.name).symlink_to(found)
    monkeypatch.delenv("PYTHONPATH")
    script("import importlib.util as i; assert not i.find_spec('numpy')", SET_UP, EPOCHS)
    target = tp.Script.from_command(f"{folder}/bin/python train.py --epochs 30")
    report = tp.run(target, tp.Checkup(budget=0.5, after_steps=2), cache=True)
    assert not {"stage_failed", "rule_skipped"} & set(codes(report))
    assert "numpy" not in report.versions
    assert report.values["lr"] > 0.02
