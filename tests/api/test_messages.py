"""In the Python API, errors, log messages and docstrings name keywords instead of options."""

import inspect
import pickle
import re

import pandas as pd
import pytest
from harness import mlkit

import mlkit as api
from mlkit.api.message_rewriting import rewrite_options
from mlkit.sklearn import Classifier, Imputer, Regressor

FRAME = pd.DataFrame({"a": [1.5, 2, 3, 4, 5, 6], "y": list("pqpqpq")})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("leave it out with -C", "leave it out with exclude="),
        ("--drop does not apply with --with", "drop=True does not apply with with_="),
        ("-k 9 is more", "k=9 is more"),
        ("lower -k or --radius", "lower k= or radius="),
        ("without --positive CLASS", "without positive="),
        ("--method range needs bounds", "method='range' needs bounds"),
        ("like --bounds age=0:120", "like bounds='age=0:120'"),
        ("--decimal . or --decimal ,", "decimal='.' or decimal=','"),
        ("add --na 'it's -C or --auto'", "add na='it's -C or --auto'"),
        ("add --na=--auto", "add na='--auto'"),
        ("a-k has -999, x--auto and --unknown", "a-k has -999, x--auto and --unknown"),
    ],
)
def test_options_are_rewritten_as_keywords(text, expected):
    assert rewrite_options(text) == expected
    assert rewrite_options(expected) == expected


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: api.classify(FRAME), "no target column is named; name it with target="),
        (lambda: api.classify(FRAME, target="y", min_confidence=2), "min_confidence= must be from 0 to 1, not 2"),
        (lambda: api.scale(FRAME, exclude="-C --auto"), "exclude=: .* has no column '-C --auto'; there are: a, y"),
        (lambda: api.fit("scale", FRAME, save="m"), "save= does not apply to fit.*"),
        (lambda: api.fit("scale", FRAME).apply(FRAME[["y"]].set_axis(["z"], axis=1)), ".* lacks a, .*; add it"),
        (lambda: api.pipeline("scale --auto", FRAME), "in the step scale, there is no option --auto; .*"),
        (lambda: Classifier(k=9).fit(FRAME[["a"]], FRAME.y).predict(FRAME[["a"]]), "k=9 is more .*; use k=6 or less"),
    ],
)
def test_error_messages_use_keywords(call, expected):
    with pytest.raises(api.MlkitError) as exc_info:
        call()
    assert re.fullmatch(expected, str(exc_info.value))
    assert str(pickle.loads(pickle.dumps(exc_info.value))) == str(exc_info.value)


def test_log_messages_use_interface_syntax(caplog):
    """Python gets keywords, and the command line gets options."""
    with caplog.at_level("INFO", "mlkit"):
        api.classify(FRAME, target="y", min_confidence=0.99)
    assert "left 6 rows unpredicted, below min_confidence=" in caplog.messages
    assert "below --min-confidence" in mlkit("classify -t y --min-confidence 0.99", stdin=FRAME.to_csv(index=False)).err


def test_docstrings_document_every_keyword():
    functions = [getattr(api, name) for name in api.__all__ if name.islower() and name != "load"]
    for function in (*functions, api.Model.apply, api.Model.update, Classifier, Regressor, Imputer):
        parameter_docs = function.__doc__.partition("Parameters\n")[2]
        keywords = {
            parameter.name
            for parameter in inspect.signature(function).parameters.values()
            if parameter.kind == parameter.KEYWORD_ONLY
        }
        assert keywords - {"set"} <= set(re.findall(r"^(\w+) : ", parameter_docs, re.M))
        assert "threads : int, optional\n    Most threads" in parameter_docs
        assert not re.search(r"\s--?[a-zA-Z]|MLKIT_", parameter_docs)
