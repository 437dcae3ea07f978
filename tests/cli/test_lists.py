"""--sort, --head, --select, apply --show, and the terminal layout of rows with their neighbours."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from harness import mlkit

import mlkit as api
from mlkit.cli.render import rich_output, sinks
from mlkit.io.csv import chunks

HOUSES = pd.DataFrame({"id": [30, 10, 20, 40], "area": [50, 61, 140, 75], "price": [111, 222, 333, 444]})


def make_customers(row_count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=row_count).round(2), "z": rng.integers(9, size=row_count) * 1.0})
    frame["y"] = np.where(frame.x + rng.normal(size=row_count) > 0, "yes", "no")
    frame["note"] = [f'"{word}", {index % 11}' for index, word in enumerate(rng.choice(["a", "B", "c"], row_count))]
    frame.loc[rng.random(row_count) < 0.1, "z"] = np.nan
    return frame


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setenv("LINES", "40")
    monkeypatch.setenv("NO_COLOR", "1")
    for module in (sinks, rich_output):
        monkeypatch.setattr(module, "is_terminal", lambda path: path is None)


@pytest.mark.parametrize(
    "cells",
    [
        ["-3", "2", "10", "1e3"],
        ["-$5", "$20", "$100", "$1,200.50"],
        ["5%", "12%", "100%"],
        ["31/12/2023", "02/01/2024", "15/01/2024", "01/02/2024"],
        ["9:05 AM", "11:30 AM", "1:15 PM"],
        ["apple", "Banana", "éclair", "item 2", "Item 10", "zebra"],
        ["90071992547409931", "90071992547409932", "90071992547409933"],
    ],
)
def test_sort_uses_parsed_values_with_missing_last(cells):
    frame = pd.DataFrame({"key": ["", *cells[1:], "NA", cells[0]]}).assign(x=lambda rows: np.arange(len(rows)) ** 2)
    for sort_key, expected in (("key", cells), ("key:desc", cells[::-1])):
        assert list(api.scale(frame, columns="x", sort=sort_key).key) == [*expected, "", "NA"]


def test_text_sorts_after_numbers_in_both_directions():
    frame = HOUSES.assign(key=["tbd", "9", "soon", "10"])
    assert list(api.scale(frame, columns="area", sort="key").key) == ["9", "10", "soon", "tbd"]
    assert list(api.scale(frame, columns="area", sort="key:desc").key) == ["10", "9", "tbd", "soon"]


def test_multi_key_sort_is_stable():
    """The index labels stay with their rows."""
    frame = make_customers(80, 0)
    unsorted = api.classify(frame, target="y", columns="x")
    actual = api.classify(frame, target="y", columns="x", sort="prob_yes:desc,z", head=30, select=["prob_*", "z,x"])
    expected = unsorted.round(12).sort_values(["prob_yes", "z"], ascending=[False, True], kind="stable")
    pd.testing.assert_frame_equal(actual, expected[["prob_no", "prob_yes", "z", "x"]].head(30))


def test_ordered_categorical_sorts_by_category_order():
    sizes = pd.Categorical(["L", None, "S", "M"], ["S", "M", "L"], ordered=True)
    assert list(api.scale(HOUSES.assign(size=sizes), sort="size").index) == [2, 3, 0, 1]


def test_selection_leaves_logs_gates_and_models_unchanged(file, tmp_path):
    path = file(make_customers(60, 1))
    for name, options in (("a", ""), ("b", "--sort x --head 1 --select y")):
        mlkit(f"impute -c x,z --log {name}.csv --save {name}.model {options}", path)
        mlkit(f"outliers -c x --top 3 --max outliers=2 {options}", path, status=3)
    for suffix in ("csv", "model"):
        assert (tmp_path / f"a.{suffix}").read_bytes() == (tmp_path / f"b.{suffix}").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command_line", "output"),
    [
        ("classify -t y --explain --sort prob_yes:desc,note --head 40", "a.csv"),
        ("regress -t x --sort z:desc --head 390 --select predicted,z", "a.json"),
        ("impute --sort note:desc --head 25", "a.parquet"),
        ("neighbors -k 2 --show y --sort distance:desc --head 9", "a.csv"),
        ("outliers --head 300", "a.csv"),
        ("scale --select y,x", "a.csv"),
    ],
)
def test_chunked_selection_matches_unchunked(command_line, output, file, monkeypatch, tmp_path):
    args = f"{command_line} -C note -o {output} --train", file(make_customers(40, 2)), file(make_customers(400, 3))
    mlkit(*args)
    expected = (tmp_path / output).read_bytes()
    parse_calls = []
    parse_table = chunks.parse_table
    monkeypatch.setattr(chunks, "parse_table", lambda *parse_args: parse_calls.append(1) or parse_table(*parse_args))
    monkeypatch.setattr(chunks, "SAMPLE_BYTES", 1000)
    monkeypatch.setattr(chunks.ChunkSizing, "compute_sizes", lambda self, sample: (3000, 4000))
    mlkit(*args)
    assert len(parse_calls) > 1
    assert (tmp_path / output).read_bytes() == expected


def test_inconsistent_key_types_across_chunks_fail(file, monkeypatch):
    frame = make_customers(400, 3).assign(day=["13/01/2024"] * 200 + ["soon"] * 200)
    monkeypatch.setattr(chunks, "SAMPLE_BYTES", 1000)
    monkeypatch.setattr(chunks.ChunkSizing, "compute_sizes", lambda self, sample: (3000, 4000))
    result = mlkit("scale -c x --sort day --head 3", file(frame), status=1)
    assert "further down" in result.err
    assert not result.out


def test_workbook_highlights_imputed_cell_after_selection():
    mlkit("impute -k 2 --sort x:desc --head 2 --select z -o a.xlsx", stdin="x,z\n1,10\n2,\n3,30\n")
    sheet = openpyxl.load_workbook("a.xlsx").active
    assert [cell.value for cell in sheet["A"]] == ["z", 30, 20]
    assert (sheet["A2"].fill.fill_type, sheet["A3"].fill.fill_type) == (None, "solid")


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("regress -t price --sort predicetd", "did you mean 'predicted'"),
        ("neighbors -k 1 --select distanse", "did you mean 'distance'"),
        ("match --sort area:down", "area:desc"),
        ("scale --head 0", "1 or more"),
        ("describe --head 3", "--head"),
        ("cluster --clusters 2 --report --sort area", "--report"),
        ("impute --check --select area", "--check"),
        ("scale --format markdown", "is for reports"),
        ("neighbors -o a.html", "is for reports"),
    ],
)
def test_invalid_options_are_usage_errors(command_line, message):
    assert message in mlkit(command_line, stdin=HOUSES, status=2).err


@pytest.mark.parametrize("command", ["scale", "match"])
def test_sort_alone_may_overwrite_input(command, file):
    path = file(HOUSES)
    for options in ("--head 2", "--select area"):
        assert "would overwrite" in mlkit(f"{command} {options} -o", path, path, status=2).err
    mlkit(f"{command} --sort id -o", path, path)
    assert list(pd.read_csv(path).id) == [10, 20, 30, 40]


@pytest.mark.parametrize("steps", ["regress -k 2", "scale | regress -k 2"])
def test_apply_show_adds_neighbor_columns(steps):
    model = api.fit(steps, HOUSES, target="price")
    [row] = model.apply(set={"area": 58}, show="price,area,id").to_dict("records")
    names = ("row", "price", "area", "id")
    assert [row[f"neighbor_{rank}_{name}"] for rank in (1, 2) for name in names] == [2, 222, 61, 10, 1, 111, 50, 30]
    assert row["predicted"] == model.apply(set={"area": 58}).predicted[0]


def test_show_with_learned_metric_uses_training_rows():
    frame = make_customers(60, 4)
    actual = api.fit("classify", frame, target="y", columns="x,z", auto=True).apply(make_customers(30, 5), show="x,y")
    assert list(actual.neighbor_5_x) == list(frame.x[actual.neighbor_5_row - 1])
    assert (actual.neighbor_1_distance <= actual.neighbor_5_distance).all()


def test_show_requires_predictor_and_stored_column():
    with pytest.raises(api.UsageError, match="holds just"):
        api.fit("regress", HOUSES.assign(town="a"), target="price", columns="area", k=1).apply(HOUSES, show="town")
    with pytest.raises(api.UsageError, match="predicts nothing"):
        api.fit("neighbors", HOUSES, k=1).apply(HOUSES, show="area")


def test_explanations_cite_custom_index_labels():
    houses = HOUSES.drop(columns="id")
    for frame, expected_label in (
        (houses, "row 2"),
        (houses.set_axis(list("abcd")), "b"),
        (houses.set_axis([9, 7, 5, 3]), "7"),
    ):
        api.fit("regress", frame, target="price", k=1).save("m")
        assert (
            api.apply("m", set={"area": 60}, explain=True).explanation[0].startswith(f"nearest: {expected_label} (222")
        )


def test_update_keeps_index_labels():
    model = api.fit("regress", HOUSES.drop(columns="id"), target="price", k=1)
    model = model.update(pd.DataFrame({"area": [90], "price": [555]}, index=["new"]))
    explanations = model.apply(pd.DataFrame({"area": [91, 50]}), explain=True).explanation
    assert [explanation.partition(" (")[0] for explanation in explanations] == ["nearest: new", "nearest: row 1"]


def test_terminal_explains_only_selected_rows(terminal):
    stdout = mlkit("regress -t price -k 1 --explain --sort area:desc --head 1", stdin=HOUSES).out
    assert "row 3: 444" in stdout
    assert "row 1" not in stdout


def test_terminal_shows_query_row_once(terminal):
    stdout = mlkit("neighbors -c area -k 2 --scale none --show price --head 2", stdin=HOUSES).out
    assert [" ".join(line.split()) for line in stdout.splitlines()[2:]] == [
        "row 1 30 111",
        "near row 2 11 10 222",
        "near row 4 25 40 444",
    ]


def test_ids_resembling_row_numbers_log_hint():
    assert "to join on id, use neighbor_id" in mlkit("neighbors -k 1", stdin=HOUSES).err
    assert "to join" not in mlkit("neighbors -k 1", stdin=HOUSES.assign(id=[1, 2, 3, 4])).err
