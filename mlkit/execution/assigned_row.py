"""Construction of a query row from --set assignments."""

from mlkit.data.select import NameResolver
from mlkit.data.table import Table, build_inline_table
from mlkit.errors import UsageError
from mlkit.log_messages import format_list, log_info
from mlkit.modeling.base import AnyModel
from mlkit.options.base import StringList, parse_assignment
from mlkit.options.shared import ReadOptions


def build_assigned_row(assignments: StringList, model: AnyModel, read_options: ReadOptions, source: str) -> Table:
    """Return a one-row table with a cell for every feature. Features absent from `assignments` are missing."""
    schema = model.rows.schema
    cells = dict.fromkeys(model.input_names, "")
    non_features = filter(None, (schema.identifier, schema.target.name if schema.target else None))
    names = NameResolver([*cells, *non_features], "the model")
    assigned = {}
    for text in assignments or ():
        raw_name, value = parse_assignment(text, "set", "height=5.2")
        if (name := names.require(raw_name, "set")) in assigned:
            raise UsageError(f"--set names {name} twice")
        assigned[name] = value
    if unset_names := [name for name in cells if name not in assigned]:
        log_info(f"not set, so read as missing: {format_list(unset_names)}")
    return build_inline_table([cells | assigned], source, read_options, schema.notation)
