"""MLflow's real client against this server."""

import math
import random
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow.entities import Metric
from mlflow.exceptions import MlflowException
from sqlalchemy import update

from tests.support import eventually
from tests.support.api import bearer, sqlite_only
from tests.support.service import cli
from tests.support.tracking import series
from trainprobe_common import limits
from trainprobe_common.mlflow import restore_types
from trainprobe_server.errors import Refusal
from trainprobe_server.mlflow import artifacts, models, searching, tracking
from trainprobe_server.store.models import Attempt, Run


def post(server, route, **body):
    return server.http.post(f"{server.url}/api/2.0/mlflow/{route}", json=body)


def test_a_run_arrives_as_an_ordinary_one_and_reads_back_as_it_was_given(server, mlflow):
    params = {"lr": 1e-5, "width": 64, "amp": True, "id": "007", "net": "<b>é</b>", "clip": None}
    tags = {"team": "vision", "long": "x" * 300, "bare": "", "a=b": "c"}
    mlflow.set_experiment("mes essais")
    with mlflow.start_run(run_name="first", tags={"team": "old"}, description="a note") as active:
        run_id = active.info.run_id
        mlflow.log_params(params | {"hub_token": "hf_secret"})
        mlflow.set_tags(tags | {"gone": "soon"})
        mlflow.delete_tag("gone")
        for step, loss in enumerate([3, math.nan, 1]):
            mlflow.log_metric("val/loss", loss, step=step, timestamp=1_700_000_000_123 + step)
        mlflow.log_metrics({"up": math.inf, "odd": math.nan}, step=7)
        assert server.state(run_id) == "running"
        assert str(mlflow.get_run(run_id).data.metrics["val/loss"]) == "1.0"

    run = server.client.get(run_id)
    assert (run.name, run.project, run.note) == ("first", "mes essais", "a note")
    assert (run.kind, run.state, run.tags) == ("tracked", "succeeded", ["bare", "team=vision"])
    assert run.params == params | {"hub_token": "[masked]"}
    assert str(series(server, run_id, "val/loss")["value"]) == "[3.0, nan, 1.0]"

    read = mlflow.get_run(run_id)
    assert read.info.status == "FINISHED"
    assert read.info.start_time == active.info.start_time
    assert read.data.params == {key: str(value) for key, value in run.params.items()}
    assert read.data.tags.items() >= tags.items()
    assert (
        str(sorted(read.data.metrics.items())) == "[('odd', nan), ('up', inf), ('val/loss', 1.0)]"
    )
    history = mlflow.MlflowClient().get_metric_history(run_id, "val/loss")
    assert [(point.step, point.timestamp % 1000) for point in history] == [
        (0, 123),
        (1, 124),
        (2, 125),
    ]


def test_nested_failed_killed_and_resumed_runs(server, mlflow):
    with pytest.raises(OSError), mlflow.start_run() as outer:
        with mlflow.start_run(nested=True) as inner:
            pass
        for step in range(4):
            mlflow.log_metric("loss", 2, step=step)
        raise OSError
    run_id, client = outer.info.run_id, mlflow.MlflowClient()
    assert server.client.get(inner.info.run_id).parent == run_id
    assert mlflow.get_parent_run(inner.info.run_id).info.status == "FAILED"

    mlflow.start_run(run_id=run_id)
    assert server.state(run_id) == "running"
    for step in (2, 3, 4):
        mlflow.log_metric("loss", 1, step=step)
    mlflow.end_run("KILLED")
    client.log_metric(run_id, "test", 0.5)
    assert series(server, run_id)["value"] == [2, 2, 1, 1, 1]
    assert len(client.get_metric_history(run_id, "loss")) == 7
    assert [run.state for run in server.client.list(q="min.test=0.5").runs] == ["cancelled"]


def test_a_repeated_request_duplicates_nothing(server):
    new = {"experiment_id": "0", "start_time": 1_700_000_000_000}
    [run_id] = {post(server, "runs/create", **new).json()["run"]["info"]["run_id"] for _ in "12"}
    first, second = ([{"key": "loss", "value": "NaN", "timestamp": 5, "step": n}] for n in (0, 1))
    for points in (first, first, second, first):
        assert post(server, "runs/log-batch", run_id=run_id, metrics=points).is_success
    for status in ("FINISHED", "FINISHED", "RUNNING", "RUNNING"):
        assert post(server, "runs/update", run_id=run_id, status=status).is_success
    assert series(server, run_id)["step"] == [0, 1]
    assert server.client.get(run_id).attempt == 2
    assert post(server, "runs/create", **new).json()["run"]["info"]["run_id"] != run_id


@sqlite_only
def test_runs_that_begin_in_the_same_millisecond_stay_apart(mlflow):
    made = (mlflow.MlflowClient().create_run("0", start_time=1000) for _ in range(2))
    assert len({run.info.run_id for run in made}) == 2


def test_a_silent_run_is_lost_only_after_a_day(server, mlflow):
    run_id = mlflow.start_run().info.run_id
    for loss in (2, 1):
        mlflow.log_metric("loss", loss)
    server.stop()
    server.start()  # a new server renews every lease
    with server.database.write() as session:
        session.execute(update(Run).values(heard_at=time.time() - 1200))
    eventually(lambda: server.client.list(q="min.loss=1").runs)  # the sweeper has run
    with server.database.write() as session:
        assert session.get(Attempt, (run_id, 1)).lease_expires_at > time.time() + 23 * 3600
    if server.database.is_sqlite:
        assert "silent for 20 min" in cli("list").stdout

    with server.database.write() as session:
        session.execute(update(Attempt).values(lease_expires_at=0))
    eventually(lambda: server.state(run_id) == "lost")
    mlflow.log_metric("loss", 0)
    assert server.state(run_id) == "running"


@sqlite_only
def test_a_cancelled_runs_process_goes_on_unrecorded(server, mlflow):
    with mlflow.start_run() as run:
        mlflow.log_metric("loss", 2)
        server.client.cancel(run.info.run_id)
        mlflow.log_metric("loss", 1)
    assert server.state(run.info.run_id) == "cancelled"
    assert series(server, run.info.run_id)["value"] == [2]


@sqlite_only
def test_a_long_history_comes_in_pages(server, mlflow):
    client, run_id = mlflow.MlflowClient(), mlflow.start_run().info.run_id
    for steps in (range(1500), range(1500, 2700)):
        mlflow.end_run()  # so the first points are in chunks, and the others pending
        client.log_batch(run_id, [Metric("loss", step / 3, step, step) for step in steps])
        mlflow.start_run(run_id)
    for size in (700, 1000, 2700):
        pages = [client._tracking_client.store.get_metric_history(run_id, "loss", size)]
        while token := pages[-1].token:
            pages += [client._tracking_client.store.get_metric_history(run_id, "loss", size, token)]
        assert len(pages) == math.ceil(2700 / size)
        assert [point.value for page in pages for point in page] == [n / 3 for n in range(2700)]
    assert client.get_metric_history(run_id, "nonesuch") == []


def test_runs_and_experiments_can_be_filtered_and_sorted(server, mlflow):
    client, experiment = mlflow.MlflowClient(), mlflow.set_experiment("sweep").experiment_id
    mlflow.create_experiment("Sweep 2")
    for name, width, loss in (("a", 128, 0.3), ("b", 16, 0.1), ("Ab", 9, 0.2)):
        run_id = client.create_run(experiment, run_name=name, tags={"of": name[-1]}).info.run_id
        client.log_param(run_id, "width", width)
        client.log_metric(run_id, "val loss", loss)
    client.set_tag(run_id, "mlflow.user", "é")
    client.set_terminated(run_id)
    client.create_run("0", run_name="elsewhere")

    def found(*search, **options):
        return [run.info.run_name for run in client.search_runs([experiment], *search, **options)]

    assert found() == ["Ab", "b", "a"]
    assert found(order_by=["params.width DESC"]) == ["a", "b", "Ab"]
    assert found("metrics.`val loss` < 0.25", order_by=['metrics."val loss"']) == ["b", "Ab"]
    assert found("tags.of = 'b' and params.width != '16'") == ["Ab"]
    assert found("tags.mlflow.user = 'é'") == found("attributes.status = 'FINISHED'") == ["Ab"]
    assert found("run_name LIKE 'a%'") == ["a"]
    assert found("tags.mlflow.runName ILIKE 'a%'") == ["Ab", "a"]
    assert found(page_token=client.search_runs([experiment], max_results=2).token) == ["a"]
    assert [each.name for each in client.search_experiments()] == ["Default", "Sweep 2", "sweep"]
    assert len(client.search_experiments(filter_string="name ILIKE 'sweep%'")) == 2
    assert client.get_experiment_by_name("nonesuch") is None
    for search in ("params.width = '9' or params.width = '16'", "datasets.name = 'x'"):
        with pytest.raises(MlflowException, match=r"INVALID_PARAMETER_VALUE: .* not supported"):
            found(search)


@sqlite_only
def test_files_of_any_size_upload_and_download(server, mlflow, tmp_path):
    weights = random.Random(0).randbytes(limits.PIECE_BYTES + 5)
    (tmp_path / "model.pt").write_bytes(weights)
    with mlflow.start_run() as run:
        mlflow.log_artifact(tmp_path / "model.pt", "best")
        for name, text in (("é 1%.txt", "old"), ("é 1%.txt", "new"), ("best/empty", "")):
            mlflow.log_text(text, name)
    run_id, client = run.info.run_id, mlflow.MlflowClient()
    stored = {file.path: file.size for file in server.client.files(run_id)}
    assert stored == {"best/empty": 0, "best/model.pt": len(weights), "é 1%.txt": 3}
    assert [(file.path, file.is_dir) for file in client.list_artifacts(run_id)] == [
        ("best", True),
        ("é 1%.txt", False),
    ]
    back = Path(client.download_artifacts(run_id, "", str(tmp_path)))
    assert (back / "best/model.pt").read_bytes() == weights
    assert (back / "é 1%.txt").read_text() == "new"

    server.settings.files_gb_per_user = 0.009
    with pytest.raises(Exception, match="the quota is 9 MB"):
        client.log_artifact(run_id, tmp_path / "model.pt")
    outside = server.http.put(
        f"{server.url}{artifacts.router.prefix}/{run_id}/%2E%2E/x", content=""
    )
    assert outside.json()["error_code"] == "INVALID_PARAMETER_VALUE"


class _Flavor:
    @staticmethod
    def save_model(path, mlflow_model, weights):
        Path(path).mkdir()
        Path(path, "weights").write_text(weights)
        mlflow_model.save(str(Path(path, "MLmodel")))


def test_models_and_datasets_are_kept_with_their_run(server, mlflow, tmp_path):
    from mlflow.data.http_dataset_source import HTTPDatasetSource
    from mlflow.data.meta_dataset import MetaDataset
    from mlflow.models import Model

    def weights(uri):
        return Path(mlflow.artifacts.download_artifacts(uri), "weights").read_text()

    with mlflow.start_run() as run:
        run_id = run.info.run_id
        mlflow.log_metric("loss", 1, step=7)
        mlflow.log_metric("loss", 2)
        mlflow.log_input(MetaDataset(HTTPDatasetSource("http://data.invalid"), "digits", "abc"))
        mlflow.log_text("hello", "notes/a.txt")
        first, _ = (Model.log(None, _Flavor, name="net", weights=each) for each in ("old", "new"))
    assert (weights(first.model_uri), weights(f"runs:/{run_id}/net")) == ("old", "new")
    assert [e.path for e in mlflow.artifacts.list_artifacts(f"runs:/{run_id}/notes")] == [
        "notes/a.txt"
    ]
    data = mlflow.get_run(run_id).data
    assert (data.metrics, data.tags["mlflow.dataset.digits"]) == ({"loss": 1}, "abc")
    assert len(mlflow.MlflowClient().get_metric_history(run_id, "loss")) == 2


@sqlite_only
def test_errors_are_returned_in_mlflows_format(server, mlflow):
    client, run_id = mlflow.MlflowClient(), mlflow.start_run().info.run_id
    long_params = {f"param{number}": "x" * 5000 for number in range(30)}
    for call, words in (
        (lambda: client.create_registered_model("a"), "ENDPOINT_NOT_FOUND: .* is not supported"),
        (lambda: client.delete_run(run_id), "ENDPOINT_NOT_FOUND: .* is not supported"),
        (lambda: client.get_run("nonesuch"), "RESOURCE_DOES_NOT_EXIST"),
        (lambda: client.create_run("5"), "RESOURCE_DOES_NOT_EXIST"),
        (lambda: client.create_experiment("Default"), "RESOURCE_ALREADY_EXISTS"),
        (lambda: client.log_metric(run_id, "x" * 201, 1), "INVALID_PARAMETER_VALUE: `key`"),
        (lambda: client.log_metric(server.submit(), "loss", 1), "a worker's job"),
        (lambda: mlflow.log_params(long_params), "RESOURCE_LIMIT_EXCEEDED: .* 100,000 char"),
    ):
        with pytest.raises(MlflowException, match=words):
            call()
    assert server.client.get(run_id).params == {}


@sqlite_only
def test_each_route_admits_the_same_roles_as_the_rest_of_the_api(server):
    run_id = post(server, "runs/create").json()["run"]["info"]["run_id"]
    tokens = {role: server.add_user(f"a {role}", role) for role in ("viewer", "member", "worker")}
    fields = {"run_id": run_id, "key": "a", "value": "1", "timestamp": 1, "name": "new"}
    fields["source_run_id"] = run_id
    model_id = post(server, "logged-models", **fields).json()["model"]["info"]["model_id"]
    for route in (*tracking.router.routes, *artifacts.router.routes, *models.router.routes):
        [verb], path = (
            route.methods,
            route.path_format.format(run_id=run_id, path="a", model_id=model_id),
        )
        reads = verb == "GET" or path.endswith("/search")
        allowed = {"viewer", "member"} if reads else {"member"} if "/create" in path else set()
        for role in (*tokens, "nobody"):
            headers = bearer(tokens.get(role, "x"))
            response = server.http.request(verb, server.url + path, json=fields, headers=headers)
            code = response.json().get("error_code")
            is_admitted = code not in ("UNAUTHENTICATED", "PERMISSION_DENIED")
            assert is_admitted == (role in allowed), (path, role)
            assert response.is_success or code


@given(st.text() | st.floats().map(str) | st.integers().map(str) | st.text("0123456789-+._e²"))
def test_a_param_reads_back_as_the_same_text(text):
    assert str(restore_types({"a": text})["a"]) == text


@given(st.lists(st.sampled_from([*"`'\".<=!a1 ", " and ", "metrics.", " like "])).map("".join))
def test_a_filter_is_parsed_completely_or_refused(text):
    try:
        assert bool(searching.parse(text)) == bool(text.strip())
    except Refusal as refusal:
        assert "not supported" in str(refusal)
