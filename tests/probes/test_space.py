"""A study's space, as people type it."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import trainprobe as tp
from trainprobe.tuning.space import Range, as_entries, parse_space


@pytest.mark.parametrize(
    ("entry", "meant"),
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
    ],
)
def test_it_is_read_as_meant(entry, meant):
    assert list(parse_space([entry]).values()) == [meant]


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
        ("a=uniform(0.1,1)", "`a` would have `uniform.0.1` as a choice"),
        ("a=1,2,b=3,4", "`a` would have `b=3` as a choice"),
        ("--seed=1,2", "only luck"),
        ({f"a{n}": "1,2" for n in range(21)}, "may tune 20 settings"),
    ],
)
def test_a_bad_one_is_refused_by_name(space, words):
    with pytest.raises(tp.OptionError, match=words):
        tp.Tune(space=space)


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
