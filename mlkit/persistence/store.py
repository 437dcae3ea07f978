"""Serialisation of a model to and from a manifest and arrays, as specified in format.py."""

import base64
import hashlib
import math
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from mlkit import __version__
from mlkit.anomaly.options import Outliers
from mlkit.data.dataset import Dataset
from mlkit.data.text import deserialize_strings, serialize_strings
from mlkit.errors import DataError
from mlkit.imputation.options import Impute
from mlkit.io.archive import NamedArrays, read_archive, translate_corruption_errors, write_archive
from mlkit.log_messages import protect_strings
from mlkit.modeling.base import AnyModel
from mlkit.options.base import Params, get_option_spec
from mlkit.options.learning import ModelOptions, get_options_class
from mlkit.persistence.format import FORMAT, RECORDS, has_replaced_predictor, migrate_keys, migrate_time_column
from mlkit.persistence.type_checks import check_field_types

_TAGS = {record.location: tag for tag, record in RECORDS.items()}


class _Serializer:
    """A serialiser that stores a value shared by several records once, under the path of its first occurrence."""

    def __init__(self, model: AnyModel) -> None:
        self._model = model
        self.arrays: NamedArrays = {}
        self._serialized: dict[int, tuple[str, object]] = {}
        """The path of each value, by id. Holding the value prevents the reuse of its id."""
        self._paths_by_digest: dict[tuple[str, ...], str] = {}
        self._datasets: list[Dataset] = []

    def _store_arrays(self, path: str, arrays: NamedArrays) -> str:
        """Store `arrays` and return their path. Equal 1-D arrays, such as the labels of pipeline steps, share one."""
        if all(array.ndim == 1 for array in arrays.values()):
            digests = (array.dtype.str + hashlib.sha256(array.tobytes()).hexdigest() for array in arrays.values())
            if (existing_path := self._paths_by_digest.setdefault(tuple(digests), path)) != path:
                return existing_path
        self.arrays |= arrays
        return path

    def serialize(self, value: Any, path: str) -> Any:
        tag = _TAGS.get(f"{type(value).__module__}:{type(value).__name__}")
        if isinstance(value, np.generic):
            return self.serialize(value.item(), path)
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, pa.DataType):
            return {"type": base64.b64encode(pa.schema([("", value)]).serialize()).decode()}
        if isinstance(value, ModelOptions):
            if type(value) is type(self._model.params):
                return {"flags": True}
            return {"command": value.command, "flags": get_stored_options(value)}
        if isinstance(value, tuple) and not tag:
            return [self.serialize(item, f"{path}/{index}") for index, item in enumerate(value)]
        if id(value) in self._serialized:
            return {"same_as": self._serialized[id(value)][0]}
        self._serialized[id(value)] = path, value
        if isinstance(value, np.ndarray):
            return {"array": self._store_arrays(path, {path: value})}
        if isinstance(value, pa.Array | pa.ChunkedArray):
            ends, text = serialize_strings(value)
            return {"texts": self._store_arrays(path, {f"{path}/ends": ends, f"{path}/text": text})}
        assert tag, f"{type(value)} is not in the model format"
        values = {key: getattr(value, name) for key, name in RECORDS[tag].attributes.items()}
        if isinstance(value, Dataset):
            values["points"] = self._model.serialize_points(value, self._datasets)
            if not self._model.needs_row_names:
                values["names"] = None
            self._datasets.append(value)
        return {"record": tag} | {key: self.serialize(item, f"{path}/{key}") for key, item in values.items()}


class _Deserializer:
    def __init__(self, arrays: NamedArrays, params: Params, file_format: int) -> None:
        self._arrays = arrays
        self._params = params
        self._format = file_format
        self.values_by_path: dict[str, Any] = {}

    def deserialize(self, stored: Any, path: str) -> Any:
        if isinstance(stored, list):
            return tuple(self.deserialize(item, f"{path}/{index}") for index, item in enumerate(stored))
        if isinstance(stored, dict):
            self.values_by_path[path] = self._build_value(stored, path)
            return self.values_by_path[path]
        return stored

    def _build_value(self, stored: dict[str, Any], path: str) -> Any:
        match stored:
            case {"record": tag}:
                keys = RECORDS[tag].attributes
                stored = migrate_keys(stored, self._format)
                if stored.keys() != {"record", *keys}:
                    raise ValueError(f"{path} does not have the keys of a {tag} record")
                values = {key: self.deserialize(stored[key], f"{path}/{key}") for key in keys}
                record = RECORDS[tag].instantiate(values)
                check_field_types(record, path)
                if tag == "difference":
                    return record.to_matrix()
                return migrate_time_column(record) if tag == "dataset" and self._format == 2 else record
            case {"array": name}:
                return self._arrays[name]
            case {"texts": name}:
                return deserialize_strings(self._arrays[f"{name}/ends"], self._arrays[f"{name}/text"])
            case {"same_as": name}:
                return self.values_by_path[name]
            case {"type": text}:
                return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text))).field(0).type
            case {"float": text}:
                return float(text)
            case {"command": command, "flags": options}:
                return get_options_class(command)(**options)
            case {"flags": True}:
                return self._params
        raise ValueError(f"{path} has an unknown value type")


def get_stored_options(params: Params) -> dict[str, Any]:
    """Return the options of `params` that a model file stores, by name."""
    return {option.name: getattr(params, option.name) for option in fields(params) if get_option_spec(option).stored}


def save_model(model: AnyModel, file: BinaryIO) -> None:
    """Write `model` to the open `file` in the current format."""
    serializer = _Serializer(model)
    manifest = {"format": FORMAT, "written_by": __version__, "command": model.params.command}
    write_archive(
        file,
        manifest | {"flags": get_stored_options(model.params), "model": serializer.serialize(model, "model")},
        serializer.arrays,
    )


class LoadedModel(NamedTuple):
    """A model that has been read from a file."""

    model: AnyModel
    format_version: int
    """The format version of the file."""


def load_model(path: Path) -> LoadedModel:
    """Load the model at `path`, in any supported format version."""
    protect_strings([str(path)])
    try:
        data = path.read_bytes()
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from error
    return deserialize_model(data, str(path))


def _deserialize_records(manifest: dict[str, Any], arrays: NamedArrays, name: str) -> AnyModel:
    """Load a model of format 2 or later. The migrations are imported only if the model may need one."""
    file_format = manifest["format"]
    params = get_options_class(manifest["command"])(**manifest["flags"])
    deserializer = _Deserializer(arrays, params, file_format)
    if has_replaced_predictor(manifest["model"], file_format):
        from mlkit.persistence.migration import migrate_predictor

        return migrate_predictor(manifest["model"], deserializer.deserialize, name)
    model: AnyModel = deserializer.deserialize(manifest["model"], "model")
    if file_format == 2:
        from mlkit.persistence.migration import migrate_format_2

        return migrate_format_2(model, deserializer.values_by_path.values(), name)
    if file_format == 3 and isinstance(params, Impute) and params.auto:
        from mlkit.persistence.migration import migrate_imputer

        return migrate_imputer(model, name)
    return model


def deserialize_model(data: bytes, name: str) -> LoadedModel:
    """Load a model from the file contents `data`. Error messages refer to the file as `name`."""
    manifest, arrays = read_archive(data, name, FORMAT)
    with translate_corruption_errors(name):
        if manifest["format"] == 1:
            from mlkit.persistence.migration import migrate_format_1

            model = migrate_format_1(manifest, arrays, name)
        else:
            model = _deserialize_records(manifest, arrays, name)
        if model.params.predictor and model.rows.labels is None:
            raise ValueError("it has no labels")
        if isinstance(model.params, Outliers) and manifest["format"] < 3:
            from mlkit.persistence.migration import add_feature_checks

            model = replace(model, rows=add_feature_checks(model.rows, model.params))
        return LoadedModel(model, manifest["format"])
