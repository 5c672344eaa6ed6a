"""A study's space, as people type it."""

import contextlib
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import trainprobe as tp
from trainprobe.tuning.configs import edited, find_key
from trainprobe.tuning.space import Range, as_argument, as_entries, as_typed, parse_space


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("a=0..0.3", Range(low=0, high=0.3)),
        ("a=0..1", Range(low=0, high=1)),
        (" a = LOG: 1E-5 .. 1e-2 ", Range(low=1e-5, high=0.01, log=True)),
        ("a=\N{MINUS SIGN}1.5..2", Range(low=-1.5, high=2)),
        ("a=2..8", Range(low=2, high=8, integer=True)),
        ("a=log:int:4..1_024", Range(low=4, high=1024, log=True, integer=True)),
        ("weight_decay=0..10", Range(low=0, high=10)),
        ("a=relu, gelu,", ("relu", "gelu")),
        ("a=[4,8,8,0.5]", (4, 8, 0.5)),
        ("a=['relu', \"gelu\"]", ("relu", "gelu")),
        ("a=cuda:0,cuda:1", ("cuda:0", "cuda:1")),
        ("a=../one,../two", ("../one", "../two")),
        ("a=01,02", ("01", "02")),
        ("a=11,12,01", (11, 12, "01")),
        ("a=2023_01,1_000", ("2023_01", 1000)),
        ("a=1.1,1.10", ("1.1", "1.10")),
        ("a=--fast,''", ("--fast", "")),
        ("a=[8, 8],[16],'b,c'", ("[8, 8]", "[16]", "b,c")),
        ("conf/a.yaml:optim.lr=1,2", (1, 2)),
    ],
)
def test_ranges_and_choices_are_parsed(entry, expected):
    assert list(parse_space([entry]).values()) == [expected]


@pytest.mark.parametrize(
    ("space", "words"),
    [
        ("dropout", "should be a name"),
        ("dropout=0.3..0", "`dropout` should run from a lower"),
        ("dropout=0...3", "`dropout` has no range"),
        ("dropout=0,1..0,5", "`dropout` has no range"),
        ("dropout=0,01", "`dropout` seems to have a decimal comma"),
        ("dropout=0.1", "`dropout` needs a range"),
        ("lr=log:0..1", "`lr` is on a log scale"),
        ("lr=0..1", "`lr` cannot be 0"),
        ("lr=1e-3..1e999", "`lr` cannot be as large"),
        ("beta2=0.9..1", "`beta2` cannot be 1"),
        ("warmup=100,200", "share of the run"),
        ("schedule=cosine,step", "`schedule` takes choices among"),
        ("a=1,2 a=3,4", "`a` is given twice"),
        (["a=1,2 b=3,4", "b=5,6"], "`b` is given twice"),
        ("a=log:1e-5,1e-2", "`a` would have `log:1e-5` as a choice"),
        ("a=uniform(0.1,1)", "`a` would have `uniform.0.1,1.` as a choice"),
        ("a=1,2,b=3,4", "`a` would have `b=3` as a choice"),
        ("--seed=1,2", "only luck"),
        ({f"a{n}": "1,2" for n in range(21)}, "at most 20 settings"),
    ],
)
def test_an_invalid_space_is_refused_with_the_settings_name(space, words):
    with pytest.raises(tp.OptionError, match=words):
        tp.Tune(space=space)


def test_choices_from_python_arrive_as_they_were_given():
    given = {
        "a": ["0", "01"],
        "b": ["", "it's, so"],
        "c": [[8, 8], ["x"]],
        "d": ["0.00001", "1.10"],
    }
    space = parse_space(entries := as_entries(given))
    assert [as_argument(each) for each in space["c"]] == given["c"]
    for name in "abd":
        assert [as_typed({name: each}, entries)[name] for each in space[name]] == given[name]


CONFIG = """
defaults: &shared {lr: 1e-3, name: run}  # a comment
model:
  <<: *shared
  sizes:
  - 8
  - 8
  version: "1.0"
  amp: false
  clip:
  text: |
    words
head: {lr: 0.1}
"""


@pytest.mark.parametrize(
    ("name", "typed", "expected"),
    [
        ("defaults.lr", "0.00001", 1e-5),
        ("name", "1.10", "1.10"),
        ("sizes", "[4,1e-05]", [4, 1e-5]),
        ("version", "2", "2"),
        ("amp", "true", True),
        ("clip", "0.5", 0.5),
        ("text", "a: b", "a: b"),
        ("head.lr", "none", None),
    ],
)
def test_an_edit_sets_one_key_of_a_config(name, typed, expected):
    before = yaml.safe_load(CONFIG)
    section, key = find_key(name, {"a.yaml": CONFIG}).key.split(".")
    changed = edited(CONFIG, {f"{section}.{key}": typed})
    assert yaml.safe_load(changed)[section] == before[section] | {key: expected}
    assert "# a comment" in changed


def test_json_stays_json():
    text = json.dumps({"optim": {"lr": 0.1, "betas": [0.9, 0.99]}, "é": 1}, indent="\t")
    changed = edited(text, {"optim.lr": "1e-5", "optim.betas": "(0.8, 0.9)"})
    assert json.loads(changed) == {"optim": {"lr": 1e-5, "betas": [0.8, 0.9]}, "é": 1}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("lr", "could be a.yaml:defaults.lr or"),
        ("a.yaml:model.size", "model.sizes"),
        ("b.yaml:x", "does not have"),
    ],
)
def test_an_ambiguous_or_missing_key_is_refused(name, words):
    with pytest.raises(tp.OptionError, match=words):
        find_key(name, {"a.yaml": CONFIG})


@given(st.text("a=.,:0159e-_ logint[]", max_size=24))
def test_any_text_gives_a_space_or_a_reason(text):
    with contextlib.suppress(ValueError):
        for dimension in parse_space(as_entries(f"a={text}")).values():
            assert dimension.low < dimension.high if type(dimension) is Range else dimension[1:]


@given(st.floats(-1e9, 1e9), st.floats(1e-3, 1e9), st.floats(0, 1))
def test_rounding_stays_in_the_range_and_moves_little(low, width, share):
    span, value = Range(low=low, high=low + width), low + share * width
    assert span.rounded(value) in span
    assert abs(span.rounded(value) - value) <= width / 100
