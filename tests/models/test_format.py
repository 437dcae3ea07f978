"""Tests of the model file format, and of loading every released format."""

import functools
import io
import json
import operator
import random
import re
import zipfile
from dataclasses import fields, is_dataclass
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest
from harness import ROOT, mlkit

from mlkit.io.archive import MANIFEST_NAME
from mlkit.persistence.format import FORMAT, NEW_IN_FORMAT_3, RECORDS, RETIRED_KEYS
from mlkit.persistence.store import load_model

MODELS_DIRECTORY = ROOT / "tests" / "models"
NEW_ORDERS = MODELS_DIRECTORY / "new_orders.csv"
MODEL_PATHS = sorted(MODELS_DIRECTORY.glob("format-*/*.mlkit"))
QUERY_PATHS = {
    "kinds": MODELS_DIRECTORY / "kinds.csv",
    "regress-auto": MODELS_DIRECTORY / "kinds.csv",
    "clean": ROOT / "sample_data" / "deliveries.csv",
    "boxes": MODELS_DIRECTORY / "boxes.csv",
    "typed": MODELS_DIRECTORY / "typed.parquet",
    "tag-sets": MODELS_DIRECTORY / "tags.csv",
    "outliers-cells": MODELS_DIRECTORY / "pairs.csv",
    **dict.fromkeys(("outliers-classes", "impute-structural"), MODELS_DIRECTORY / "payments.csv"),
    **dict.fromkeys(("trips", "trips-auto", "trips-linked"), MODELS_DIRECTORY / "trips.csv"),
}
REFIT_TOLERANCES = {
    "format-1/classify-auto": {"prob_no": 0.15, "prob_yes": 0.15},
    "format-1/impute-auto": {"size": None, "weight [kg]": 0.1},
    "format-1/outliers": {"outlier_score": None},  # the score has another scale
    "format-1/regress": {"predicted_low": None, "predicted_high": None},
    "format-1/regress-auto": {"predicted": 1.5},
    "format-2/classify-auto": {"prob_no": 0.1, "prob_yes": 0.1},
    "format-2/impute-auto": {},
    "format-2/outliers-labels": {},
    "format-2/regress": {"predicted_low": None, "predicted_high": None},
    "format-2/regress-auto": {"predicted": 0.05},
    "format-2/trips": {"predicted": None},
    "format-2/trips-auto": {"predicted": None},
}
"""The models that are refitted on load, with the absolute tolerance of each column that may differ from the stored
output. For a column with None, only the positions of the missing values are compared."""


def get_model_id(path):
    return f"{path.parent.name}/{path.stem}"


parametrize_models = pytest.mark.parametrize("path", MODEL_PATHS, ids=get_model_id)


def read_output(source):
    return pd.read_csv(source, sep=";", decimal=",")


def get_query_path(model_path):
    return NEW_ORDERS if model_path.parent.name == "format-1" else QUERY_PATHS.get(model_path.stem, NEW_ORDERS)


def apply_model(model_path, query_path=NEW_ORDERS):
    return read_output(io.StringIO(mlkit("apply", model_path, query_path).out))


def rewrite_archive(path, transform_member):
    data = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(data, "w") as destination:
        for name in source.namelist():
            destination.writestr(*transform_member(name, source.read(name)))
    return data.getvalue()


def read_manifest(path, object_hook=None):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(MANIFEST_NAME), object_hook=object_hook)


def replace_manifest(path, manifest):
    return rewrite_archive(path, lambda name, data: (name, json.dumps(manifest) if name == MANIFEST_NAME else data))


@pytest.mark.slow
@parametrize_models
def test_stored_model_reproduces_its_output(path):
    """Never regenerate the files of a released format: they represent the models that users have stored."""
    result = mlkit("apply -q", path, get_query_path(path))
    expected = read_output(path.with_suffix(".csv"))
    actual = read_output(io.StringIO(result.out))[expected.columns]
    assert ("learned again" in result.err) == (get_model_id(path) in REFIT_TOLERANCES)
    if "reasons" in expected and path.parent.name == "format-2":  # its signs were relative to the predicted class
        actual["reasons"], expected["reasons"] = (frame.reasons.str.replace(" -", " +") for frame in (actual, expected))
    for column, tolerance in REFIT_TOLERANCES.get(get_model_id(path), {}).items():
        actual_values, expected_values = actual.pop(column), expected.pop(column)
        assert actual_values.isna().equals(expected_values.isna())
        if tolerance is not None:
            np.testing.assert_allclose(actual_values, expected_values, rtol=0, atol=tolerance)
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["regress", "trips", "trips-auto"])
def test_refitted_model_matches_format_3_output(name):
    """The models of both formats were fitted on the same rows with the same options."""
    path = MODELS_DIRECTORY / "format-2" / f"{name}.mlkit"
    decimal = "," if name == "regress" else "."
    expected = pd.read_csv(MODELS_DIRECTORY / "format-3" / f"{name}.csv", sep=";", decimal=decimal)
    output = mlkit("apply", path, get_query_path(path)).out
    actual = pd.read_csv(io.StringIO(output), sep=";", decimal=decimal)
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-4)


@pytest.mark.slow
def test_refitted_interval_encloses_stored_interval():
    """The queries lie beyond the training range, for which format 1 did not widen the bounds."""
    path = MODELS_DIRECTORY / "format-1" / "regress.mlkit"
    actual, stored = apply_model(path), read_output(path.with_suffix(".csv"))
    assert (actual.predicted_low <= stored.predicted_low).all()
    assert (actual.predicted_high >= stored.predicted_high).all()


@pytest.mark.slow
@parametrize_models
def test_upgrade_stores_the_migrated_model(file, path):
    copy = file(path.read_bytes())
    query_path = get_query_path(path)
    mlkit("update --upgrade", copy)
    description = mlkit("describe --format json", copy)
    assert description.json["format"] == FORMAT
    assert "learned again" not in description.err
    pd.testing.assert_frame_equal(apply_model(copy, query_path), apply_model(path, query_path))
    assert "now holds" in mlkit("update --force", copy, query_path).err


@pytest.mark.slow
@pytest.mark.parametrize("name", ["regress", "regress-auto", "classify-auto", "impute-auto", "outliers-labels"])
def test_format_2_state_in_format_3_is_refitted(file, name):
    """`update --upgrade` in release 0.3.0 wrote format 2 records in format 3, with defaults for the new keys."""
    defaults = NEW_IN_FORMAT_3 | {
        "regressor": {"trend": None, "allows_for_gaps": False},
        "learned-neighbors": {"corrections": None},
        "held-out": {"values": None},
        "conformal": {"centres": 0.0},
    }
    path = MODELS_DIRECTORY / "format-2" / f"{name}.mlkit"
    manifest = read_manifest(path, lambda stored: stored | defaults.get(stored.get("record"), {}))
    result = mlkit("apply", file(replace_manifest(path, manifest | {"format": 3})), get_query_path(path))
    assert "learned again" in result.err
    assert result.out == mlkit("apply", path, get_query_path(path)).out


@pytest.mark.slow
@pytest.mark.parametrize("name", ["format-1/regress", "format-2/regress"])
def test_stored_interval_is_kept_if_recalibration_fails(file, name):
    path = MODELS_DIRECTORY / f"{name}.mlkit"
    manifest = read_manifest(path)
    manifest["flags"]["interval"] = 0.9999  # needs more held-out rows than the model has
    copy = file(replace_manifest(path, manifest))
    assert "stored calibration" in mlkit("update --upgrade", copy).err
    expected = read_output(path.with_suffix(".csv"))
    actual = apply_model(copy)
    pd.testing.assert_series_equal(actual.predicted, expected.predicted)
    interval = load_model(copy).model.interval
    if name == "format-1/regress":
        with np.load(path) as arrays:
            factor, floor = arrays["learned/interval"]
        expected_calibration = [factor, factor, floor]
    else:
        expected_calibration = [manifest["model"]["interval"][key] for key in ("below", "above", "floor")]
    assert [*interval.lower_factors, *interval.upper_factors, interval.floor] == expected_calibration


@pytest.mark.parametrize("tag", RECORDS)
def test_format_lists_every_record_field(tag):
    record_class = resolve_name(RECORDS[tag].location)
    if is_dataclass(record_class):
        names = [field.name for field in fields(record_class) if field.compare]
    else:
        names = record_class._fields
    assert sorted(RECORDS[tag].attributes.values()) == sorted(names)


def test_stored_models_cover_every_record_and_key():
    keys_by_tag = {}

    def collect_keys(stored):
        if tag := stored.get("record"):
            keys_by_tag[tag] = [key for key in stored if key not in ("record", *RETIRED_KEYS.get(tag, ()))]
        return stored

    for path in MODELS_DIRECTORY.glob(f"format-{FORMAT}/*.mlkit"):
        read_manifest(path, collect_keys)
    assert keys_by_tag == {tag: list(record.attributes) for tag, record in RECORDS.items()}


@pytest.mark.parametrize("name", ["format-1/scale", f"format-{FORMAT}/scale"])
def test_renamed_key_is_rejected_without_refitting(file, name):
    def rename_key(member, data):
        return member.replace("spread", "other"), data.replace(b"spread", b"other")

    corrupt_path = file(rewrite_archive(MODELS_DIRECTORY / f"{name}.mlkit", rename_key))
    assert "damaged" in mlkit("apply", corrupt_path, NEW_ORDERS, status=1).err


@pytest.mark.slow
@pytest.mark.parametrize("name", ["scale", "cluster", "reduce", "reduce-autoencoder", "outliers-lof"])
def test_format_1_fitted_state_is_used(file, name):
    def perturb_array(member, data):
        if member.startswith("learned/") and re.search("spread|points|directions|encoder|densities", member):
            perturbed = io.BytesIO()
            np.save(perturbed, np.load(io.BytesIO(data)) * 1.5)
            return member, perturbed.getvalue()
        return member, data

    path = MODELS_DIRECTORY / "format-1" / f"{name}.mlkit"
    assert not apply_model(file(rewrite_archive(path, perturb_array))).equals(apply_model(path))


def list_paths(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value[:2]) if isinstance(value, list) else ()
    return [descendant for key, child in children for descendant in [(*path, key), *list_paths(child, (*path, key))]]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["format-1/classify", "format-2/regress", f"format-{FORMAT}/pipeline"])
def test_wrong_type_in_manifest_is_reported_as_damage(file, name):
    source = MODELS_DIRECTORY / f"{name}.mlkit"
    generator = random.Random(0)
    damaged_count = 0
    for *parents, key in generator.sample(list_paths(read_manifest(source)), 40):
        manifest = read_manifest(source)
        parent = functools.reduce(operator.getitem, parents, manifest)
        parent[key] = generator.choice([value for value in (5, "x", {}, [1]) if type(value) is not type(parent[key])])
        result = mlkit("apply", file(replace_manifest(source, manifest)), NEW_ORDERS, status=None)
        # Some keys are never read, and an option such as --prefix accepts a number as text.
        assert result.status == 0 or "damaged" in result.err
        damaged_count += "damaged" in result.err
    assert damaged_count > 20
