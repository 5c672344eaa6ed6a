"""Any config is stored with its fields and without its secrets, and none stops training."""

import argparse
import dataclasses
import json
from collections import namedtuple
from datetime import date
from decimal import Decimal
from pathlib import Path

import ml_collections
import numpy as np
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from trainprobe.redaction import redact_arguments, redact_text
from trainprobe_client.capture.config import as_settings
from trainprobe_common.protocol import SegmentStart

FIELDS = {"width": 5, "api_key": "hush"}


class Plain:
    def __init__(self, **fields):
        vars(self).update(fields)


@pytest.mark.parametrize(
    "config",
    [
        argparse.Namespace(**FIELDS),
        dataclasses.make_dataclass("Config", FIELDS)(**FIELDS),
        pydantic.create_model("Config", width=(int, ...), api_key=(pydantic.SecretStr, ...))(
            **FIELDS
        ),
        namedtuple("Config", FIELDS)(**FIELDS),
        ml_collections.ConfigDict(FIELDS),
        OmegaConf.create(FIELDS),
        Plain(**FIELDS),
        type("CFG", (), FIELDS),
    ],
    ids=lambda config: type(config).__name__,
)
def test_an_object_keeps_its_fields_at_any_depth(config):
    kept = {"width": 5, "api_key": "[masked]"}
    assert as_settings(config) == kept
    assert as_settings({"models": [config]}) == {"models": [kept]}


def test_a_dataclass_keeps_what_was_added_to_it():
    config = dataclasses.make_dataclass("Config", ["lr"])(0.1)
    config.width = 5  # as the configs of transformers do with their keywords
    assert as_settings(config) == {"lr": 0.1, "width": 5}


def test_values_that_json_lacks_become_text_or_lists():
    shaped = dataclasses.make_dataclass("Net", [("shape", tuple, (2, 3))])()
    config = {"day": date(2026, 1, 2), "lr": Decimal("0.1"), "mean": np.ones(2), "net": shaped}
    assert as_settings(config) == {
        "day": "2026-01-02",
        "lr": "0.1",
        "mean": [1, 1],
        "net": {"shape": [2, 3]},
    }


def test_a_value_that_hydra_cannot_resolve_does_not_affect_the_others():
    config = OmegaConf.create({"lr": 0.1, "same": "${lr}", "path": "???", "odd": ["${nowhere}"]})
    assert as_settings(config) == {"lr": 0.1, "same": 0.1, "path": "???", "odd": ["???"]}


def test_an_oversized_config_loses_only_its_largest_parts(caplog):
    names = {number: f"class number {number}" for number in range(5000)}
    assert as_settings({"lr": 0.1, "model": {"id2label": names, "depth": 2}}) == {
        "lr": 0.1,
        "model": {"id2label": "[5,000 items, left out]", "depth": 2},
    }
    assert "leaves out the config's largest parts" in caplog.text


def test_a_cycle_in_a_config_is_cut():
    config = {"lr": 0.1}
    config["all"] = config
    assert as_settings(config) == {"lr": 0.1, "all": "[a dict, left out]"}


ANY_TEXT = st.text(st.characters(), max_size=8) | st.just("\\u0000") | st.just("\0é" * 40_000)
ANY_CONFIG = st.recursive(
    st.none() | st.floats() | st.integers() | ANY_TEXT | st.binary() | st.builds(Path),
    lambda inner: st.lists(inner) | st.dictionaries(ANY_TEXT | st.integers(), inner),
    max_leaves=12,
)


@given(ANY_CONFIG)
def test_the_server_accepts_any_converted_config(config):
    settings = as_settings(config)
    start = SegmentStart(run_id="abcdef", id="1", params=settings)
    assert json.loads(start.model_dump_json())["params"] == settings


@pytest.mark.parametrize(
    "name", ["apikey", "api-key", "passwd", "db.password", "HF_TOKEN", "authToken", "client_secret"]
)
def test_a_secret_is_masked_in_configs_flags_urls_and_output(name):
    found = [
        as_settings({name: "hush", "url": f"https://example.org/?{name}=hush&page=2"}),
        as_settings({"command": ["train.py", f"--{name}", "hush"]}),
        redact_arguments([f"--{name}", "hush", f"--{name}=hush", f"+{name}=hush"]),
        redact_text(f"Namespace({name}='hush') {{'{name}': 'hush'}} redis://:hush@main"),
    ]
    assert "hush" not in json.dumps(found)


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("https://store/x?sv=1&sig=hush&token=hush", "https://store/x?sv=1&sig=#&token=#"),
        ("Server=a;Pwd=hush;Uid=me", "Server=a;Pwd=#;Uid=me"),
        ("s3://id:hu/sh@bucket/x", "s3://id:#@bucket/x"),
        ("use hf_" + "aB3" * 12 + ".", "use #."),
        ("https://ghp_" + "aB3" * 12 + ":x-oauth-basic@host/x", "https://#:#@host/x"),
        ("https://hooks.slack.com/services/T0/B0/hush", "https://hooks.slack.com/services/#"),
        ("BEGIN PRIVATE KEY-----\nhushhush\nhush+hush=\n-----", "BEGIN PRIVATE KEY-----#\n-----"),
        ([["api_key", "hush"], ["depth", "two"]], [["api_key", "#"], ["depth", "two"]]),
        ([{"name": "HF_TOKEN", "value": "hush"}], [{"name": "HF_TOKEN", "value": "#"}]),
    ],
)
def test_a_secret_under_a_harmless_name_is_masked(given, stored):
    settings = json.dumps(as_settings({"extra": given})["extra"])
    assert json.loads(settings.replace("[masked]", "#")) == stored


def test_ordinary_settings_are_not_masked():
    config = {"tokenizer": "gpt2", "pad_token": "<p>", "max_tokens": 512, "sort_key": "length"}
    config |= {"author": "me", "use_auth_token": True, "data": "s3://bucket/a@1", "keys": ["x"]}
    config |= {"lora": ["key", "value"], "first_stage_key": "jpg", "fill_token": "<|fim|>"}
    config |= {"page": "http://host:8080/a@b", "run": "sk-learn-baseline-with-a-very-long-name"}
    assert as_settings(config) == config
    assert redact_text(line := "token: 7, key: left, pass 3 of 5") == line
