"""Formats scores as tables of text with legends, for the terminal and the HTML report."""

from typing import Any, NamedTuple

from sdpose.evaluation.reliability import MAX_MSSD_DIAMETERS, POSITION_CONFIDENCE_LEVEL
from sdpose.evaluation.scoring import (
    ADD_THRESHOLD_DIAMETERS,
    DEPTH_FAILURE_DIAMETERS,
    MAX_DEPTH_SAMPLE_ERROR_PX,
    PROJECTION_THRESHOLD_PX,
    ROTATION_FAILURE_DEG,
)


class Table(NamedTuple):
    """`rows` of cells, the first being the header, and a `legend` that maps headings to their descriptions."""

    rows: list[list[str]]
    legend: dict[str, str]


class Column(NamedTuple):
    """How one key of `scores.json` is displayed."""

    heading: str
    format_spec: str
    description: str


COLUMNS = {
    "targets": Column("targets", "d", "number of ground-truth instances; a missed one counts as a failure"),
    "add": Column(
        "ADD(-S)", ".2f", f"% with a mean vertex distance under {ADD_THRESHOLD_DIAMETERS:.0%} of the diameter"
    ),
    "proj2d": Column("2D proj.", ".2f", f"% with a mean projected vertex distance under {PROJECTION_THRESHOLD_PX} px"),
    "5cm5deg": Column("5cm5°", ".2f", "% with a translation error under 5 cm and a rotation error under 5°"),
    "ar_mssd": Column("AR MSSD", ".2f", "BOP average recall of the maximum vertex distance, %"),
    "ar_mspd": Column("AR MSPD", ".2f", "BOP average recall of the maximum projected vertex distance, %"),
    "ar_vsd": Column("AR VSD", ".2f", "BOP average recall of the visible surface discrepancy, %"),
    "depth_error_mm": Column(
        "depth mm", "+.1f", f"median depth error of poses within {MAX_DEPTH_SAMPLE_ERROR_PX} px; positive is too far"
    ),
    "detector_recall": Column("detector", ".1f", "% with a detection of the correct object at an IoU over 0.5"),
    "precision": Column(
        "precision",
        ".1f",
        f"% of the poses with an instance within an MSSD of {MAX_MSSD_DIAMETERS:.0%} of the diameter",
    ),
    "false_poses_per_image": Column("false/image", ".3f", "the other poses, per image"),
    "position_coverage": Column(
        f"in {POSITION_CONFIDENCE_LEVEL:.0%}",
        ".1f",
        f"% of the correct poses with a position error inside their {POSITION_CONFIDENCE_LEVEL:.0%} ellipsoid",
    ),
}
FAILURE_LEGEND = {
    "missed": "number of targets with no estimate nearby",
    "rotation": f"of the rest, those with a rotation error over {ROTATION_FAILURE_DEG}°",
    "depth": f"of the rest, those with a depth error over {DEPTH_FAILURE_DIAMETERS:.0%} of the diameter",
    "other": "the remaining failures",
}
CROP_LEGEND = {
    "variant": "how the crop's roll is handled, and how the rotation is derived from the templates",
    "N°": "% of crops with the correct object and a rotation error under N degrees",
    "mean, median, std": "rotation error of the correctly classified crops, in degrees",
    "class": "% of crops whose nearest template shows the correct object",
}
TRANSLATOR_LEGEND = {
    "reconstruction error": "mean absolute difference between translated crop and ground-truth render, in [-1, 1]",
    "ms per crop": "median time of image translation and template search",
}


def format_score_tables(scores: dict[str, Any]) -> list[Table]:
    """Return the tables for `scores`, the content of `scores.json`. The main table is the first."""
    pose_tables = _format_pose_tables(scores) if "objects" in scores else []
    crop_tables = _format_crop_tables(scores) if "cropped" in scores else []
    return pose_tables + crop_tables


def _format_pose_tables(scores: dict[str, Any]) -> list[Table]:
    object_scores = [*scores["objects"].items(), ("all", scores)]
    failure_rows = [[name, *map(str, row["failures"].values())] for name, row in object_scores]
    tables = [
        _format_metric_table("object", object_scores),
        Table([["ADD(-S) failures", *scores["failures"]], *failure_rows], FAILURE_LEGEND),
    ]
    tables[0].legend["all"] = "ADD(-S), 2D proj. and 5cm5° are means over objects; the rest are pooled over targets"
    if scores.get("variants"):
        rows = _format_metric_table("before refinement", list(scores["variants"].items())).rows
        tables.append(Table(rows, {"before refinement": "the coarse poses; with --branches, also each branch's"}))
    if "view_weights" in scores:
        weight_rows = [[name, f"{weight:.3f}"] for name, weight in scores["view_weights"].items()]
        legend = {"mean weight": "CANet's weight for the semantic view, averaged over the estimates"}
        tables.append(Table([["view", "mean weight"], *weight_rows], legend))
    return tables


def _format_crop_tables(scores: dict[str, Any]) -> list[Table]:
    threshold_headings = [f"{threshold}°" for threshold in scores["angular_accuracy"]]
    rows = [["variant", "object", *threshold_headings, *scores["angular_error"], "class"]]
    for variant, summary in scores["cropped"].items():
        for name, row in [*summary["objects"].items(), ("all", summary)]:
            values = *row["angular_accuracy"].values(), *row["angular_error"].values(), row["classification_accuracy"]
            rows.append([variant, name, *(_format_value(value, ".1f") for value in values)])
    translator_row = [f"{scores['reconstruction_error']:.4f}", f"{scores['ms_per_crop']:.1f}"]
    return [Table(rows, CROP_LEGEND), Table([list(TRANSLATOR_LEGEND), translator_row], TRANSLATOR_LEGEND)]


def _format_metric_table(heading: str, named_scores: list[tuple[str, dict]]) -> Table:
    """Return one row for each of `named_scores`, without the columns that have no value."""
    columns = {
        key: column for key, column in COLUMNS.items() if any(scores.get(key) is not None for _, scores in named_scores)
    }
    header = [heading, *(column.heading for column in columns.values())]
    rows = [
        [name, *(_format_value(scores.get(key), column.format_spec) for key, column in columns.items())]
        for name, scores in named_scores
    ]
    return Table([header, *rows], {column.heading: column.description for column in columns.values()})


def _format_value(value: float | None, format_spec: str) -> str:
    return "-" if value is None else format(value, format_spec)
