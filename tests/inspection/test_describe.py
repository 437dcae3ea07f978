"""The describe command: inferred feature types and unparsable columns."""

from harness import ORDERS, mlkit


def test_describe_reports_inferred_feature_types():
    columns = mlkit("describe -t returned --ordinal size=S,M,L --format json", ORDERS).json["columns"]
    assert [(column["kind"], column["missing"], column["reason"]) for column in columns] == [
        ("identifier", 0, "identifier"),
        ("date", 0, None),
        ("nominal", 0, None),
        ("nominal", 0, None),
        ("ordinal", 2, None),
        ("discrete", 0, None),
        ("continuous", 2, None),
        ("continuous", 1, None),
        ("nominal", 2, "target"),
    ]
    assert (columns[7]["max"], columns[4]["min"], sum(columns[6]["histogram"])) == (8450, "S", 58)


def test_describe_reports_parse_error_without_failing():
    [column] = mlkit("describe --format json", stdin="x / 1.5 / 2.5 / oops / 4.5 / 5.5").json["columns"]
    assert column["kind"] == "unreadable"
    assert "line 4" in column["reason"]
