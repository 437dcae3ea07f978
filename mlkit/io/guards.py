"""Up-front checks that reject output paths that are unwritable or would destroy data."""

import os
from collections.abc import Mapping
from pathlib import Path

from mlkit.errors import UsageError
from mlkit.io.archive import is_model_file
from mlkit.io.destination import check_writable, is_regular_destination
from mlkit.log_messages import protect_strings
from mlkit.streams import STDIN, STDOUT, get_file_identity


def check_outside_input_directories(option: str, path: Path, inputs: Mapping[str, Path | None]) -> None:
    """Reject a `path` inside an input Parquet directory, where it would replace a part file or be read as one."""
    # The path may be a symlink into the directory, or a part file that is a symlink out of it.
    parents = {*Path(os.path.realpath(path)).parents, *Path(os.path.realpath(path.parent), path.name).parents}
    for role, directory in inputs.items():
        if directory and os.path.isdir(directory) and Path(os.path.realpath(directory)) in parents:
            raise UsageError(f"{option} {path} is inside {role}, {directory}", "write to another directory")


def check_destinations(
    outputs: Mapping[str, Path | None], inputs: Mapping[str, Path | None], in_place_option: str = ""
) -> None:
    """Raise an error if an output cannot be written, or would overwrite an input, another output or a model.

    `outputs` and `inputs` map an option or a role to its path. Only `in_place_option` may overwrite the input.
    """
    protect_strings(map(str, [*outputs.values(), *inputs.values()]))
    in_use = [(get_file_identity(path, STDIN), role) for role, path in inputs.items() if path or role == "the input"]
    streams = {
        option: path
        for option, path in outputs.items()
        if (path or option == "-o") and not is_regular_destination(path)
    }
    for option, path in streams.items():
        if path:
            check_writable(path)
        in_use.append((get_file_identity(path, STDOUT), f"the file that {option if path else 'stdout'} is writing to"))
    for option, path in outputs.items():
        if path is None or option in streams:
            continue
        check_outside_input_directories(option, path, inputs)
        for identity, role in in_use:
            if identity == get_file_identity(path, STDOUT) and (option, role) != (in_place_option, "the input"):
                raise UsageError(f"{option} {path} would overwrite {role}", "write to another file")
        in_use.append((get_file_identity(path, STDOUT), f"the {option} file"))
        check_writable(path)
        if option != "--save" and is_model_file(path):
            raise UsageError(f"{option} {path} would overwrite a stored model", "write to another file")
        if option == "--save" and os.path.isfile(path) and os.path.getsize(path) and not is_model_file(path):
            raise UsageError(f"--save {path} would overwrite a file that is no model", "remove it, or use another name")
