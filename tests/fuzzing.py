"""Seeded generators of edge-case files and command lines."""

import csv
import io

VALUES_BY_TYPE = {
    "number": ["0", "1", "2", "-3.5", "1e3", "7.25", "100", "0.001", "1e99", "1e-300", "4"],
    "bit": ["0", "1"],
    "constant": ["5"],
    "word": ["a", "b", "c", "yes", "no", " a", "é", "=1+1", "x,y", 'q"r', "[b]", "two\nlines", "\x1b[31m"],
    "answer": ["yes", "no"],
    "date": ["2024-01-05", "2023-12-31", "2024-06-01T10:30:00Z", "2020-02-29"],
    "local date": ["03/04/2022", "25/12/2021", "01/01/2020"],
    "set": ["a|b", "b", "c|a|d", "|", "e"],
    "bits": ["0101", "1100", "0000"],
    "empty": [""],
    "odd": [
        "inf",
        "1,5",
        "1.234",
        "007",
        "NA",
        "-",
        "(3)",
        "5 kg",
        "$4",
        "1_0",
        "0x1F",
        "+.5",
        "1e",
        "9999-99-99",
        "Total",
    ],
}
SEARCH_OPTIONS = [
    "-k 1",
    "-k 3",
    "--radius 1",
    "--radius 0",
    "--ties first",
    "--scale robust",
    "--scale none",
    "--scale minmax",
    "--metric minkowski -p 3",
    "--metric minkowski -p 0.5",
    "--feature-weights c1=2",
    "--feature-weights c2=0",
    *(
        f"--metric {name}"
        for name in ["manhattan", "chebyshev", "kmedian", "gower", "cosine", "hamming", "smc", "jaccard"]
    ),
]
COLUMN_OPTIONS = [
    "-c c1",
    "-C c2",
    "--categorical c1",
    "--numeric c2",
    "--tags c1",
    "--text c1",
    "--text c2",
    "--geo c1,c2",
    "--keep-case",
    "--na c1=1",
    "--tags c2",
    "--bits c1",
    "--ordinal c1=a,b,c",
]
PREDICTION_OPTIONS = [
    *SEARCH_OPTIONS,
    "--weights distance",
    "--auto",
    "--explain",
    "--explain",
    "--folds 2",
    "--group c2",
]
PREDICTION_OPTIONS += ["--time c1", "--time c2", "--recall 0.9"]
OPTIONS_BY_COMMAND = {
    "classify": [*PREDICTION_OPTIONS, "--balance", "--positive a --threshold 0.3", "--min-confidence 0.7"],
    "regress": [*PREDICTION_OPTIONS, "--aggregate median", "--interval 0.6"],
    "neighbors": [*SEARCH_OPTIONS, "--explain", "--auto", "--show c1"],
    "impute": [
        *SEARCH_OPTIONS,
        "--auto",
        "--auto",
        "--round",
        "--indicator",
        "--check",
        "--donors complete",
        "--weights distance",
        *(f"--method {name}" for name in ("mean", "median", "mode", "cluster", "constant --value 1")),
    ],
    "scale": ["--method robust", "--method maxabs", "--inverse"],
    "outliers": [
        *SEARCH_OPTIONS,
        "--top 2",
        "--top 50%",
        "--threshold 0",
        "--drop",
        "--only",
        "--max outliers=1",
        "--blank",
        "--method labels",
        *(
            f"--method {name}"
            for name in ("knn", "lof", "cluster", "zscore", "iqr", "radius --radius 1", "range --bounds c1=0:1") * 2
        ),
    ],
    "cluster": ["--clusters 2", "--radius 1", "--clusters 1", "--scale none", "--clusters 2:4", "--report", "--report"],
    "reduce": ["--components 1", "--method select --keep 1"],
    "tune": [
        "-k 1:2",
        "--radius 0,1",
        "--metric gower,cosine",
        "--folds 2",
        "--ties first",
        "--task regression",
        "--time c1",
        *(f"--score {name}" for name in ("auc", "mae", "f1:a", "mcc", "r2")),
    ],
    "importance": ["--time c1", "--folds 2", "--task regression"],
    "describe": ["--decimals 1"],
    "evaluate": [
        "--predicted c1",
        "--predicted c1",
        "--predicted c2 --min accuracy=0.5",
        "--predicted c1 --task regression",
    ],
    "roc": [
        "--score c1",
        "--score c1 --positive a",
        "--score c2 --thresholds 1",
        "--score c1 --positive 1",
        *(f"--score c1 --positive a {option}" for option in ("--cost fn=3", "--at precision=0.6", "--at recall=1")),
        *(f"--score c1 --positive a --curve {name}" for name in ("pr", "lift", "calibration")),
    ],
}
INSERTED_BYTES = [
    b'"',
    b",",
    b";",
    b"\n",
    b"\r",
    b"\t",
    b"\0",
    b"\xff",
    b" ",
    b'""',
    b"\xef\xbb\xbf",
    b"sep=",
    b"|",
    b"\x1a",
    b"\n\n",
]


def format_csv(rows, delimiter=",", **options):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, **options).writerows(rows)
    return buffer.getvalue()


def generate_tables(rng, table_count):
    """Return `table_count` CSV texts with the same columns: y, c1, c2, ..."""
    feature_types = rng.choices(list(VALUES_BY_TYPE), [9, 4, 1, 3, 2, 1, 1, 1, 1, 1, 0.5], k=rng.randint(1, 4))
    column_types = [rng.choice(["number", "bit", "word"]), *feature_types]
    header, missing_rate = ["y", *(f"c{number}" for number in range(1, len(column_types)))], rng.choice([0, 0.1, 0.5])
    return [
        format_csv(
            [
                header,
                *(
                    [
                        "" if rng.random() < missing_rate else rng.choice(VALUES_BY_TYPE[column_type])
                        for column_type in column_types
                    ]
                    for _ in range(row_count)
                ),
            ],
            delimiter,
        )
        for row_count, delimiter in zip(
            rng.choices([1, 2, 3, 6, 12, 40], k=table_count), rng.choices(",,,;\t", k=table_count), strict=True
        )
    ]


def generate_command_line(rng):
    command = rng.choice(list(OPTIONS_BY_COMMAND))
    options = rng.sample(
        OPTIONS_BY_COMMAND[command],
        min(rng.randint(command in ("evaluate", "roc"), 2), len(OPTIONS_BY_COMMAND[command])),
    )
    if command not in ("evaluate", "roc") and rng.random() < 0.3:
        options.append(rng.choice(COLUMN_OPTIONS))
    return command, " ".join(["-t y", *options]), rng.choice(["--format csv", "--format json", "--format table"])


def corrupt_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        offset = rng.randrange(len(data) + 1)
        data[offset : offset + rng.choice([0, 0, 1, 5, 500])] = rng.choice([*INSERTED_BYTES, rng.randbytes(2), b""])
    return bytes(data)
