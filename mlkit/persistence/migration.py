"""Migration of models from earlier formats. Fitted state is kept unless its method has been replaced."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from mlkit.anomaly.cell_errors import fit_checks
from mlkit.anomaly.detector import Detector
from mlkit.anomaly.distance_based import KthNeighborDetector, LocalOutlierFactor, SmallClusterDetector
from mlkit.anomaly.model import DETECTORS, OutlierModel
from mlkit.anomaly.options import Outliers
from mlkit.anomaly.univariate import ColumnBounds, UnivariateDetector
from mlkit.clustering.model import ClusterModel, RadiusClustering
from mlkit.core.arrays import drop_nan
from mlkit.core.learn.one_hot import OneHotEncoder
from mlkit.core.learn.pca import Pca
from mlkit.core.learn.scaling import Scaling
from mlkit.data.dataset import Dataset
from mlkit.data.decoding import decode_dataset
from mlkit.data.features.base import Feature
from mlkit.data.features.categorical import CategoricalFeature, OrdinalFeature
from mlkit.data.features.date import DateFeature
from mlkit.data.features.numeric import NumericFeature
from mlkit.data.features.sets import BitsFeature, DenseTagsFeature
from mlkit.data.features.text import TextFeature
from mlkit.data.schema import Schema
from mlkit.data.table import Notation
from mlkit.data.text import deserialize_strings
from mlkit.errors import DataError, Message, UsageError
from mlkit.imputation.auto.filler import LearnedFiller
from mlkit.imputation.auto.numeric import NumericFillPlan
from mlkit.imputation.model import CentroidFiller, ImputerModel
from mlkit.imputation.options import Impute
from mlkit.io.archive import NamedArrays
from mlkit.log_messages import log_warning
from mlkit.modeling.base import AnyModel, get_model_class
from mlkit.modeling.centroids import Centroids
from mlkit.modeling.search import NeighborSearch
from mlkit.options.learning import ModelOptions, get_options_class
from mlkit.persistence.type_checks import check_field_types
from mlkit.preprocessing.autoencoder import Autoencoder
from mlkit.preprocessing.options import Reduce
from mlkit.preprocessing.reducer import ComponentProjection, Reducer
from mlkit.preprocessing.scaler import Scaler
from mlkit.preprocessing.selection import FeatureSelection
from mlkit.supervised.conformal import ConformalInterval
from mlkit.supervised.options import Regress
from mlkit.supervised.regressor import RegressorModel


def _load_feature(stored: dict[str, Any]) -> Feature:
    name = stored["name"]
    levels = tuple(stored["levels"])
    feature = {
        "numeric": NumericFeature(name, None if stored["drops_unit"] else ""),
        "date": DateFeature(name, stored["date_spelling"], stored["date_layout"] or "%Y-%m-%d"),
        "categorical": CategoricalFeature(name, levels, stored["keeps_na"]),
        "ordinal": OrdinalFeature(name, levels),
        "bits": BitsFeature(name, levels),
        "tags": DenseTagsFeature(name, levels),
    }[stored["kind"]]
    check_field_types(feature, "features")
    return feature


def _load_dataset(manifest: dict[str, Any], arrays: NamedArrays) -> Dataset:
    read_options = manifest["reading"]
    notation = Notation(
        None,
        tuple(read_options["na"] or ()),
        read_options["no_default_na"],
        read_options["date_format"],
        keep_case=True,
    )
    target, group = (manifest[role] and _load_feature(manifest[role]) for role in ("target", "group"))
    schema = Schema(
        tuple(map(_load_feature, manifest["features"])), notation, target, group, None, manifest["identifier"]
    )
    check_field_types(notation, "reading")
    check_field_types(schema, "the manifest")
    names = deserialize_strings(arrays["rows/name_ends"], arrays["rows/name_text"]) if schema.identifier else None
    row_numbers = arrays["rows/numbers"]
    labels = arrays.get("rows/labels")
    groups = arrays.get("rows/groups")
    return Dataset(schema, arrays["rows/points"], row_numbers, row_numbers[-1:], labels, names, groups)


def _load_params(manifest: dict[str, Any]) -> Any:
    options = dict(manifest["flags"])
    if options.get("weights") == "uniform":  # format 1 stored the default as if it were explicit
        del options["weights"]
    return get_options_class(manifest["command"])(**options)


class _FittedArrays:
    def __init__(self, arrays: NamedArrays, rows: Dataset) -> None:
        self._arrays = arrays
        self._rows = rows

    def __getitem__(self, name: str) -> Any:
        values = self._arrays[f"learned/{name}"]
        return values if values.ndim else values.item()

    def get_fields(self, name: str, keys: str) -> list[Any]:
        return [self[f"{name}.{key}"] for key in keys.split()]

    def load_centroids(self) -> Centroids:
        return Centroids(self._rows.schema, *self.get_fields("centroids", "points factors"))

    def load_one_hot(self) -> OneHotEncoder:
        column, level, centre, factor = self.get_fields("dense", "column level centre factor")
        opposite = np.full(len(column), np.nan)
        for index in np.flatnonzero(~np.isnan(level) & (np.bincount(column)[column] == 1)):
            other_levels = np.setdiff1d(drop_nan(self._rows.points[:, column[index]]), level[index])
            opposite[index] = other_levels[0] if len(other_levels) else level[index]
        return OneHotEncoder(column, level, opposite, centre, factor)


def _load_detector(rows: Dataset, params: Outliers, fitted: _FittedArrays) -> Detector:
    common_args = params, rows, fitted["scores"]
    if DETECTORS[params.method] is UnivariateDetector:
        return UnivariateDetector(*common_args, ColumnBounds(*fitted.get_fields("limits", "low high unit")))
    search = NeighborSearch.fit(rows, params)
    if params.method == "lof":
        return LocalOutlierFactor(*common_args, search, fitted["radii"], fitted["densities"])
    if params.method == "cluster":
        return SmallClusterDetector(*common_args, search, fitted.load_centroids(), fitted["sizes"], *fitted["extent"])
    return KthNeighborDetector(*common_args, search)


def _load_reduction(params: Reduce, fitted: _FittedArrays) -> ComponentProjection | FeatureSelection:
    if params.method == "select":
        return FeatureSelection(np.argsort(-fitted["importance"], kind="stable")[: params.keep])
    autoencoder = (
        Autoencoder(*fitted.get_fields("autoencoder", "encoder unit share")) if params.method != "pca" else None
    )
    return ComponentProjection(
        fitted.load_one_hot(), Pca(*fitted.get_fields("principal", "directions shares")), autoencoder
    )


def _refit_with_warning(rows: Dataset, params: ModelOptions, replaced_method: str) -> AnyModel:
    message = f"{replaced_method} has been replaced, so it was learned again from the stored rows"
    log_warning(Message(message, "store that with mlkit update MODEL --upgrade"))
    rows = replace(rows, ignores_duplicates=getattr(params, "no_group", False))
    return get_model_class(params).fit(rows, params)


def _build_interval(
    lower_factor: float, upper_factor: float, floor: float, lower_bound: float, upper_bound: float
) -> ConformalInterval:
    """Return an interval of format 1 or 2, which had one factor per side, as an interval with one prediction bin."""
    factors = np.array([[lower_factor], [upper_factor]], float)
    return ConformalInterval(factors[0], factors[1], floor, lower_bound, upper_bound, np.zeros(1))


def _refit_regressor(rows: Dataset, params: Regress, stored_interval: ConformalInterval, name: str) -> AnyModel:
    """Refit a model with --interval. If its rows do not suffice for the current calibration, keep `stored_interval`."""
    try:
        return _refit_with_warning(rows, params, f"the method of {name}")
    except (DataError, UsageError):
        model = RegressorModel.fit(rows, replace(params, interval=None))
        log_warning(f"{name} has too few held-out rows to recalibrate --interval, so its stored calibration is used")
        return replace(model, params=params, interval=stored_interval)


def migrate_predictor(stored: dict[str, Any], deserialize: Callable[[Any, str], Any], name: str) -> AnyModel:
    """Refit the `stored` model, for which `has_replaced_predictor` holds. `deserialize` takes a value and its path."""
    params, rows = (deserialize(stored[key], f"model/{key}") for key in ("params", "rows"))
    if interval := stored.get("interval"):
        keys = ("below", "above", "floor", "lowest", "highest")
        values = [deserialize(interval[key], f"model/interval/{key}") for key in keys]
        # `update` in release 0.3.0 recalibrated per prediction bin, even if it kept an earlier estimator.
        if isinstance(values[0], np.ndarray):
            return _refit_regressor(rows, params, deserialize(interval, "model/interval"), name)
        return _refit_regressor(rows, params, _build_interval(*values), name)
    return _refit_with_warning(rows, params, f"the method of {name}")


def migrate_imputer(model: AnyModel, name: str) -> AnyModel:
    """Refit `model` if it imputes a categorical column by the numeric method, as impute --auto did in format 2."""
    if isinstance(model, ImputerModel) and isinstance(filler := model.filler, LearnedFiller):
        numeric_columns = [plan.column for plan in filler.plans if isinstance(plan, NumericFillPlan)]
        if filler.cell_model.is_nominal[numeric_columns].any():
            return _refit_with_warning(model.rows, model.params, f"the method of {name}")
    return model


def _has_outdated_text_state(record: object) -> bool:
    """Return whether a format 2 `record` computes text distances."""
    if isinstance(record, RadiusClustering) or (isinstance(record, NeighborSearch) and not record.metric.is_matching):
        return any(feature.type_name == TextFeature.type_name for feature in record.rows.features)
    return False


def migrate_format_2(model: AnyModel, records: Iterable[object], name: str) -> AnyModel:
    """Upgrade a format 2 `model`, given all of its `records`. A model whose method has been replaced is refitted."""
    if any(map(_has_outdated_text_state, records)):
        return _refit_with_warning(model.rows, model.params, f"the way that {name} compares text")
    return migrate_imputer(model, name)


def migrate_format_1(manifest: dict[str, Any], arrays: NamedArrays, name: str) -> AnyModel:
    """Load the model of a format 1 file. A model whose method has been replaced is refitted."""
    command = manifest["command"]
    rows = _load_dataset(manifest, arrays)
    params = _load_params(manifest)
    fitted = _FittedArrays(arrays, rows)
    if command == "regress" and params.interval and (not params.auto or "learned/interval" in arrays):
        factor, floor = fitted["interval"]
        return _refit_regressor(rows, params, _build_interval(factor, factor, floor, -np.inf, np.inf), name)
    if getattr(params, "auto", False) or (command == "outliers" and params.method == "auto"):
        return _refit_with_warning(rows, params, f"the method of {name}")
    match command:
        case "scale":
            return Scaler(params, rows, Scaling(*fitted.get_fields("scaling", "shift spread")))
        case "cluster":
            return ClusterModel(params, rows, fitted.load_centroids())
        case "reduce":
            return Reducer(params, rows, _load_reduction(params, fitted))
        case "outliers":
            return OutlierModel(params, rows, _load_detector(rows, params, fitted))
        case "impute" if params.method == "cluster" and rows.features:
            means = ImputerModel.fit(rows, replace(Impute(method="mean"), donors=params.donors))
            return ImputerModel(
                params, rows, CentroidFiller(params, fitted.load_centroids()), means.fallback_values, ()
            )
        case "impute":
            return replace(ImputerModel.fit(rows, params), missingness_rules=())
    # The other commands stored only their rows, which determine the scaling and the means.
    return get_model_class(params).fit(rows, params)


def add_feature_checks(rows: Dataset, params: Outliers) -> Dataset:
    """Return `rows` with checks fitted on their features, which outlier models of formats 1 and 2 did not store."""
    table = decode_dataset(rows, rows.schema.lookup.names, as_text=True)
    features = replace(table, columns={name: table.columns[name] for name in rows.schema.lookup.names})
    default_params = Outliers(method="auto" if params.method == "auto" else "knn")
    checks, _ = fit_checks(
        replace(features, fixed_features={feature.name: feature for feature in rows.features}), default_params
    )
    return replace(rows, schema=replace(rows.schema, checks=checks))
