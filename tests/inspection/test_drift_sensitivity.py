"""Drift in a small fraction of the rows, tables without clusters, and rows with missing text."""

import numpy as np
import pandas as pd
import pytest
from harness import IRIS, PENGUINS, mlkit
from scipy.stats import hypergeom

import mlkit as api
from mlkit.clustering.cluster_count import make_unimodal
from mlkit.core.statistics import compute_increase_p_values

UNITS_WARNING = "scaled twice"


def make_sentences(rng, row_count, prefix="w"):
    return [" ".join(f"{prefix}{word}" for word in words) for words in rng.zipf(1.4, (row_count, 6)) % 500]


def make_sales(row_count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "refund": (rng.lognormal(3, 0.5, row_count) * (rng.random(row_count) < 0.07)).round(2),
            "amount": rng.lognormal(4, 1, row_count).round(2),
            "fraud": (rng.random(row_count) < 0.01) * 1,
            "status": rng.choice(["ok", "late", "lost"], row_count, p=[0.93, 0.06, 0.01]),
            "store": np.char.add("s", (rng.zipf(1.2, row_count) % 900).astype(str)),
            "remark": make_sentences(rng, row_count),
            "labels": np.char.add("t", rng.integers(0, 300, row_count).astype(str)),
        }
    )


REFERENCE, BATCH = make_sales(3000, 0), make_sales(1000, 1)
CHANGED_ROW_MASK = BATCH.index % 14 == 0


def find_drifted_columns(batch, reference=REFERENCE):
    report = api.drift(batch, train=reference, text="remark", tags="labels")
    return {column["column"]: column["change"] for column in report["columns"] if column["drifted"]}


def test_increase_p_value_tightly_bounds_fisher():
    reference_counts, current_counts = (grid.ravel() for grid in np.meshgrid([0, 1, 5, 40], [10, 20, 50]))
    ratios = compute_increase_p_values(reference_counts, 3000, current_counts, 200) / hypergeom.sf(
        current_counts - 1, 3200, reference_counts + current_counts, 200
    )
    assert 0.99 < ratios.min() <= ratios.max() < 1.1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "changed_values", "message"),
    [
        ("refund", BATCH.refund * 100, "above"),
        ("refund", BATCH.refund / 2, "where other than 0: median"),
        ("refund", 0, "0 in 100% of rows, was 93%"),
        ("amount", BATCH.amount.mask(CHANGED_ROW_MASK, BATCH.amount * 1000), "above"),
        ("amount", BATCH.amount.mask(CHANGED_ROW_MASK, 50), "50 in 7.2% of rows"),
        ("amount", BATCH.amount.mask(CHANGED_ROW_MASK), "gaps in 7.2% of rows, was 0%"),
        ("fraud", BATCH.fraud.mask(CHANGED_ROW_MASK, 1), "1 in 8"),
        ("status", BATCH.status.mask(CHANGED_ROW_MASK, "lost"), "'lost' in"),
        ("status", BATCH.status.mask(CHANGED_ROW_MASK, "=1+1"), "new values in 7.2% of rows, was 0%"),
        ("store", "x" + BATCH.store, "new values in 100% of rows"),
        ("remark", make_sentences(np.random.default_rng(2), 1000, "v"), "other words"),
        ("remark", BATCH.remark.mask(CHANGED_ROW_MASK, "server error"), "in 7.2% of rows, was 0%"),
        ("labels", "x" + BATCH.labels, "new tags in 100% of rows"),
    ],
)
def test_detects_and_describes_small_fraction_drift(column, changed_values, message):
    changes = find_drifted_columns(BATCH.assign(**{column: changed_values}))
    assert list(changes) == [column]
    assert message in changes[column]


@pytest.mark.slow
@pytest.mark.parametrize(("reference_size", "batch_size"), [(3000, 20), (1000, 1000), (40, 2000), (1, 1)])
def test_unchanged_batches_have_no_drift(reference_size, batch_size):
    assert not any(
        find_drifted_columns(make_sales(batch_size, seed), make_sales(reference_size, seed + 10)) for seed in range(4)
    )


def test_single_outlier_is_not_drift():
    assert not find_drifted_columns(BATCH.assign(amount=BATCH.amount.mask(BATCH.index == 0, 1e9))[:30])


def test_csv_and_table_formats_include_change(tmp_path):
    REFERENCE[["status", "amount"]].to_csv(tmp_path / "old.csv", index=False)
    batch = BATCH.assign(status=BATCH.status.mask(CHANGED_ROW_MASK, "[red]x"))
    changes = mlkit("drift --train old.csv --format csv", stdin=batch)["change"]
    assert changes == ["new values in 7.2% of rows, was 0%", "no clear change"]
    assert "[red]x" in mlkit("drift --train old.csv --format table", stdin=batch).out


def test_model_time_column_shift_is_ignored():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"month": np.arange(300) // 5, "x": rng.normal(size=300), "y": rng.normal(size=300)})
    mlkit("regress -t y -c month,x --time month --save m", stdin=frame[:200])
    later_rows = frame[200:].assign(month=frame.month + 100)
    assert mlkit("drift --model m --max drifted=0 --max shift=0.3 --format json", stdin=later_rows).json["drifted"] == 0
    assert "warning" not in mlkit("apply m -q", stdin=later_rows).err
    mlkit("drift --model m --max drifted=0", stdin=later_rows.assign(month=np.nan), status=3)


@pytest.mark.parametrize(
    ("transform", "expects_warning"),
    [
        (lambda query: query.assign(body_mass_g=query.body_mass_g / 1000), True),
        (lambda query: query.assign(body_mass_g=query.body_mass_g + 4000), False),
        (lambda query: query.assign(body_mass_g=90_000)[:1], False),
        (lambda query: query.assign(island="Ross"), False),
    ],
)
def test_units_warning_requires_scale_change(tmp_path, transform, expects_warning):
    frame = pd.read_csv(PENGUINS)
    frame[::2].to_csv(tmp_path / "old.csv", index=False)
    stderr = mlkit("classify -t species -q --train old.csv", stdin=transform(frame[1::2])).err
    assert "the input" in stderr
    assert (UNITS_WARNING in stderr) == expects_warning


def test_make_unimodal_preserves_range():
    """The low-density interval between the two modes is filled."""
    unimodal = make_unimodal(np.append(np.linspace(0, 1, 100), np.linspace(9, 10, 100)))
    assert unimodal[[0, -1]] == pytest.approx([0, 10], abs=0.01)
    assert np.diff(unimodal).max() < 0.2


@pytest.mark.slow
@pytest.mark.parametrize(
    "make_data",
    [
        lambda rng: rng.random((300, 2)),
        lambda rng: rng.lognormal(size=(300, 3)),
        lambda rng: rng.standard_t(2, (300, 3)),
        lambda rng: rng.normal(size=(300, 1)) + rng.normal(0, 0.3, (300, 4)),
        lambda rng: rng.integers(1, 6, (300, 3)),
        lambda rng: rng.choice(list("abc"), (300, 3)),
        lambda rng: np.ones((5, 2)),
    ],
)
def test_unstructured_data_has_no_clusters(make_data):
    frame = pd.DataFrame(make_data(np.random.default_rng(0))).add_prefix("v")
    result = mlkit("cluster --clusters 2:4 --report --format json", stdin=frame)
    assert result.json["has_clusters"] is False
    assert "no clear clusters" in result.err


@pytest.mark.parametrize("path", [IRIS, PENGUINS])
def test_species_datasets_have_clusters(path):
    result = mlkit("cluster -t species --clusters 2:4 --report --format json -q", path)
    assert (result.json["has_clusters"], result.err) == (True, "")


@pytest.mark.parametrize("radius", [0.2, 1])
def test_missing_text_rows_are_singleton_clusters(radius):
    rows = "name,city / ,Oslo / Anna Berg,Oslo / ,Oslo / Berg Anna,Oslo / Gus Holm,Rome"
    result = mlkit(f"cluster --text name --radius {radius} --save m", stdin=rows)
    assert result["cluster_size"] == ["1", "2", "1", "2", "1"]
    assert mlkit("apply m", stdin="name,city / ,Oslo / anna berg,Oslo")["cluster"] == ["", "1"]
