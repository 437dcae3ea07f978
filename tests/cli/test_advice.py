"""Advice names only options that the command accepts, and filtering it never truncates user data."""

from harness import mlkit

BINARY_ROWS = "a,b,y / 0,1,p / 1,0,q / 1,1,p / 0,0,q"


def test_apply_omits_advice_for_unsupported_options(file):
    training, batch = file(BINARY_ROWS), file("a,b / 2,1")
    options = "-t y -k 1 --metric jaccard"
    mlkit(f"classify {options} --save model.mlkit", training)
    classify_stderr = mlkit(f"classify {options} --train", training, batch, status=1).err
    apply_stderr = mlkit("apply model.mlkit", batch, status=1).err
    assert classify_stderr.endswith("a is not one\n  leave it out with -C; declare a set with --tags or --bits\n")
    assert apply_stderr.endswith("a is not one\n")


def test_warning_keeps_summary_without_advice(file):
    training = file(BINARY_ROWS)
    classify_stderr = mlkit("classify -t y -k 1 --save model.mlkit --train", training, training).err
    assert "each row finds itself; drop --train for held-out scores\n" in classify_stderr
    assert "each row finds itself\n" in mlkit("apply model.mlkit", training).err


def test_pipeline_advice_includes_step_options():
    assert "use -k 3 or less" in mlkit("pipeline", "neighbors -k 9", stdin=BINARY_ROWS, status=2).err


def test_column_name_resembling_advice_is_preserved():
    rows = "n,a; --x,y" + "".join(f" / {row * row % 7},{row % 2},{'pq'[row % 2]}" for row in range(12))
    warning = "a; --x copies the target y, so scores will flatter; leave it out with -C\n"
    assert warning in mlkit("classify -t y -d ,", stdin=rows).err


def test_cell_resembling_advice_is_preserved(file):
    mlkit("classify -t y -k 1 --save model.mlkit", file(BINARY_ROWS))
    assert "r; --x is a new class; the model had p, q\n" in mlkit("update model.mlkit", stdin="a,b,y / 1,0,r; --x").err
