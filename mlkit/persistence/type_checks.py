"""Validation of loaded records against their annotations, so that a corrupt manifest is rejected on load."""

from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

_SCALAR_TYPES: dict[Any, tuple[type, ...]] = {
    NoneType: (NoneType,),
    str: (str,),
    bool: (bool,),
    int: (int,),
    float: (int, float),
}
_JSON_TYPES = (*_SCALAR_TYPES, tuple)


def _has_type(value: object, annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return any(_has_type(value, member) for member in arguments)
    if origin is Literal:
        return value in arguments
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        if arguments == (str, ...):  # a column may have a million levels
            return set(map(type, value)) <= {str}
        arguments = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        return len(value) == len(arguments) and all(map(_has_type, value, arguments))
    if annotation in _SCALAR_TYPES:
        return isinstance(value, _SCALAR_TYPES[annotation])
    # Any other annotation denotes a record or an array. Its class is not checked, since some annotations are inexact.
    return type(value) not in _JSON_TYPES or (value is None and str(annotation).endswith("| None"))


def check_field_types(record: Any, path: str) -> None:
    """Raise a TypeError if a field of a dataclass or named tuple does not have its annotated type."""
    if is_dataclass(record):
        annotations = {field.name: field.type for field in fields(record) if field.compare}
    else:
        annotations = type(record).__annotations__
    for name, annotation in annotations.items():
        if not _has_type(getattr(record, name), annotation):
            raise TypeError(f"{name} in {path} has the wrong type")
