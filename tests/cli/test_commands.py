import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import trainprobe as tp
from tests.support import write_tree
from tests.support.service import cli, trainprobe
from tests.support.toys import source_with
from trainprobe.options import PROBES
from trainprobe_cli.probe_flags import build_probe
from trainprobe_common.params import parse_grid, parse_params, parse_text, parse_value


def test_run_keeps_the_users_prints_out_of_the_json(tmp_path):
    write_tree(tmp_path, {"train.py": source_with("print('chatter'); os.system('echo more')")})
    done = trainprobe("run", "lr-range", "train.py", "--no-early-stop", "--json", cwd=tmp_path)
    assert len(json.loads(done.stdout)["series"]["range"]["lr"]) == 100
    assert "chatter" in done.stderr and "more" in done.stderr
    assert done.stderr.startswith("Loading...\n")
    assert "range-test" in cli("cache").stdout
    cli("cache", "clear")
    assert cli("cache", "list").stdout.startswith("0 entries")


@pytest.mark.parametrize("command", ["submit lr-range", "tune", "launch"])
def test_a_dry_run_lists_the_upload_and_needs_no_server(command, tmp_path):
    write_tree(tmp_path, {"train.py": "x" * 1500, ".env": "", "[b]é.txt": ""})
    done = cli(*command.split(), "--dry-run", "train.py", cwd=tmp_path)
    assert done.stdout.split() == ["0", "B", "[b]é.txt", "1.5", "kB", "train.py"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run lr-rnage gpt", "Did you mean `lr-range`?"),
        ("run lr-range gpt --end-lr 0,1", "`end_lr` cannot be '0,1'"),
        ("submit lr-range gpt", "trainprobe up"),
        ("run train.py --epochs 3", "--epochs. A script's own arguments go after"),
        ("submit lr-range nonesuch.py --dry-run", "There is no file nonesuch.py"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(arguments, words):
    done = cli(*arguments.split())
    assert done.returncode and words in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("kind", PROBES)
def test_every_option_is_a_flag(kind, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    shown = cli("submit", kind, "--help").stdout
    assert all(
        f"--{name.replace('_', '-')}" in shown
        for name in PROBES[kind].model_fields.keys() - {"kind"}
    )


def test_a_repeated_flag_gives_a_list():
    assert build_probe(tp.LrRange, {"start_lr": ["1e-5"]}).start_lr == 1e-5
    assert build_probe(tp.LrRange, {"start_lr": ["1e-5", " 0.001 "]}).start_lr == [1e-5, 1e-3]


def test_params_are_read_as_literals_or_as_text():
    pairs = ["a=1", "b=1e-3", "c=True", "d=[1,2]", "e=gelu", "f=x=y", "g=nan", "h=1_000", "i='7'"]
    assert list(parse_params(pairs).values()) == [
        1,
        1e-3,
        True,
        [1, 2],
        "gelu",
        "x=y",
        "nan",
        1000,
        "7",
    ]
    for bad in ("width", "lr=0,001", "widths=128,256"):
        with pytest.raises(tp.OptionError):
            parse_params([bad])


@given(st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.booleans() | st.text())
def test_a_json_literal_is_parsed(value):
    assert parse_value(json.dumps(value)) == value


@given(
    st.lists(st.integers() | st.text() | st.lists(st.text(), max_size=2), max_size=4),
    st.sampled_from([" ", ", ", ",", "\r\n", " -p ", " \\\n --param "]),
    st.sampled_from([json.dumps, repr]),
)
def test_typed_params_are_parsed_with_any_separator(values, between, spell):
    params = {f"p{place}": value for place, value in enumerate(values)}
    assert parse_text(between.join(f"{k}={spell(v)}" for k, v in params.items())) == params


def test_typed_text_keeps_its_spaces_and_nested_tuples_become_lists():
    typed = "\ufeffprompt = it's a dog\nshapes=((1, 2), (3, 4)) n=10_000,"
    assert parse_text(typed) == {"prompt": "it's a dog", "shapes": [[1, 2], [3, 4]], "n": 10_000}


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("trainprobe", "torch"),
        ("trainprobe_server.standalone", "torch"),
        ("trainprobe_cli.main", "trainprobe"),
        ("trainprobe_client.tracking", "filelock httpx pathspec pynvml torch"),
    ],
)
def test_imports_stay_light(module, unwanted):
    check = f"import sys, {module}; sys.exit(any(map(sys.modules.get, {unwanted.split()})))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_init_writes_a_file_that_check_can_run(tmp_path):
    assert cli("init", cwd=tmp_path).returncode == 0
    assert "left alone" in cli("init", cwd=tmp_path).stderr
    shown = trainprobe("check", "workload.py", "-p", "batch_size=8", cwd=tmp_path).stdout
    assert (
        "(float32[8, 16], int64[8])" in shown and "2,692 parameters" in shown and " on cpu" in shown
    )


def test_a_grid_of_lists_and_a_tuple():
    cells = parse_grid(["hidden=[8,8],[16]", "betas=(0.9,0.99)"])
    assert cells == [{"hidden": size, "betas": [0.9, 0.99]} for size in ([8, 8], [16])]


@pytest.mark.parametrize(
    "arguments", ["--seed 1 lr-range gpt --steps 5", "gpt --budget 2", "--budget 2 gpt"]
)
def test_the_probe_is_found_among_the_flags_or_is_the_default(arguments):
    assert "is built in" in cli("submit", *arguments.split(), "--dry-run").stderr
