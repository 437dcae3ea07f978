"""The manual's examples run and print the documented output.

`sh` blocks are run in order, page by page. `console` blocks are run and compared. `shell` blocks are not run.
"""

import os
import re
import runpy
import shlex
import shutil
import subprocess
from collections import Counter

import pytest
from harness import COMMAND, ROOT, SAMPLES, needs_bash

from mlkit import limits
from mlkit.cli.parameters import list_options
from mlkit.commands import COMMANDS, load_command
from mlkit.options.base import get_option_names

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = runpy.run_path(ROOT / "docs" / "make_reference.py")
CODE_BLOCK = re.compile(r"^```(sh|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def assert_output_close(expected, actual):
    """Compare numbers with a tolerance, because --auto results differ between processors in the last digits."""
    expected, actual = (re.split(r"(\d+\.\d+|\d{4,})", text) for text in (expected, actual))
    assert actual[::2] == expected[::2]
    for actual_number, expected_number in zip(actual[1::2], expected[1::2], strict=True):
        last_digit_unit = 10.0 ** -len(expected_number.partition(".")[2]) if "." in expected_number else 0
        assert float(actual_number) == pytest.approx(float(expected_number), rel=1e-4, abs=1.01 * last_digit_unit)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE_BLOCK.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
@needs_bash
def test_shell_examples_print_documented_output(tmp_path, page):
    (tmp_path / "sample_data").symlink_to(SAMPLES)
    function_definition = f'mlkit() {{ {shlex.join(COMMAND)} "$@"; }}\n'
    for language, block in CODE_BLOCK.findall(page.read_text("utf-8")):
        script, expected = (
            ("set -eo pipefail\n" + block, None) if language == "sh" else block.removeprefix("$ ").split("\n", 1)
        )
        process = subprocess.run(
            ["bash", "-c", function_definition + script],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ,
        )
        assert process.returncode == 0, process.stdout
        if expected is not None:
            assert_output_close(expected, process.stdout)


def test_command_reference_is_current():
    assert (ROOT / "docs" / "commands.md").read_text("utf-8") == REFERENCE["build_reference"](), (
        "see the page's first lines"
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_every_limit_is_documented():
    page = (ROOT / "docs" / "files.md").read_text("utf-8")
    for name, value in ((name, value) for name, value in vars(limits).items() if name.isupper()):
        assert (f"{value >> 20} MiB" if "BYTES" in name else f"{value:,}".replace("e+", "e")) in page, name


def test_commands_have_examples_and_unambiguous_options():
    """Each option name maps to the same field in every command."""
    all_option_fields = set()
    for name in COMMANDS:
        assert any(f"mlkit {name} " in example for example in REFERENCE["get_examples"](name))
        option_fields = [
            (option_name, field.name)
            for _, field in list_options(load_command(name))
            for option_name in get_option_names(field)
        ]
        assert len(option_fields) == len(dict(option_fields))
        all_option_fields.update(option_fields)
    assert Counter(option_name for option_name, _ in all_option_fields).most_common(1)[0][1] == 1


@pytest.mark.slow
def test_python_examples_run(tmp_path):
    shutil.copytree(SAMPLES, tmp_path / "sample_data", copy_function=shutil.copyfile)
    first_example, *other_examples = re.findall(
        r"^```python\n(.*?)^```", (ROOT / "docs" / "python.md").read_text("utf-8"), re.MULTILINE | re.DOTALL
    )
    for example in (first_example, *other_examples):
        exec(example, {})
