"""Conversion of a camera file's lens model and distortion coefficients to OpenCV's standard or fisheye model."""

import re

from sdpose.errors import InputError
from sdpose.io.calibration_fields import CalibrationFields, Field, normalize_name, require_agreement

STANDARD_COEFFICIENT_NAMES = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4", "taux", "tauy")
FISHEYE_COEFFICIENT_NAMES = ("k1", "k2", "k3", "k4")
STANDARD_COEFFICIENT_COUNTS = (0, 4, 5, 8, 12, 14)
MAX_PLAUSIBLE_TANGENTIAL_COEFFICIENT = 0.005  # above it, four coefficients with no model may be a fisheye's

# Patterns of `Field.key`.
DISTORTION_KEY = r"((lens)?dist(ortion)?s?(coef+(icient)?s?)?|coef+(icient)?s?|d)"
COEFFICIENT_LIST_KEY = rf"{DISTORTION_KEY}(vec(tor)?|mat(rix)?|array|values)?|kc"
MODEL_KEY = rf"({DISTORTION_KEY}|lens|projection)?(model(type|name)?|type)|lens|projection"
GENERIC_MODEL_KEYS = ("type", "lens")  # their value may name a product instead of a lens model

# Patterns of normalized model names. RealSense's Brown-Conrady variants differ from OpenCV's in second-order terms.
MODEL_NAME_PREFIX = r"^(rs2|k4a|cameramodeltype)?(calibration)?(lens)?(distortion)?(model)?"
NO_DISTORTION_MODEL = r"none|no|rectified|undistorted"
STANDARD_MODEL = (
    r"|(simple)?(pinhole|radial)|perspective|standard|(full)?opencv|plumbbob|rational(polynomial)?"
    r"|(pinhole)?rad(ial)?tan(gential)?\d*|(inverse|modified)?brown(conrady)?"
)
FISHEYE_MODEL = r"(pinhole)?equi(distant)?|(opencv|simpleradial|radial)?fisheye|kannalabrandt[48]?|kb[48]"
UNSUPPORTED_MODEL_WORDS = r"omni|spher|equirect|ucm|^mei$|^ds$|fov|ftheta|ortho|telecentric|division|fisheye|6kt"
REALSENSE_MODEL_NAMES = (  # by the value of `rs2_distortion`
    *("none", "modified_brown_conrady", "inverse_brown_conrady"),
    *("ftheta", "brown_conrady", "kannala_brandt4"),
)


def parse_lens(fields: CalibrationFields) -> tuple[tuple[float, ...], bool]:
    """Use the lens model and the coefficients in `fields`, and return `Camera`'s `distortion` and `fisheye`."""
    models = _pop_model_names(fields)
    fisheye_flag = fields.mark_used(fields.find_fields("(is|use)?fisheye(model)?"))
    fisheye = any(re.fullmatch(FISHEYE_MODEL, model) for model in models.values())
    fisheye |= any(normalize_name(field.value) not in ("0", "00", "false", "no") for field in fisheye_flag)
    has_model = bool(fisheye_flag or any(models.values()))

    coefficients = _pop_named_coefficients(fields, fisheye, has_model)
    if (listed := fields.pop_field(COEFFICIENT_LIST_KEY)) and any(listed.numbers):
        _check_coefficient_list(listed, fisheye, has_model)
        if any(coefficients):
            names = FISHEYE_COEFFICIENT_NAMES if fisheye else STANDARD_COEFFICIENT_NAMES
            named = ", ".join(name for name, value in zip(names, coefficients, strict=False) if value)
            require_agreement(listed.name, _pad(listed.numbers, 14), named, _pad(coefficients, 14))
        coefficients = _pad(listed.numbers, 4)
    for name, model in models.items():
        if any(coefficients) and re.fullmatch(NO_DISTORTION_MODEL, model):
            raise InputError(f"{name} is {model} but the distortion coefficients are not 0; correct one of them")
    if fisheye:
        return tuple(coefficients[:4]), True
    return tuple(coefficients) if any(coefficients) else (), False


def _pop_model_names(fields: CalibrationFields) -> dict[str, str]:
    """Return the normalized lens model names by field name. Raises `InputError` for an unsupported model."""
    is_realsense = bool(fields.find_fields("ppx"))
    text_fields = [
        field for field in fields.find_fields(DISTORTION_KEY) if isinstance(field.value, str) and not field.is_numeric
    ]
    models = {}
    for field in fields.mark_used(fields.find_fields(MODEL_KEY) + text_fields):
        is_enum = is_realsense and field.value in range(len(REALSENSE_MODEL_NAMES))
        value = REALSENSE_MODEL_NAMES[int(field.value)] if is_enum else field.value
        model = re.sub(MODEL_NAME_PREFIX, "", normalize_name(value))
        if re.fullmatch(f"{NO_DISTORTION_MODEL}|{STANDARD_MODEL}|{FISHEYE_MODEL}", model):
            models[field.name] = model
        elif field.key not in GENERIC_MODEL_KEYS or re.search(UNSUPPORTED_MODEL_WORDS, model):
            raise InputError(
                f"the lens model {str(value)[:60]} is unknown (field {field.name}); "
                "calibrate with OpenCV's standard or fisheye model"
            )
    return models


def _pop_named_coefficients(fields: CalibrationFields, fisheye: bool, has_model: bool) -> list[float]:
    """Return the coefficients that have a field each, or a radial and a tangential list, in OpenCV's order."""
    values = {}
    for name in STANDARD_COEFFICIENT_NAMES:
        pattern = f"{DISTORTION_KEY}?(radial|tangential)?{DISTORTION_KEY}?{name}"
        if fields.find_fields(pattern):
            values[name] = fields.pop_number(pattern)
    for word, letter, max_count in (("radial", "k", 6), ("tangential", "p", 2)):
        if group := fields.pop_field(f"{DISTORTION_KEY}?{word}{DISTORTION_KEY}?|{DISTORTION_KEY}{letter}"):
            if len(group.numbers) > max_count:
                raise InputError(f"{group.name} has {len(group.numbers)} coefficients; give at most {max_count}")
            values |= {f"{letter}{index}": value for index, value in enumerate(group.numbers, 1)}

    if not has_model and values.get("k4") and not values.keys() & {"k5", "k6"}:
        raise InputError("k1 to k4 fit two lens models; add distortion_model: equidistant or rational_polynomial")
    names = FISHEYE_COEFFICIENT_NAMES if fisheye else STANDARD_COEFFICIENT_NAMES
    if extra_names := [name for name, value in values.items() if value and name not in names]:
        raise InputError(f"the fisheye model has no {', '.join(extra_names)}; calibrate with k1 to k4 only")
    coefficients = [values.get(name, 0.0) for name in names]
    return coefficients[: next(count for count in (5, 8, 12, 14) if not any(coefficients[count:]))]


def _check_coefficient_list(field: Field, fisheye: bool, has_model: bool) -> None:
    count = len(field.numbers)
    if any(field.numbers[4:]) if fisheye else count > 2 and count not in STANDARD_COEFFICIENT_COUNTS:
        expected = "k1 to k4" if fisheye else "4, 5, 8, 12 or 14 in OpenCV's order"
        raise InputError(f"{field.name} has {count} coefficients; give {expected}")
    if count == 4 and not has_model and max(map(abs, field.numbers[2:])) > MAX_PLAUSIBLE_TANGENTIAL_COEFFICIENT:
        raise InputError(
            f"the four coefficients of {field.name} fit two lens models; add distortion_model: equidistant or plumb_bob"
        )


def _pad(values: list[float], count: int) -> list[float]:
    return values + [0.0] * (count - len(values))
