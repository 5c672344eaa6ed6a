"""Searching, sorting and grouping runs by any param or metric."""

import csv
import math
import statistics

import pytest

from tests.support.api import bearer, sqlite_only
from tests.support.service import TOKEN, clean_environment, cli
from tests.support.studies import begin
from trainprobe_client import Refused
from trainprobe_common.schemas import Metrics

ODD = 'top "5" é'
RUNS = {
    "a": ({"lr": 0.3, "amp": True, "net": {"arch": "ViT-B", "width": 8}, "seed": 1}, [1, 0.3, 0.3]),
    "b": ({"lr": 0.1, "amp": False, "net": {"arch": "vit s"}, "wd": "1e-3"}, [1, 0.1, 0.9]),
    "c": ({"lr": 0.3, "amp": True, "betas": [0.9, 0.95], "seed": 2, "wd": None}, [2, 0.2, 0.25]),
    "d": ({"lr": 0.3, "seed": 3, "out": "=cmd()"}, [3, math.nan]),
}


@pytest.fixture
def found(api, node):
    """Four tracked runs, whose loss comes after sixty other metrics, and a probe, `e`."""
    others = [f"norm/{number}" for number in range(60)]
    for name, (params, losses) in RUNS.items():
        process = node.start(name * 6, name=name, params=params).log([0], 0, "lr")
        zeros = [0] * 60
        process.write(
            Metrics(names=others, counts=[1] * 60, steps=zeros, times=zeros, values=zeros)
        )
        for loss in losses:
            process.log([None], loss, "val/loss")
        process.log([0], losses[0], ODD).end().send()
    api.submit(name="e", params={"lr": "auto"})
    values = {"val/loss": 0.27, "source": "hooks"}
    api.claim().write(*({"type": "value", "name": k, "value": v} for k, v in values.items()))
    return lambda **query: "".join(run.name for run in api.client.list(**query).runs)


def test_searches(api, found):
    api.client.tag("aaaaaa", "team=cv")
    api.client.tag("bbbbbb", "team=nlp")
    expected = {
        "val/loss<0.28": "ec",
        "min.val/loss < 0.15": "b",
        "max.val/loss>=2": "dc",
        "lr<0.15": "dcba",
        "params.lr<0.15": "b",
        "params.lr==3e-1 and seed>1": "dc",
        "params.lr!=0.1": "edca",
        "seed!=1": "dc",
        "lr=auto source=hooks": "e",
        "amp=false": "b",
        "amp=True": "ca",
        "amp!=true": "b",
        "amp=1": "",
        "wd=None": "c",
        "wd<0.01": "b",
        "betas=[0.9, 0.95]": "c",
        "net.width=8 params.net.arch=ViT-B": "a",
        'net.arch="vit s"': "b",
        "vit": "ba",
        "team=cv": "a",
        "team!=cv": "b",
    }
    assert {q: found(q=q) for q in expected} == expected
    assert api.client.list(q="team=cv").notes == []


def test_searches_groups_and_cells_agree_on_which_params_are_equal(api, node):
    values = ["1.1", 1.1, "1.10", "1e-3", 0.001, 2**62, 2**62 + 1, "True", True]
    for name, value in zip("abcdefghi", values, strict=True):
        params = {"x": value, "model": f"net-{name}", "output_dir": name, "lr": "1e-3"}
        node.start(
            name * 6, name=name, params=params | ({"lr": 0.001} if name < "d" else {})
        ).send()
    equal = {
        0.001: "de",
        1.1: "ab",
        "1.10": "c",
        "4611686018427387904": "f",
        "4611686018427387905": "g",
        "true": "hi",
    }

    groups = api.client.groups("params.x").groups
    assert {group.key["params.x"]: group.runs for group in groups} == {
        key: len(names) for key, names in equal.items()
    }
    runs = api.client.list(columns=["params.x"], canonical=True).runs
    assert {run.name: run.cells["params.x"] for run in runs} == {
        name: key for key, names in equal.items() for name in names
    }
    for key, names in equal.items():
        runs = api.client.list(q=f'x="{key}"' if isinstance(key, str) else f"x={key}").runs
        assert sorted(run.name for run in runs) == list(names)
    assert api.client.columns().usual == ["params.x", "params.model"]


def test_sorts_put_what_is_missing_last(found):
    assert found(sort="min.val/loss") == "bcead"
    assert found(sort="last.val/loss", order="asc") == "ceabd"
    assert found(sort="last.val/loss") == "baecd"
    assert found(sort="params.lr", order="asc") == "bdcae"
    assert found(sort=f"max.{ODD}", limit=2, offset=1) == "cb"


@sqlite_only
@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"q": "lr<"}, "`lr<` is not a comparison"),
        ({"q": "0.1<lr<0.3"}, "is not a comparison"),
        ({"q": "lr=>1"}, "is not a comparison"),
        ({"q": '"open'}, "is not a comparison"),
        ({"q": "lr<small"}, "`small` is not one"),
        ({"q": "lr=0,1"}, "decimals with a point"),
        ({"q": "lr=1, seed=2"}, "put spaces between terms"),
        ({"q": "lr=1 OR lr=2"}, "`OR` is not supported"),
        ({"sort": "loss"}, "`min.loss`"),
        ({"columns": ["lr"]}, "`params.lr`"),
    ],
)
def test_a_bad_query_is_refused_with_a_reason(api, query, message):
    with pytest.raises(Refused) as refusal:
        api.client.list(**query)
    assert message in str(refusal.value)


def test_unknown_and_ambiguous_names_are_pointed_out(api, found):
    assert api.client.list(q="width=8 source=hooks lr<1", sort="min.val_loss").notes == [
        "No run has `width`. Did you mean `params.net.width`?",
        "`lr` is both a param and a metric, and either counts here. "
        "For one of them, write `params.lr` or `last.lr`.",
        "No run has `min.val_loss`. Did you mean `min.val/loss`?",
    ]


@sqlite_only
def test_a_name_that_means_something_else_is_pointed_out(api, node):
    node.start(params={"optim": {"lr": 0.1}}).log([0], 0, "lr").end().send()
    assert api.client.list(q="lr<0.01 state=failed").notes == [
        "`lr` is a metric here, and its last value counts. For the param, write `params.optim.lr`.",
        "No run has `state`. Only params and metrics can be compared. "
        "For a run's state, use that filter.",
    ]


def test_the_table_as_columns_rows_and_csv(api, found, monkeypatch):
    choices = api.http.get("/columns").json()
    assert choices["usual"] == [
        "params.lr",
        "params.amp",
        "params.net.arch",
        "params.wd",
        "min.val/loss",
    ]
    assert {"net.width", "source"} <= {*choices["params"], *choices["metrics"]}

    monkeypatch.setattr("trainprobe_client.client._LONGEST_PAGE", 2)
    rows = api.client.table(sort="name", order="asc")
    assert [row["last.val/loss"] for row in rows] == [0.3, 0.9, 0.25, None, 0.27]
    assert (rows[0]["params.net.width"], rows[2]["params.betas"]) == (8, [0.9, 0.95])

    api.client.note("bbbbbb", "Overfits,\nsoon")
    columns = ["params.*", "min.val/loss", "last.val/loss", "last.nothing"]
    query = {"columns": columns, "sort": "min.val/loss", "kind": "tracked"}
    lines = list(csv.DictReader(api.http.get("/table", params=query).text.splitlines()))
    assert [line["min.val/loss"] for line in lines] == ["0.1", "0.2", "0.3", "3.0"]
    assert [line["params.out"] for line in lines] == ["", "", "", "'=cmd()"]
    assert (lines[3]["last.val/loss"], lines[3]["last.nothing"]) == ("NaN", "")
    assert lines[0]["note"] == "Overfits,soon"
    assert "Overfits" in api.http.get("/runs/bbbbbb/export", params={"format": "csv"}).text


def test_groups_give_the_mean_and_spread_and_rank_diverged_runs_last(api, found):
    def ranked(column, **query):
        page = api.client.groups("params.lr", columns=[column], sort=column, **query)
        return [
            (group.key["params.lr"], *dict(group.cells[column]).values()) for group in page.groups
        ]

    assert ranked("last.val/loss", order="asc") == [
        ("auto", 0.27, None, 1, 0),
        (0.1, 0.9, None, 1, 0),
        (0.3, None, None, 2, 1),
    ]
    assert ranked("min.val/loss", order="desc")[-1] == pytest.approx(
        (0.3, statistics.mean([0.3, 0.2, 3]), statistics.stdev([0.3, 0.2, 3]), 3, 1)
    )
    by_two = api.client.groups(["params.amp", "params.lr"], kind="tracked").groups
    assert [[*group.key.values()] for group in by_two] == [
        ["false", 0.1],
        ["true", 0.3],
        [None, 0.3],
    ]


def test_a_resumed_runs_new_params_are_searched(api, node, found):
    node.start("aaaaaa", resumed=True, params={"lr": 7}).end().send()
    assert found(q="params.lr=7 seed=1") == "a"


def test_views_are_shared_and_only_their_owner_changes_them(api):
    owner, other = (bearer(api.add_user(name)) for name in ("owner", "other"))
    view = {"name": "best", "project": "gpt", "query": "sort=name"}
    api.http.put("/views", json=view, headers=owner)
    saved = api.http.put("/views", json=view | {"query": "sort=min.loss"}, headers=owner).json()
    assert api.http.get("/views", headers=other).json() == [saved]
    assert (saved["query"], saved["owner"]) == ("sort=min.loss", "owner")
    assert api.http.put("/views", json=view, headers=other).status_code == 403
    assert api.http.put("/views", json=view).status_code == 409  # even an admin must mean it
    assert api.http.put("/views", json=view | {"replace": True}).json()["query"] == "sort=name"
    assert api.http.delete(f"/views/{saved['id']}", headers=other).status_code == 403
    assert api.http.delete(f"/views/{saved['id']}", headers=owner).is_success


@sqlite_only
def test_sorting_and_grouping_from_the_command_line(api, found):
    def lines(*arguments):
        done = cli("list", *arguments, env=clean_environment(url=api.url, token=TOKEN))
        return [line.split() for line in done.stdout.splitlines()]

    header, best = lines("--sort", "min.val/loss", "-c", "params.lr", "--limit", "1")
    assert (header[3:6], best[3:6]) == (["name", "params.lr", "min.val/loss"], ["b", "0.1", "0.1"])
    _, group = lines("params.lr=0.3", "--group-by", "params.lr", "-c", "last.val/loss")
    assert " ".join(group) == "0.3 3 NaN (1 of 3 diverged)"
    query = {"q": "params.lr=0.3", "by": "params.lr", "columns": "last.val/loss"}
    assert api.http.get("/table", params=query).text.splitlines()[1] == "0.3,3,NaN,,2,1"
    _, group = lines("params.lr=0.3", "seed<3", "--group-by", "params.lr", "-c", "last.val/loss")
    assert " ".join(group) == "0.3 2 0.275 ± 0.035"
    header, _ = lines("params.lr=0.1", "--group-by", "params.lr")
    assert header == ["params.lr", "runs", "min.val/loss"]


@sqlite_only
def test_a_studys_trials_are_listed_with_the_metric_that_it_ranks_them_by(api, node):
    study = begin(api, minimize=None, maximize="bleu")
    child = node.start(parent=study).log([0], 1, "val/loss").log([0], 2, "bleu")
    child.end().send()
    done = cli("list", "--parent", study, env=clean_environment(url=api.url, token=TOKEN))
    assert done.stdout.split()[4] == "last.bleu"
    assert api.client.columns(parent=study).goals == {"bleu": "max"}
