"""Reading and writing estimated poses as BOP result CSV files."""

import csv
import io
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sdpose.data.bop_units import check_distances
from sdpose.errors import InputError
from sdpose.geometry.pose import Pose
from sdpose.io.files import read_text, write_text

COLUMNS = ("scene_id", "im_id", "obj_id", "score", "R", "t", "time")


@dataclass(frozen=True)
class Result:
    """One estimated pose: a row of a BOP result file."""

    scene_id: int
    im_id: int
    obj_id: int
    score: float
    cam_from_obj: Pose
    seconds: float = -1  # inference time for the whole image; -1 if unknown
    covariance: np.ndarray | None = None  # `Estimate.covariance` (6, 6), which a result file does not store


def read_results(path: Path) -> list[Result]:
    """Read the CSV file at `path`. The header is optional; with one, the columns may be in any order."""
    text = re.sub(r"(?m)^(#|sep=).*", "", read_text(path))  # comments, and Excel's delimiter hint
    if not text.strip():
        raise InputError(f"{path} is empty; write it again, with a header even if there is no result")
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    column_names = [column.lower() for column in COLUMNS]
    results = []
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in rows:
            cells = [cell.strip().lower() for cell in row]
            if "scene_id" in cells:
                column_names = cells
            elif any(cells):
                results.append(_parse_result(dict(zip(column_names, cells, strict=False))))
    except (ValueError, KeyError, csv.Error) as error:
        cause = f"{path}, line {rows.line_num}, is not a BOP result ({error})"
        raise InputError(f"{cause}; rows are {','.join(COLUMNS)}, with 9 numbers in R and 3 in t") from None
    check_distances([math.hypot(*result.cam_from_obj.t) for result in results], path, "t")
    return results


def write_results(path: Path, results: Iterable[Result]) -> None:
    """Write `results` atomically to the CSV file at `path`, with a header."""

    def format_numbers(values: np.ndarray) -> str:
        return " ".join(map(str, values.ravel().tolist()))

    rows = [
        (
            result.scene_id,
            result.im_id,
            result.obj_id,
            result.score,
            format_numbers(result.cam_from_obj.R),
            format_numbers(result.cam_from_obj.t),
            result.seconds,
        )
        for result in results
    ]
    write_text(path, "".join(",".join(map(str, row)) + "\n" for row in [COLUMNS, *rows]))


def _parse_result(row: dict[str, str]) -> Result:
    scene_id, im_id, obj_id = (int(row[key].removesuffix(".0")) for key in COLUMNS[:3])
    pose = Pose(np.array(row["r"].split(), float).reshape(3, 3), np.array(row["t"].split(), float).reshape(3))
    return Result(scene_id, im_id, obj_id, float(row["score"]), pose, float(row.get("time") or -1))
