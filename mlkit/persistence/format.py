"""The model file format: every record type that a file can hold, and its keys.

The tags and keys define the format: after a release, changing one requires a new `FORMAT` and a migration. Classes and
their attributes may be renamed freely. A key is written `key=attribute` where the two differ.
"""

from dataclasses import replace
from pkgutil import resolve_name
from typing import Any, NamedTuple

from mlkit.data.dataset import Dataset

FORMAT = 4
"""The format version in which new model files are written."""

_MODEL = "params rows"
_NUMERIC = "name unit affixes stand_in=sentinel"
_DETECTOR = "params rows scores"

_RECORDS = {
    # tag: (class within mlkit, keys)
    "dataset": (
        "data.dataset:Dataset",
        "schema points numbers=row_numbers batch_ends labels names=row_names groups times shown=display_columns "
        "sheet_rows",
    ),
    "schema": ("data.schema:Schema", "features notation target group time identifier label_type checks"),
    "notation": ("data.table:Notation", "decimal na no_default_na date_format keep_case column_decimals"),
    "numeric": ("data.features.numeric:NumericFeature", "name unit affixes stand_in=sentinel"),
    "time": ("data.features.duration:DurationFeature", "name unit affixes stand_in=sentinel pair_seconds example"),
    "clock-time": (
        "data.features.duration:TimeOfDayFeature",
        "name unit affixes stand_in=sentinel pair_seconds example day_start",
    ),
    "vector": ("data.features.vector:VectorFeature", "name length"),
    "latitude": ("data.features.numeric:LatitudeFeature", "name unit affixes stand_in=sentinel"),
    "longitude": ("data.features.numeric:LongitudeFeature", "name unit affixes stand_in=sentinel"),
    "text": ("data.features.text:TextFeature", "name levels keeps_na"),
    "date": ("data.features.date:DateFeature", "name spelling=date_format layout=output_format middle_year=pivot_year"),
    "categorical": ("data.features.categorical:CategoricalFeature", "name levels keeps_na"),
    "ordinal": ("data.features.categorical:OrdinalFeature", "name levels"),
    "bits": ("data.features.sets:BitsFeature", "name members"),
    "tags": ("data.features.sets:DenseTagsFeature", "name members is_json"),
    "tag-sets": ("data.features.sets:SparseTagsFeature", "name levels keeps_na members is_json"),
    "scaling": ("core.learn.scaling:Scaling", "shift spread"),
    "search": ("modeling.search:NeighborSearch", "rows params weights scaling"),
    "one-hot": ("core.learn.one_hot:OneHotEncoder", "column level opposite=other_level centre=center factor"),
    "centroids": ("modeling.centroids:Centroids", "schema points factors"),
    "classifier": ("supervised.predictor:ClassifierModel", "params rows estimator"),
    "regressor": ("supervised.regressor:RegressorModel", "params rows estimator interval trend"),
    "k-neighbors": ("supervised.estimator:KNeighborsEstimator", "params search"),
    "learned-neighbors": (
        "supervised.auto.estimator:LearnedMetricEstimator",
        "params rows space kernel held_out corrections",
    ),
    "learned-space": ("supervised.auto.learned_space:LearnedSpace", "encoder network mapped=embedding relevance"),
    "encoder": ("supervised.auto.learned_space:InputEncoder", "features encodings word_models inputs"),
    "word-model": ("supervised.auto.word_model:WordModel", "place=feature_index vocabulary rarity=idf weights"),
    "target-encoding": ("core.learn.target_encoding:TargetEncoding", "column table"),
    "inputs": ("core.learn.inputs:NetworkInputs", "column form=basis a b factor mean gate=scale_index"),
    "network": ("core.learn.network:Network", "first=input_weights bias second=output_weights"),
    "kernel": (
        "supervised.auto.kernel_smoother:Kernel",
        "k sharpness by_distance has_far_rows prior_share=prior_weight",
    ),
    "held-out": ("supervised.auto.calibration:HeldOutResiduals", "errors spreads values"),
    "corrections": (
        "supervised.auto.calibration:VoteCorrections",
        "twin_prior_rows=match_pseudo_count trend trend_share=trend_weight bias",
    ),
    "additive-model": (
        "supervised.additive:AdditiveModel",
        "terms intercept is_multiplicative deviation=loo_rmse label_range",
    ),
    "term": (
        "supervised.additive:AdditiveTerm",
        "column shape=term_type knots effects low_slope high_slope partner=collinear",
    ),
    "partner": ("supervised.additive:CollinearColumn", "column intercept slope reach=tolerance"),
    "conformal": (
        "supervised.conformal:ConformalInterval",
        "below=lower_factors above=upper_factors floor lowest=lower_bound highest=upper_bound centres",
    ),
    "neighbor-lister": ("supervised.neighbors:NeighborsModel", "params rows search"),
    "scaler": ("preprocessing.scaler:Scaler", "params rows scaling"),
    "clusterer": ("clustering.model:ClusterModel", "params rows grouping=clustering"),
    "links": ("clustering.model:RadiusClustering", "params rows cluster=labels"),
    "reducer": ("preprocessing.reducer:Reducer", "params rows reduction"),
    "components": ("preprocessing.reducer:ComponentProjection", "one_hot pca autoencoder"),
    "selection": ("preprocessing.selection:FeatureSelection", "kept=selected_indices"),
    "pca": ("core.learn.pca:Pca", "directions shares=variance_ratios"),
    "autoencoder": ("preprocessing.autoencoder:Autoencoder", "encoder unit=input_scale share=explained_variance_ratio"),
    "cleaner": ("cleaning.model:Cleaner", "params rows"),
    "matcher": ("linkage.model:Matcher", "params rows fields weights shown=shown_columns budget=posting_budget"),
    "match-field": ("linkage.fields:MatchField", "kind columns checks"),
    "match-weights": ("linkage.weights:MatchWeights", "level_shares rival_shares matched_share lenience is_exclusive"),
    "checks": ("cleaning.checks:Checks", "scope declared quantities columns dependencies merged changed flagged"),
    "scope": (
        "cleaning.findings:CheckScope",
        "names changeable spelling_only=format_only target compares_rows ignored fills_every_gap=fills_all_missing",
    ),
    "coded-column": ("cleaning.coded:CodedColumn", "name levels codes is_quantity keeps_na"),
    "merged-cells": ("cleaning.text_forms:MergedCells", "left right chance"),
    "imputer": (
        "imputation.model:ImputerModel",
        "params rows filler centres=fallback_values structural=missingness_rules",
    ),
    "structural-gap": ("imputation.structural:MissingnessRule", "place=feature_index category=category_index levels"),
    "nearest-filler": ("imputation.nearest:NearestFiller", "params search"),
    "centroid-filler": ("imputation.model:CentroidFiller", "params centroids"),
    "learned-filler": ("imputation.auto.filler:LearnedFiller", "params rows cells=cell_model one_hot columns=plans"),
    "column-fill": ("imputation.auto.numeric:NumericFillPlan", "column weights donor_share=donor_weight correction"),
    "category-fill": ("imputation.auto.categorical:CategoricalFillPlan", "column predictors weights effects"),
    "group-effects": ("imputation.auto.categorical:GroupEffects", "column values effects"),
    "cell-model": ("modeling.cell_model:CellModel", "features blocks held=held_out_rows"),
    "cell-block": ("modeling.cell_model:ColumnBlock", "columns inputs scaling levels network"),
    "outlier-finder": ("anomaly.model:OutlierModel", "params rows detector"),
    "column-limits": ("anomaly.univariate:UnivariateDetector", "params rows scores limits=bounds"),
    "limits": ("anomaly.univariate:ColumnBounds", "low high unit"),
    "kth-neighbor": ("anomaly.distance_based:KthNeighborDetector", "params rows scores search"),
    "lof": ("anomaly.distance_based:LocalOutlierFactor", "params rows scores search radii densities"),
    "tiny-cluster": (
        "anomaly.distance_based:SmallClusterDetector",
        "params rows scores search centroids sizes widest=max_distance usual=mean_distance",
    ),
    "automatic": (
        "anomaly.automatic:AutoDetector",
        "params rows scores search checks=cell_scorer reference spacing=kth_distances tails "
        "normalised=normalised_search normalised_reference crowds=secondary_modes is_thorough=is_multivariate",
    ),
    "crowd": ("anomaly.automatic:SecondaryMode", "place=feature_index low high"),
    "by-class": (
        "anomaly.per_class:PerClassDetector",
        "params rows scores whole=global_detector classes=class_scorers judges=scorer_indices is_by_class",
    ),
    "class-judge": ("anomaly.per_class:ClassScorer", "code members detector is_ignored is_hidden=is_class_specific"),
    "distances": (
        "anomaly.automatic:DistanceScores",
        "far=global_distance near=local_distance contrast normalised_far=normalised_distance",
    ),
    "cell-checks": (
        "anomaly.cell_scores:CellScorer",
        "rows cut_off marginals is_judged=is_scored cells=cell_model contexts=residual_models",
    ),
    "context": ("anomaly.cell_scores:ResidualModel", "column middle=median usual_miss=typical_error tail"),
    "marginal": (
        "core.marginal:Marginal",
        "normaliser step middle=normalised_median below=lower_tail above=upper_tail usual_values=point_masses "
        "stand_ins=sentinels hole=empty_interval lowest_plausible=wrong_sign_threshold zero_spans=zero_tail_score "
        "fences",
    ),
    "quantity-check": (
        "cleaning.quantities.check:QuantityCheck",
        "spelling span is_code keeps_words empties marginal sentinels",
    ),
    "span": ("cleaning.quantities.base:Span", "low high near_low near_high"),
    "amount-spelling": (
        "cleaning.quantities.amounts:AmountSpelling",
        "name before after decimal group fewest_decimals most_decimals may_be_shares rival_units",
    ),
    "date-spelling": (
        "cleaning.quantities.dates:DateSpelling",
        "spelling layout middle_year is_padded is_settled day_first_shares",
    ),
    "time-spelling": ("cleaning.quantities.times:TimeSpelling", "feature is_time_of_day half"),
    "normaliser": ("core.marginal:Normaliser", "origin knee=scale"),
    "wrong-labels": (
        "anomaly.label_errors:LabelErrorDetector",
        "params rows scores estimator guesses=predictions floor=spread_offset tail",
    ),
    "pipeline": (
        "pipelines.model:PipelineModel",
        "params rows steps header unwanted=excluded_columns settled=fixed_type_columns",
    ),
    "difference": (
        "pipelines.matrix_delta:MatrixDelta",
        "earlier=bases numbers=row_numbers sources scaling cells=flat_indices values",
    ),
    "tail": ("core.tail:ExponentialTail", "median deviation edge=threshold caution=inflation"),
}


class RecordSpec(NamedTuple):
    """The specification of one record type: its class and its keys."""

    location: str
    """The class path for `pkgutil.resolve_name`. The class is imported only when a file holds such a record."""
    attributes: dict[str, str]
    """The attribute name for each key."""

    def instantiate(self, values: dict[str, Any]) -> Any:
        """Build an instance of the class from `values`, which maps stored keys to values."""
        return resolve_name(self.location)(**{self.attributes[key]: value for key, value in values.items()})


RECORDS = {
    tag: RecordSpec(f"mlkit.{location}", {entry.split("=")[0]: entry.split("=")[-1] for entry in keys.split()})
    for tag, (location, keys) in _RECORDS.items()
}

NEW_IN_FORMAT_3: dict[str, dict[str, object]] = {
    "schema": {"label_type": None, "time": None, "checks": None},
    "dataset": {"times": None},
    "regressor": {"trend": None},
    "automatic": {"crowds": [], "is_thorough": True},
    "marginal": {"fences": None},
    "imputer": {"structural": []},
    "tags": {"is_json": False},
    "tag-sets": {"is_json": False},
}
"""The keys that records of format 2 lack, with defaults that preserve their behaviour."""
NEW_IN_FORMAT_4: dict[str, dict[str, object]] = {"dataset": {"sheet_rows": None}, "notation": {"column_decimals": []}}
RETIRED_KEYS = {"regressor": ("allows_for_gaps",)}
"""The keys that a file may hold, but that are no longer written and have no attribute."""


def migrate_keys(stored: dict[str, Any], file_format: int) -> dict[str, Any]:
    """Return the `stored` record with defaults for the keys that `file_format` lacks, and without retired keys."""
    tag = stored["record"]
    for added_in, defaults in {3: NEW_IN_FORMAT_3, 4: NEW_IN_FORMAT_4}.items():
        if file_format < added_in:
            stored = stored | defaults.get(tag, {})
    return {key: value for key, value in stored.items() if key not in RETIRED_KEYS.get(tag, ())}


def has_replaced_predictor(stored: dict[str, Any], file_format: int) -> bool:
    """Return whether the `stored` model holds a prediction interval or an --auto estimator from before format 3.

    A file of format 3 can hold either, since release 0.3.0 kept them when it upgraded a model.
    """
    match stored:
        case {"record": "regressor", "interval": dict()} if file_format == 2 or stored.get("allows_for_gaps") is False:
            return True
        case {"estimator": {"record": "learned-neighbors"} as estimator}:
            return file_format == 2 or ("corrections", None) in estimator.items()
        case {"detector": dict(detector)}:
            return has_replaced_predictor(detector, file_format)
    return False


def migrate_time_column(rows: Dataset) -> Dataset:
    """Upgrade `rows` from format 2, which stored the --time column in the fields of the --group column."""
    group = rows.schema.group
    if group is None or group.is_nominal:
        return rows
    return replace(rows, schema=replace(rows.schema, group=None, time=group), groups=None, times=rows.groups)
