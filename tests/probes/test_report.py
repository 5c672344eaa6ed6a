import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch import optim

import trainprobe as tp
from tests.support.toys import mlp
from trainprobe.reporting.events import Finding, Rows, Value
from trainprobe.words import number


@given(st.lists(st.floats(), min_size=1), st.sampled_from(["NaN", "1", "é"]))
def test_numbers_and_text_come_back_from_json_as_they_were(numbers, word):
    report = tp.Report()
    report.add(Rows(series="s", numbers={"x": numbers}, text={"word": [word] * len(numbers)}))
    assert repr(tp.Report.model_validate_json(report.model_dump_json()).series["s"]["x"]) == repr(
        numbers
    )
    assert tp.Report.model_validate_json(report.model_dump_json()).series["s"]["word"][0] == word


@given(st.floats(allow_nan=False, min_value=-1e300, max_value=1e300, allow_subnormal=False))
def test_a_printed_number_keeps_three_digits(value):
    assert math.isclose(float(number(value).replace(",", "")), value, rel_tol=0.006)


@pytest.mark.parametrize("name", ["r.json", "r.html"])
def test_a_saved_report_masks_its_commands_secrets(name, tmp_path):
    command = "python train.py --api-key hunter2-and-more --lr 1"
    tp.Report(workload={"command": command}, summary=f"Run {command}").save(tmp_path / name)
    saved = (tmp_path / name).read_text()
    assert "hunter2" not in saved and "--lr 1" in saved


def test_stages_do_not_collide():
    report = tp.Report()
    for stage in ("", "a", "a/b"):
        report.add(Value(stage=stage, name="lr", value=len(stage)))
    assert report.values == {"lr": 0, "a/lr": 1, "a/b/lr": 3}


def test_apply_keeps_the_groups_ratio_and_does_nothing_with_no_answer():
    first, _, last = mlp()
    optimizer = optim.SGD(
        [{"params": first.parameters(), "lr": 0.1}, {"params": last.parameters()}], 1.0
    )
    assert not tp.Report(values={"lr": None}).apply(optimizer)
    assert [group["lr"] for group in optimizer.param_groups] == [0.1, 1]
    optim.lr_scheduler.LambdaLR(optimizer, lambda _: 0)
    assert tp.Report(values={"lr": 0.5}).apply(optimizer)
    optim.lr_scheduler.LambdaLR(optimizer, lambda _: 1)
    assert [group["lr"] for group in optimizer.param_groups] == [0.05, 0.5]


def test_a_saved_report_loads_and_other_files_are_refused(tmp_path):
    report, file = tp.Report(summary="é"), tmp_path / "report.json"
    report.save(file)
    assert tp.Report.load(file) == report
    for content, words in {
        "{}": "no `format`",
        "[": "cannot be read",
        '{"format": 99}': "upgrade",
    }.items():
        file.write_text(content)
        with pytest.raises(tp.ProbeError, match=words):
            tp.Report.load(file)


def test_the_terminal_shows_users_text_as_text(capsys):
    tp.Report(findings=[Finding(code="c", severity="note", message="[red]a[/red]\x1b[2J")]).show()
    assert "[red]a[/red] (c)" in capsys.readouterr().out
