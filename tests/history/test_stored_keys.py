"""Stored keys are independent of Python field names, and loading functions do not write."""

import dataclasses
import json

import pytest

from planktosift.config.params_file import read_params, set_params
from planktosift.history.database import open_history
from planktosift.history.models import find_model_record, load_model_record, register_model
from planktosift.history.sample_rows import METADATA_KEYS, decode_sample, encode_sample
from planktosift.history.sample_tables import load_sample_tables, update_sample_tables
from planktosift.io.records import Sample
from planktosift.workspace.layout import Workspace
from planktosift.workspace.template_files import copy_template


@pytest.fixture
def connection(tmp_path):
    with open_history(Workspace(tmp_path)) as connection:
        yield connection


def test_metadata_keys_cover_sample_fields():
    assert {field.name for field in dataclasses.fields(Sample)} == {"name", "source", "objects", *METADATA_KEYS}


def test_sample_metadata_round_trip():
    sample = Sample("june", "inbox", volume_ml=5.0, time="2024-06-01", splits=[8.0])
    assert encode_sample(sample) == {"volume_ml": 5.0, "time": "2024-06-01", "splits": [8.0]}
    assert decode_sample("june", "inbox", encode_sample(sample)) == sample


def test_model_record_round_trip(connection, classifier):
    model = register_model(connection, classifier.bundle, "1")
    metadata = json.loads(connection.execute("SELECT facts FROM models").fetchone()["facts"])
    assert list(metadata) == ["version", "kinds", "threshold", "spread", "started_from", "ranges"]
    assert load_model_record(connection, model.model_id).is_junk_by_class == classifier.bundle.is_junk_by_class
    assert load_model_record(connection, model.model_id).score_std == model.score_std


def test_find_model_record_writes_nothing(connection, classifier):
    assert find_model_record(connection, classifier.bundle, "1") is None
    model = register_model(connection, classifier.bundle, "1")
    change_count = connection.total_changes
    assert find_model_record(connection, classifier.bundle, "2")[:3] == (model.model_id, model.digest, "2")
    assert connection.total_changes == change_count


def test_only_update_stores_sample_tables(connection, tmp_path):
    workspace = Workspace(tmp_path)
    copy_template(workspace)
    (tmp_path / "samples.csv").write_text("sample,volume_ml\njune,5\n")
    default_params = read_params(workspace.params)
    set_params(workspace.params, ["watch.samples=samples.csv"])
    params = read_params(workspace.params)
    assert load_sample_tables(workspace, connection, params).metadata["june"]["volume_ml"] == 5
    assert load_sample_tables(workspace, connection, default_params) is None

    update_sample_tables(workspace, connection, params)
    (tmp_path / "samples.csv").unlink()
    assert load_sample_tables(workspace, connection, default_params).metadata["june"]["volume_ml"] == 5
