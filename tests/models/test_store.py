"""Model files: updates are safe, and corrupt files are rejected."""

import io
import json
import zipfile

import pandas as pd
import pytest
from harness import PENGUINS, make_noise, mlkit

from mlkit.persistence.format import FORMAT


@pytest.fixture
def batch_paths(file):
    frame = pd.read_csv(PENGUINS, dtype=str)
    return file(frame[frame.island != "Dream"][::2]), file(frame[1::2])


def test_failed_update_preserves_model_file(tmp_path, batch_paths):
    mlkit("classify -t species --save model", batch_paths[0])
    before = (tmp_path / "model").read_bytes()
    assert "lacks species" in mlkit("update model", stdin=pd.read_csv(PENGUINS).drop(columns="species"), status=1).err
    assert (tmp_path / "model").read_bytes() == before


def test_model_stores_only_used_columns(tmp_path):
    mlkit("classify -t y -C secret --save model", stdin="x,secret,y / 1,hunter2,a / 2,swordfish,b")
    assert b"hunter2" not in (tmp_path / "model").read_bytes()


def test_apply_uses_training_na_markers():
    mlkit("impute --method mean --na -999 --save model", stdin="x / 1 / 3 / -999")
    assert mlkit("apply model", stdin="x / -999")["x"] == ["2"]


def test_apply_set_ask_and_inverse():
    mlkit("regress -t y -k 1 --save model", stdin="x,c,y / 1,u,10 / 9,v,90")
    assert mlkit("apply model --set X=8").rows == [{"x": "8", "c": "", "predicted": "90"}]
    assert mlkit("apply model --ask", stdin="2\nu\n\nv\n")["predicted"] == ["10", "90"]
    assert "did you mean 'x'" in mlkit("apply model --set xx=8", status=2).err
    assert "regress" in mlkit("apply model --inverse --set x=1", status=2).err
    mlkit("scale --save model", stdin="x / 10 / 30")
    assert mlkit("apply model --inverse --set x=0.5")["x"] == ["25"]


@pytest.mark.slow
def test_corruption_is_rejected_or_harmless(tmp_path, file):
    mlkit("classify -t y -k 1 --save model", stdin="id,x,y / p,1,a / q,2,b")
    model_bytes, expected = (tmp_path / "model").read_bytes(), mlkit("apply model --set x=2").out
    for offset in range(0, len(model_bytes), 23):
        assert "damaged" in mlkit("apply --set x=2", file(model_bytes[:offset]), status=1).err
        result = mlkit(
            "apply --set x=2",
            file(model_bytes[:offset] + bytes([model_bytes[offset] ^ 0x55]) + model_bytes[offset + 1 :]),
            status=None,
        )
        assert result.out == expected or (result.status == 1 and "damaged" in result.err)


def test_newer_format_is_rejected(file):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("mlkit-model.json", json.dumps({"format": FORMAT + 1}))
    assert "upgrade mlkit" in mlkit("apply --set x=1", file(data.getvalue()), status=1).err


def test_duplicate_batch_requires_force():
    mlkit("scale --save model", stdin=make_noise(30, 2))
    mlkit("update model", stdin=make_noise(30, 2, seed=1))
    for duplicate in (make_noise(30, 2), make_noise(30, 2, seed=1)[::-1]):
        assert "--force" in mlkit("update model", stdin=duplicate, status=1).err
    assert "holds 90" in mlkit("update model --force", stdin=make_noise(30, 2)).err
    for _ in range(2):
        mlkit("update model", stdin=make_noise(19, 2, seed=2))


def test_update_warns_of_new_class():
    mlkit("classify -t y --save model", stdin="x,y / 1,cat / 2,dog")
    assert "dgo is a new class" in mlkit("update model -q", stdin="x,y / 3,dgo").err


@pytest.mark.slow
def test_update_preserves_learned_metric():
    """The update may add new classes and tags."""
    train = pd.DataFrame({"x": [0.1 * number for number in range(40)], "t": ["p|q", "q"] * 20, "z": [1, 2, 4, 8] * 10})
    mlkit("classify -t y --auto --tags t --save model", stdin=train.assign(y=["m"] * 20 + ["n"] * 20))
    before = mlkit("apply model --explain", stdin="x,t,z / 0.35,q,1")["explanation"][0].split("nearest")[1]
    mlkit("update model", stdin=train.assign(x=train.x + 50, t="new|q", y="c"))
    after = mlkit("apply model --explain", stdin="x,t,z / 0.35,q,1 / 52,other,1")
    assert (after["predicted"], after["explanation"][0].split("nearest")[1]) == (["m", "c"], before)
