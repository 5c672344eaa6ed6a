import io
import json
import math
import wave

import numpy as np
import PIL.Image
import plotly.graph_objects as go
import pytest
import torch
from matplotlib.figure import Figure

from tests.support.api import sqlite_only
from tests.support.service import TOKEN, cli
from trainprobe.hook.capture import media_log
from trainprobe.hook.capture.media_log import MediaLog
from trainprobe_client import Audio, Histogram, Image, Table, Text, track
from trainprobe_common import limits

RGB = np.random.default_rng(0).integers(0, 256, (5, 7, 3), dtype=np.uint8)
CHW = torch.from_numpy(RGB).permute(2, 0, 1)


def pixels(content):
    return np.asarray(PIL.Image.open(io.BytesIO(content)))


def tracked(api, **options):
    return track(url=api.url, token=TOKEN, console=False, **{"exit_seconds": 60} | options)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (RGB, RGB),
        (CHW, RGB),
        (CHW.numpy(), RGB),
        ((CHW / 255).requires_grad_(), RGB),
        (CHW / 127.5 - 1, RGB),
        (RGB.tolist(), RGB),
        (RGB[..., 0] > 99, (RGB[..., 0] > 99) * 255),
        (PIL.Image.fromarray(RGB), RGB),
        (torch.tensor([[-10, 0, 41]], dtype=torch.bfloat16), [[0, 50, 255]]),
        (np.array([[0.2, math.nan, math.inf]]), [[51, 0, 0]]),
        (torch.stack([CHW] * 3), np.vstack([np.hstack([RGB, RGB]), np.hstack([RGB, RGB * 0])])),
    ],
)
def test_an_image_keeps_its_pixels(data, expected):
    assert np.array_equal(pixels(Image(data).encode()), expected)


@pytest.mark.parametrize(
    "rows",
    [
        {"rows": [{"a": 1, "b": "x"}, {"b": math.nan, "a": torch.tensor(2.5)}]},
        {"rows": [[np.int64(1), "x"], (2.5, math.nan)], "columns": "ab"},
        {"rows": {"a": np.array([1, 2.5]), "b": ["x", math.nan]}},
    ],
)
def test_a_table_takes_rows_or_columns(rows):
    table = json.loads(Table(**rows).encode())
    assert table == {"columns": ["a", "b"], "rows": [[1, "x"], [2.5, "nan"]]}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Image(torch.zeros(5, 6, 7)), r"the shape \(5, 6, 7\)"),
        (lambda: Image("page.svg"), "should end with one of .png"),
        (lambda: Audio([0.0]), "sample_rate=16_000"),
        (lambda: Histogram(counts=[1], edges=[0]), "one more of `edges`"),
    ],
)
def test_invalid_media_raise_an_error_with_the_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def test_each_kind_arrives_as_it_was_when_it_was_logged(api, caplog):
    image, weights, figure = CHW.clone(), torch.tensor([0, 1, 1, 4, math.nan]), Figure((2, 1))
    with tracked(api) as run:
        logged = {
            "val": {"<b>.": [Image(image, "one"), PIL.Image.fromarray(RGB)]},
            "weights": Histogram(weights, bins=2),
            "empty": Histogram([]),
            "note": Text("<i>é"),
            "sound": Audio(torch.tensor([[0, 0.5, -1], [0, 0, 0]]), 8000),
            "plotly": go.Figure(go.Bar(y=[3], x=np.array([1]))),
            "drawn": figure,
        }
        run.log(logged | {"loss": 1}, step=torch.tensor(7))
        image.zero_()
        weights.zero_()
        logged["plotly"].update_traces(y=[4])
        figure.set_facecolor("black")
    with tracked(api, resume=run.id) as run:
        run.log({"note": Text("later"), "weights": Histogram(counts=[1] * 600, edges=range(601))})

    files = api.client.media(run.id).files
    read = {key: [api.client.read_media(run.id, file) for file in files[key]] for key in files}
    assert [(file.step, file.caption) for file in files["val/<b>."]] == [(7, "one"), (7, "")]
    assert all(np.array_equal(pixels(content), RGB) for content in read["val/<b>."])
    assert read["note"] == ["<i>é".encode(), b"later"] and files["note"][1].step == 8
    with wave.open(io.BytesIO(read["sound"][0])) as sound:
        assert (sound.getframerate(), sound.getnchannels()) == (8000, 2)
        assert np.frombuffer(sound.readframes(3), "<i2")[::2].tolist() == [0, 16384, -32767]
    assert json.loads(read["plotly"][0])["data"][0]["y"] == [3]
    assert (
        pixels(read["drawn"][0]).shape[:2] == (100, 200) and pixels(read["drawn"][0]).min() == 255
    )
    first, second = api.client.histograms(run.id, "weights")
    assert (first.step, first.counts, first.edges) == (7, [3, 1], [0, 2, 4])
    assert (second.step, second.counts, second.edges[-1]) == (8, [2] * 300, 600)
    assert "`empty` is left out: it has no finite value" in caplog.text
    assert list(api.client.report(run.id).series) == ["loss"]


@sqlite_only
def test_media_wait_on_disk_for_the_server_and_arrive_once(server):
    server.stop()
    with tracked(server, exit_seconds=0) as run:
        for step in range(300):
            run.log({"w": Histogram([step])} | ({"note": Text(step)} if step < 3 else {}))
    server.start()
    assert cli("sync").returncode == 0
    note = server.client.media(run.id).files["note"]
    pieces = server.http.get(f"/runs/{run.id}/files?pieces=1").json()[0]["pieces"]
    again = {"path": note[0].path, "key": "note", "step": 0, "pieces": pieces}
    assert server.http.patch(f"/runs/{run.id}/files", json={"add": [again]}).is_success

    media, shown = server.client.media(run.id), server.client.histograms(run.id, "w")
    assert [file.step for file in media.files["note"]] == [0, 1, 2]
    assert (media.histograms, len(shown), shown[0].step, shown[-1].step) == (
        {"w": 300},
        200,
        0,
        299,
    )


@sqlite_only
def test_past_the_limit_the_most_logged_key_is_thinned(api, monkeypatch):
    monkeypatch.setattr(limits, "OLD_IMAGES_PER_RUN", 6)
    with tracked(api) as run:
        for step in range(9):
            run.log({"often": Text(step)} | ({"once": Text("")} if step == 0 else {}))
    files = api.client.media(run.id).files
    assert len(files["once"]) == 1 and 4 <= len(files["often"]) <= 7
    assert files["often"][-1].step == 8


def test_a_backlog_drops_media_instead_of_filling_the_memory(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(media_log, "MAX_WAITING_BYTES", 10)
    log = MediaLog(tmp_path)
    for step in range(4):
        log.add("w", [Histogram(np.zeros(1))], step, relative=False)
    assert [event["step"] for event in log.write(True)] == [0, 1]
    assert "faster than it can be encoded" in caplog.text
    log.add("w", [Histogram(np.zeros(1))], 9, relative=False)
    assert [event["step"] for event in log.write(True)] == [9]
