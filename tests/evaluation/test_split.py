"""The split command: fractions, stratification and groups."""

import numpy as np
import pandas as pd
import pytest
from harness import DIABETES, IRIS, make_noise, mlkit
from pytest import approx


def test_stratified_split_preserves_fractions_and_rows(tmp_path):
    mlkit("split -t species --test 0.3 --validation 0.1 --out-dir new/parts", IRIS)
    splits = [pd.read_csv(tmp_path / "new/parts" / f"{name}.csv") for name in ("train", "validation", "test")]
    assert [split.species.value_counts().tolist() for split in splits] == [[30] * 3, [5] * 3, [15] * 3]
    assert sorted(pd.concat(splits).to_numpy().tolist()) == sorted(pd.read_csv(IRIS).to_numpy().tolist())
    assert "--force" in mlkit("split --out-dir new/parts", IRIS, status=2).err
    assert "earlier split" in mlkit("split --out-dir new/parts --force", IRIS).err
    assert "the input" in mlkit("split --out-dir new/parts --force new/parts/train.csv", status=2).err


def test_split_keeps_groups_disjoint(tmp_path):
    mlkit("split -t progression --group age --test 0.25", DIABETES)
    train, test = (pd.read_csv(tmp_path / name) for name in ("train.csv", "test.csv"))
    assert not set(train.age) & set(test.age)
    assert len(test) == approx(110, abs=10)


@pytest.mark.parametrize("seed", range(12))
def test_group_split_size_is_optimal(tmp_path, seed):
    sizes = np.random.default_rng(seed).geometric(0.05, 7)
    frame = make_noise(sizes.sum(), 1).assign(g=np.repeat(list("abcdefg"), sizes))
    mlkit(f"split --group g --test 0.2 --seed {seed}", stdin=frame)
    subset_sums = (np.arange(1, 127)[:, None] >> np.arange(7) & 1) @ sizes
    assert abs(len(pd.read_csv(tmp_path / "test.csv")) - 0.2 * len(frame)) == approx(
        abs(subset_sums - 0.2 * len(frame)).min()
    )


@pytest.mark.parametrize("sizes", [[40, 20, 10, 10, 5, 5, 4, 3, 2, 1], [1, 2, 3, 4] * 600])
def test_three_way_group_split_meets_fractions(tmp_path, sizes):
    frame = make_noise(sum(sizes), 1).assign(g=np.repeat(range(len(sizes)), sizes))
    mlkit("split --group g --test 0.2 --validation 0.15", stdin=frame)
    fractions = [len(pd.read_csv(tmp_path / f"{name}.csv")) / len(frame) for name in ("train", "validation", "test")]
    assert fractions == [0.65, 0.15, 0.2]
