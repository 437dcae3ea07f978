"""Writes the generated files that the recipes use. Nothing in them is real."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).parent


def customers(rng, rows=900):
    frame = pd.DataFrame(
        {
            "customer_id": [f"C{number}" for number in range(1001, 1001 + rows)],
            "renewal": pd.Timestamp("2025-01-06") + pd.to_timedelta(np.sort(rng.integers(0, 182, rows)), "D"),
            "plan": rng.choice(["monthly", "yearly"], rows, p=[0.6, 0.4]),
            "region": rng.choice(["north", "south", "east", "west"], rows),
            "months": rng.integers(1, 60, rows),
            "logins": rng.poisson(rng.gamma(3, 5, rows)),
            "complaints": rng.poisson(0.7, rows),
            "fee": rng.choice([9.9, 19.9, 49.0], rows),
        }
    )
    is_idle = (frame.logins < 8) & (frame.plan == "monthly")
    odds = np.exp(-3.2 + 4.5 * is_idle + 4 * (frame.complaints >= 3) - frame.months / 40)
    return frame.assign(churned=np.where(rng.random(rows) < odds / (1 + odds), "yes", "no"))


def houses(rng, rows=500):
    area, built = rng.lognormal(4.7, 0.35, rows).round(), rng.integers(1920, 2024, rows)
    district, garden = rng.choice(["centre", "harbour", "suburb"], rows), rng.choice(["yes", "no"], rows)
    per_metre = pd.Series(district).map({"centre": 4200, "harbour": 3300, "suburb": 2400})
    price = (
        area * per_metre * (1 + (built - 1970) / 500) * (1 + 0.08 * (garden == "yes")) * rng.lognormal(0, 0.09, rows)
    )
    columns = {"district": district, "area": [f"{one:.0f} m2" for one in area], "built": built, "garden": garden}
    return pd.DataFrame(columns).assign(price=[f"${one:,.0f}" for one in price.round(-3)])


def survey(rng, rows=200):
    height = rng.normal(171, 9, rows)
    frame = pd.DataFrame(
        {
            "respondent_id": range(1, rows + 1),
            "age": rng.integers(18, 80, rows),
            "height": height.round().astype(int),
            "weight": (height - 100 + rng.normal(0, 7, rows)).round(1),
            "status": rng.choice(["married", "single", "widowed"], rows, p=[0.5, 0.4, 0.1]),
            "sleep": rng.normal(7, 0.9, rows).round(1),
        }
    )
    frame.loc[[11, 58, 90, 143], "sleep"] = -999
    frame.loc[16, "weight"], frame.loc[71, "status"], frame.loc[120, "status"] = 8.2, "maried", "SINGLE"
    return frame


def deliveries(rng, rows=240):
    towns = [
        ("35233", "Birmingham", "AL"),
        ("73301", "Austin", "TX"),
        ("75201", "Dallas", "TX"),
        ("80202", "Denver", "CO"),
        ("48201", "Detroit", "MI"),
        ("97201", "Portland", "OR"),
        ("04101", "Portland", "ME"),
    ]
    frame = pd.DataFrame(rng.choice(towns, rows), columns=["zip", "city", "state"])
    size, minutes = rng.choice([12, 16, 24], rows), rng.integers(8 * 60, 20 * 60, rows)
    frame = frame.assign(
        day=(pd.Timestamp("2025-03-01") + pd.to_timedelta(np.sort(rng.integers(0, 90, rows)), "D")).strftime(
            "%Y-%m-%d"
        ),
        time=[f"{one // 60:02}:{one % 60:02}" for one in minutes],
        size=[f"{one} oz" for one in size],
        price=[f"{one:.2f}" for one in size * rng.uniform(0.9, 1.3, rows)],
        late=np.where(rng.random(rows) < 0.05 + 0.8 * (minutes > 17 * 60), "yes", "no"),
    )
    frame.loc[4, "size"], frame.loc[30, "size"] = "12 ounce", "16.0 OZ."
    frame.loc[9, "price"], frame.loc[51, "price"], frame.loc[77, "price"] = "2O.15", "$18.40", "unknown"
    frame.loc[140, "price"], frame.loc[20, "day"], frame.loc[66, "time"] = "1840.00", "9 Mar 2025", "7:10 PM"
    frame.loc[13, ["zip", "city", "state"]] = "35233", "Birmigham", "AL"
    frame.loc[42, ["zip", "city", "state"]] = "80202", "Denver CO", ""
    frame.loc[88, ["zip", "city", "state"]] = "48201", "Detroit", "TX"
    frame.loc[101, ["zip", "city", "state"]] = "04101", "Portland", ""
    return frame


def catalogue():
    words = product(["Oak", "Steel", "Walnut", "Bamboo"], ["folding", "corner", "garden"], ["chair", "table", "shelf"])
    return pd.DataFrame(
        [(f"P{number}", " ".join(parts)) for number, parts in enumerate(words, 101)], columns=["sku", "product"]
    )


if __name__ == "__main__":
    tables = {make.__name__: make(np.random.default_rng(0)) for make in (customers, houses, survey, deliveries)}
    for name, table in (tables | {"catalogue": catalogue()}).items():
        table.to_csv(HERE / f"{name}.csv", index=False)
