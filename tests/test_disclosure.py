"""Reports, models and messages disclose only necessary data, and cite the row numbers of the user's file."""

import datetime
import re
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from harness import PENGUINS, mlkit

import mlkit as api


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "describe {} -o page.html",
        "tune {} -t sex -C mass -k 3 --validation={} -o page.html",
        "drift {} --train {} -C mass --plot {directory}/plot.svg -o page.md",
        "clean {} --log page.html --save {directory}/model",
        "match {} --with {} --on island,sex --log page.html",
    ],
)
def test_report_omits_directory(arguments, tmp_path):
    directory = tmp_path / "confidential"
    directory.mkdir()
    frame = pd.read_csv(PENGUINS)[::4]
    frame.assign(mass=["heavy", *range(len(frame) - 1)]).to_csv(directory / "birds.csv", index=False)
    mlkit(
        "",
        *(
            argument.replace("{}", "{directory}/birds.csv").format(directory=directory)
            for argument in arguments.split()
        ),
    )
    [report] = [path.read_text() for path in Path().glob("page.*")]
    assert "birds.csv" in report
    assert "confidential" not in report


def test_python_report_omits_directory():
    report = api.describe(PENGUINS, na="n/a")._repr_html_()
    assert ("penguins.csv" in report, "n/a" in report, "sample_data" in report) == (True, True, False)


@pytest.mark.parametrize(
    "command, can_cite",
    [
        *((command, False) for command in ("scale", "impute", "outliers", "reduce", "cluster", "impute | scale")),
        *((command, True) for command in ("regress", "neighbors", "scale | regress")),
    ],
)
def test_model_stores_identifiers_only_for_citation(command, can_cite):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["x", "z", "y"])
    frame["patient_id"] = [f"patient{number}" for number in range(60)]
    api.fit(command, frame[:30], target="y").save("model")
    api.update("model", frame[30:])
    with zipfile.ZipFile("model") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert (b"patient17" in content, b"patient47" in content) == (can_cite, can_cite)
    with pytest.raises(api.DataError, match="before"):
        api.update("model", frame[:30])


def write_workbook(rows, epoch=None):
    workbook = openpyxl.Workbook()
    workbook.epoch = epoch or workbook.epoch
    for row in rows:
        workbook.active.append(row)
    workbook.save("in.xlsx")


@pytest.mark.parametrize("steps", ["regress -k 1", "impute | regress -k 1"])
def test_explanation_cites_spreadsheet_row(steps):
    write_workbook([["Sales"], [], ["id", "area", "price"], ["a", 50, 111], [], [None, 61, 222], ["c", 140, 333]])
    api.fit(steps, "in.xlsx", target="price").save("model")
    api.update("model", pd.DataFrame({"area": [300], "price": [444]}))
    explanations = api.apply("model", pd.DataFrame({"area": [60, 290]}), explain=True).explanation
    assert [text.partition(" (")[0] for text in explanations] == ["nearest: row 6", "nearest: row 8"]


def test_match_explanation_cites_spreadsheet_row():
    write_workbook([["title"], ["Oak folding chair"], ["Steel garden table"], ["Wool rug"]])
    direct_result = mlkit("match --with in.xlsx --explain --save model", stdin="title / Wool rug")
    for result in (direct_result, mlkit("apply model", stdin="title / Wool rug")):
        assert (result["match_row"], re.findall(r"row (\d+):", result["explanation"][0])) == (["3"], ["4"])


@pytest.mark.parametrize("epoch", [None, datetime.datetime(1904, 1, 1)])
def test_workbook_date_before_1900_is_read(epoch):
    dates = [datetime.datetime(1850, 6, 1), datetime.datetime(1899, 1, 2, 18, 30), datetime.datetime(1950, 6, 1)]
    write_workbook([["born", "opens"], *([date, datetime.time(9, 30)] for date in dates)], epoch)
    frame = api.scale("in.xlsx", columns="born")
    assert (list(frame.born), set(frame.opens)) == (dates, {datetime.time(9, 30)})


def test_logs_have_old_and_new_values():
    rows = "x,z / 1,10 / 2,NA / 3,30"
    for command in (["impute", "-k", "2"], ["pipeline", "clean | impute -k 2"]):
        mlkit("", *command, "--log", "log.csv", stdin=rows)
        log = pd.read_csv("log.csv", dtype=str, keep_default_na=False)
        assert log[["row", "column", "value", "new_value"]].to_numpy().tolist() == [["2", "z", "NA", "20"]]


def test_python_messages_keep_user_names():
    with pytest.raises(api.DataError, match=r"cannot read sales -t 2024\.csv"):
        api.classify("sales -t 2024.csv", target="y")
    with pytest.raises(api.DataError, match=r"cannot write old -c 1/a\.csv"):
        api.scale(PENGUINS, output="old -c 1/a.csv")
    frame = pd.DataFrame({"dose -k 5": [*map(str, range(20)), "trace"]})
    with pytest.raises(api.DataError, match=r"column dose -k 5: 'trace'.*na='trace'"):
        api.scale(frame)
