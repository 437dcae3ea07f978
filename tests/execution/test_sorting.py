"""--sort orders cells by their parsed values."""

import numpy as np
import pandas as pd
import pytest
from harness import make_orders, mlkit


def sort_cells(cells, options):
    shuffled = np.random.default_rng(0).permutation(cells * 3)
    frame = pd.DataFrame({"key": shuffled, "x": np.arange(len(shuffled)) ** 2})
    return list(dict.fromkeys(mlkit(f"scale -c x {options}", stdin=frame)["key"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "expected",
    [
        ["500 g", "900 g", "1 kg", "2 kg"],
        ["8 oz", "1 lb", "2 lbs", "1 kg"],
        ["$50k", "$900k", "$1.2M", "$2M", "$1.1B"],
        ["950", "15k", "2m"],
        ["50 cm", "2 m", "1 km"],
        ["30s", "5m", "2h", "1d"],
        ["3 months", "6 months", "1 year", "2 years"],
        ["900 KB", "2 MB", "1 GB"],
        ["32 °F", "10 °C", "60 °F"],
        ["<0.5", "0.5", "0.7", "20", ">20"],
        ["<18", "18-24", "25-64", "65+"],
        ["< 1 year", "1 year", "2 years", "10+ years"],
        ["500 €", "900k €", "1.2M €", "2M €"],
        ["<$10k", "$10k-$20k", "$20k-$50k", "$100k+"],
        ["500K", "900M", "1.5G", "1T"],
        ["6 mo", "1 yr", "18 mo", "2 yrs"],
        ["1A", "1B", "2A", "2B", "10A"],
        ["1B", "1O", "2B", "3B", "4B", "5B"],
        ["4 or less hours", "5 hours", "6 hours", "7 hours", "10 hours"],
        ["3M", "12 Monkeys", "Alien", "Brazil", "Zulu"],
    ],
    ids=" ".join,
)
def test_quantities_sort_across_units(expected):
    assert sort_cells(expected, "--sort key") == expected
    assert sort_cells(expected, "--sort key:desc") == expected[::-1]


@pytest.mark.parametrize(
    "values", [["$80.50", "$950.00", "$1,200.00"], ["31/01/2024", "01/02/2024"], ["9:05", "10:15"], ["900 g", "2 kg"]]
)
def test_unparsable_cells_sort_last(values):
    assert sort_cells([*values, "tbd"], "--sort key") == [*values, "tbd"]
    assert sort_cells([*values, "tbd"], "--sort key:desc") == [*values[::-1], "tbd"]


def test_sort_is_stable_for_equal_quantities():
    assert mlkit("scale -c x --sort key", stdin="key,x / 1.1 kg,1 / 1100 g,2 / 1.1 kg,4")["key"][1] == "1100 g"


def test_ordinal_levels_sort_in_declared_order():
    assert sort_cells(["S", "M", "L", "XL", "other"], "--sort key:desc --ordinal key=S,M,L,XL") == [
        *["XL", "L", "M", "S"],
        "other",
    ]


def test_stored_ordinal_levels_order_predictions():
    frame = pd.DataFrame({"x": [1, 2, 11, 12, 21, 22], "size": ["S", "S", "M", "M", "L", "L"]})
    mlkit("pipeline", "classify -k 1", "-t", "size", "--ordinal", "size=S,M,L", "--save", "model", stdin=frame)
    assert mlkit("apply model --sort predicted", stdin="x / 20 / 3 / 10")["predicted"] == ["S", "M", "L"]


def test_chunks_in_different_units_are_not_compared(run_chunked):
    frame = make_orders(600, 1).assign(mass=["900 g"] * 300 + ["2 kg"] * 300)
    assert "--head" in run_chunked("scale -c x --sort mass:desc --head 1", stdin=frame, status=1).err
