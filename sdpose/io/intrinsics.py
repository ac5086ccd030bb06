"""Interpretation of one camera's fields. Each field that affects projection is used, or refused by name."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sdpose.errors import InputError
from sdpose.io.calibration_fields import CalibrationFields, Field, normalize_name, require_agreement
from sdpose.io.lens_models import parse_lens

MAX_RECTIFICATION_DIFFERENCE = 0.005  # between K and P as a fraction of fx, and between R and the identity
MIN_IMAGE_SIDE_PX = 100  # a smaller value of an unknown size field is a physical length or a count

# Patterns of `Field.key`. The empty key is that of `intrinsics` and `params`.
MATRIX_KEY = r"k?(mat(rix)?|mtx)?k?|m"
FOCAL_KEY = r"f|fc|fl|focal(length)?s?"
PRINCIPAL_POINT_KEY = r"c|cc|pp|principal(point)?|(optical)?cent(er|re)"
PROJECTION_KEY = r"p|proj(ection)?(mat(rix)?)?|(optimal)?new(k|mat(rix)?|mtx)|knew"
SCALAR_KEYS = {
    "fx": rf"(projection|matrix|k)?({FOCAL_KEY})f?[xu]",
    "fy": rf"(projection|matrix|k)?({FOCAL_KEY})f?[yv]",
    "cx": rf"(projection|matrix|k)?(({PRINCIPAL_POINT_KEY}|p)c?[xu]|[ux]0)",
    "cy": rf"(projection|matrix|k)?(({PRINCIPAL_POINT_KEY}|p)c?[yv]|[vy]0)",
    "skew": r"(projection|matrix|k)?skew",
}
SIZE_KEY = r"(im)?(size|shape|res(olution)?|dims?|dimensions?)"
UNSUPPORTED_KEY_WORDS = (
    r"dist(?!ance)|coef|radial|tangent|prism|skew|shear|fisheye|omni|poly|^roi|roi$|regionofinterest|crop|binning"
    r"|decimat|(sub|down)sampl|zoom|flip|mirror|rectif|(lens|projection)model"
    r"|^([kpsd]\d+|xi|alphac?|beta|gamma|omega|cod[xy]|tilt[xy]|(down)?scale(factor)?|[xy]?offset[xy]?)$"
)
FACTOR_KEY_WORDS = r"decimat|sampl|zoom|scale|binning"  # 1 has no effect
INFORMATIVE_KEY_WORDS = (
    r"err|rms|std|sigma|cov|uncertain|^depth|board|square|marker|pattern|flag|fix|^num|estimate|extrinsic|topic|file"
)


class Intrinsics(NamedTuple):
    """The unvalidated fields of a `Camera`, in the same order. A size of 0 means that the file gives none."""

    fx: float
    fy: float
    cx: float
    cy: float
    width: int = 0
    height: int = 0
    distortion: tuple[float, ...] = ()
    fisheye: bool = False
    skew: float = 0.0


def parse_camera_matrix(values: list[float]) -> Intrinsics:
    """Extract the intrinsics from the 9 row-major `values` of a camera matrix."""
    if len(values) != 9:
        raise InputError(f"found {len(values)} numbers; give a 3×3 camera matrix, or fx,fy,cx,cy")
    fx, skew, cx, subdiagonal, fy, cy, *last_row = values
    if last_row != [0, 0, 1] or subdiagonal != 0:
        cause = "transposed" if cx == cy == 0 and last_row[2] == 1 else "not a camera matrix"
        raise InputError(f"the matrix is {cause}; write it as [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]")
    return Intrinsics(fx, fy, cx, cy, skew=skew)


def parse_values(values: list[float]) -> Intrinsics:
    """Interpret `values` as `fx, fy, cx, cy`, optionally with `width, height`, or as a 3×3, 3×4 or 4×4 matrix."""
    if len(values) == 4 or (len(values) == 6 and all(side >= 1 and side.is_integer() for side in values[4:])):
        fx, fy, cx, cy, width, height = [*values, 0, 0][:6]
        return Intrinsics(fx, fy, cx, cy, int(width), int(height))
    if len(values) == 12 or values[12:] == [0, 0, 0, 1]:
        # The fourth column locates the camera in a stereo rig, and poses are relative to the camera itself.
        values = values[0:3] + values[4:7] + values[8:11]
    return parse_camera_matrix(values)


def has_intrinsics(content: Mapping) -> bool:
    """Return whether `content` has a camera matrix or a focal length."""
    fields = CalibrationFields(content)
    return bool(_find_matrix_fields(fields) or fields.find_fields(f"{SCALAR_KEYS['fx']}|{FOCAL_KEY}|{PROJECTION_KEY}"))


def parse_intrinsics(content: Mapping, rectified: bool | None = None) -> Intrinsics:
    """Interpret the fields in `content` for raw or `rectified` images; None requires that to be unambiguous."""
    fields = CalibrationFields(content)
    distortion, fisheye = parse_lens(fields)
    projection = fields.pop_field(PROJECTION_KEY)
    rectified_pinhole = parse_values(projection.numbers) if projection and any(projection.numbers) else None
    pinhole = _pop_pinhole(fields) or rectified_pinhole
    if pinhole is None:
        raise InputError("found neither a camera matrix nor fx, fy, cx and cy; see docs/cameras.md")

    rotation = fields.pop_numbers("r|rect(ification)?(mat(rix)?)?") if projection else []
    do_rectify = fields.mark_used(fields.find_fields("(roi)?dorectify"))
    if rectified is None and projection and rectified_pinhole:
        differences = np.subtract(pinhole[:4], rectified_pinhole[:4]) / rectified_pinhole.fx
        if len(rotation) == 9 and any(rotation):
            differences = np.append(differences, rotation - np.eye(3).ravel())
        expects_rectification = any(distortion) and not all(map(_has_no_effect, do_rectify))
        if np.abs(differences).max() > MAX_RECTIFICATION_DIFFERENCE or expects_rectification:
            raise InputError(
                f"its camera matrix describes raw images and its {projection.name} rectified ones; "
                "say which you have by appending #raw or #rectified to the file name in --camera"
            )
    intrinsics = (
        (rectified_pinhole or pinhole) if rectified else pinhole._replace(distortion=distortion, fisheye=fisheye)
    )
    intrinsics = _apply_binning(fields, _apply_region_of_interest(fields, _apply_size(fields, intrinsics)))
    _refuse_unused_fields(fields, intrinsics)
    return intrinsics


def _find_matrix_fields(fields: CalibrationFields) -> list[Field]:
    """Exclude the fields that have the empty key only through filler words, such as `image: a.png`."""
    return [
        field
        for field in fields.find_fields(MATRIX_KEY)
        if field.key or (re.search("(?i)intrinsic|param", field.name) and field.is_numeric and field.numbers[3:])
    ]


def _pop_pinhole(fields: CalibrationFields) -> Intrinsics | None:
    """Return the focal lengths, principal point and skew from a matrix or from separate fields, which must agree."""
    is_matlab = any(field.name.endswith("PrincipalPoint") for field in fields.unused)
    is_matlab &= any(field.name.endswith("ImageSize") for field in fields.unused)
    values: dict[str, tuple[str, float]] = {}  # field name and value by `Intrinsics` field

    def add_value(name: str, field: Field, value: float) -> None:
        first_name, first_value = values.setdefault(name, (field.name, value))
        require_agreement(first_name, [first_value], field.name, [value])

    for field in fields.mark_used(_find_matrix_fields(fields)):
        numbers = field.numbers
        if normalize_name(field.name).endswith("intrinsicmatrix") and len(numbers) == 9 and any(numbers[6:8]):
            numbers = np.reshape(numbers, (3, 3)).T.ravel().tolist()  # Open3D's and MATLAB's are column-major
        matrix = parse_values(numbers)
        for name in SCALAR_KEYS if matrix.skew else ("fx", "fy", "cx", "cy"):
            add_value(name, field, getattr(matrix, name))
    for name, pattern in SCALAR_KEYS.items():
        for field in fields.find_fields(pattern):
            add_value(name, field, fields.pop_number(pattern, values.get(name, ("", 0.0))[1]))
    # Beside a matrix, a focal length is informative, and often in millimeters.
    if "fx" not in values and (focal := fields.pop_field(FOCAL_KEY)):
        values |= {"fx": (focal.name, focal.numbers[0]), "fy": (focal.name, focal.numbers[-1])}
    if "cx" not in values and (center := fields.pop_field(PRINCIPAL_POINT_KEY)) and len(center.numbers) == 2:
        values |= {"cx": (center.name, center.numbers[0]), "cy": (center.name, center.numbers[1])}

    if not values.keys() >= {"fx", "fy", "cx", "cy"}:
        return None
    fx, fy, cx, cy, skew = (values.get(name, ("", 0.0))[1] for name in SCALAR_KEYS)
    return Intrinsics(fx, fy, cx - is_matlab, cy - is_matlab, skew=skew)  # MATLAB counts pixels from 1


def _apply_size(fields: CalibrationFields, intrinsics: Intrinsics) -> Intrinsics:
    width = fields.pop_field(f"({SIZE_KEY}|im)?(w(idth)?|n?col(umn)?s)|{SIZE_KEY}x|xres(olution)?")
    height = fields.pop_field(f"({SIZE_KEY}|im)?(h(eight)?|n?rows)|{SIZE_KEY}y|yres(olution)?")
    sides = [field for field in (width, height) if field]
    size = [number for field in sides for number in field.numbers]
    if pair := fields.pop_field(SIZE_KEY):
        listed_size = pair.numbers[:2] if pair.numbers[2:] in ([1], [3], [4]) else pair.numbers  # a NumPy shape
        if sides:
            require_agreement(pair.name, sorted(listed_size), sides[0].name, sorted(size))
        else:
            # Tools disagree on the order, but the principal point is near the center.
            is_reversed = (intrinsics.cx - intrinsics.cy) * (listed_size[0] - listed_size[-1]) < 0
            sides, size = [pair], listed_size[::-1] if is_reversed else listed_size
    if not any(size):
        return intrinsics
    if len(size) != 2 or not all(side >= 1 and side.is_integer() for side in size):
        names = " and ".join(field.name for field in sides)
        raise InputError(f"the image size in {names} is invalid; give both the width and the height in pixels")
    return intrinsics._replace(width=int(size[0]), height=int(size[1]))


def _apply_region_of_interest(fields: CalibrationFields, intrinsics: Intrinsics) -> Intrinsics:
    """Apply ROS's `roi`, which is in unbinned pixels; a size of 0 means the whole image."""
    x, y = (fields.pop_number(f"roi(offset)?{axis}(offset)?") for axis in "xy")
    width, height = int(fields.pop_number("roiw(idth)?")), int(fields.pop_number("roih(eight)?"))
    if not (x or y or width or height):
        return intrinsics
    exceeds_image = intrinsics.width and (x + width > intrinsics.width or y + height > intrinsics.height)
    if min(x, y) < 0 or min(width, height) <= 0 or exceeds_image:
        raise InputError("roi is not a region of the calibrated image; correct its offsets, width and height")
    return intrinsics._replace(cx=intrinsics.cx - x, cy=intrinsics.cy - y, width=width, height=height)


def _apply_binning(fields: CalibrationFields, intrinsics: Intrinsics) -> Intrinsics:
    """Apply ROS's `binning_x` and `binning_y`; 0 means 1."""
    factors = fields.pop_numbers("binning") or [1]
    x = fields.pop_number("binning(x|horizontal)", factors[0]) or 1
    y = fields.pop_number("binning(y|vertical)", factors[-1]) or 1
    if x == y == 1:
        return intrinsics
    fx, fy, cx, cy, width, height, distortion, fisheye, skew = intrinsics
    cx, cy = (cx + 0.5) / x - 0.5, (cy + 0.5) / y - 0.5
    return Intrinsics(fx / x, fy / y, cx, cy, int(width // x), int(height // y), distortion, fisheye, skew / x)


def _refuse_unused_fields(fields: CalibrationFields, intrinsics: Intrinsics) -> None:
    for field in fields.unused:
        if re.search(INFORMATIVE_KEY_WORDS, field.key) or _has_no_effect(field):
            continue
        if field.key == "roi" and field.value == [0, 0, intrinsics.width, intrinsics.height]:
            continue
        is_unsupported = re.search(UNSUPPORTED_KEY_WORDS, field.key) or field.name == "s"  # a common symbol for skew
        if is_unsupported or _is_unknown_image_size(field, intrinsics):
            raise InputError(
                f"the field {field.name} may affect projection and is not supported; "
                "write it as docs/cameras.md shows, or remove it if it does not apply to the images"
            )


def _is_unknown_image_size(field: Field, intrinsics: Intrinsics) -> bool:
    if not re.search("width|height|size|shape|resolution|dimension", field.key) or not field.is_numeric:
        return False
    if max(field.numbers) < MIN_IMAGE_SIDE_PX or set(field.numbers) <= {intrinsics.width, intrinsics.height}:
        return False
    return not intrinsics.width or bool(re.match("new|out|target|resized|scaled|stream|capture", field.key))


def _has_no_effect(field: Field) -> bool:
    if not field.is_numeric:
        return normalize_name(field.value) in ("", "none", "false", "no", "off")
    return set(field.numbers) <= ({0, 1} if re.search(FACTOR_KEY_WORDS, field.key) else {0})
