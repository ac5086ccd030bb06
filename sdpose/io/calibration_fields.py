"""Lookup of a camera file's fields under any spelling, with a record of those that remain unused."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from sdpose.errors import InputError

# Words that a key may have or lack with no change of meaning: `Camera.fx`, `intrinsics: {fx}`, `image_width`.
FILLER_WORDS = re.compile(r"cam(era)?|calib(ration)?|intrinsics?|param(eter)?s?|image|img|frame|colou?r|rgb|info")
PIXEL_UNIT_SUFFIX = re.compile(r"(_?in)?_?pixels$|_px$")


class Field(NamedTuple):
    """A `value`, its dotted `name` in the file, and its `key`: the name without separators, case or filler words."""

    name: str
    key: str
    value: Any

    @property
    def numbers(self) -> list[float]:
        """The value as a flat list. Raises `InputError` if it is not numeric."""
        try:
            return parse_numbers(self.value)
        except (ValueError, TypeError, KeyError):
            raise InputError(f"{self.name} is {str(self.value)[:40]}; give numbers with a decimal point") from None

    @property
    def is_numeric(self) -> bool:
        """Whether `numbers` succeeds."""
        try:
            return self.numbers is not None
        except InputError:
            return False


class CalibrationFields:
    """The leaves of the nested mapping `content`. A `pattern` is a regular expression for a whole `Field.key`."""

    def __init__(self, content: Mapping) -> None:
        self.unused = list(_iterate_fields(content, "", ""))

    def find_fields(self, pattern: str) -> list[Field]:
        """Return the unused fields that match `pattern`."""
        return [field for field in self.unused if re.fullmatch(pattern, field.key)]

    def mark_used(self, fields: list[Field]) -> list[Field]:
        """Remove `fields` from `unused`, and return them."""
        self.unused = [field for field in self.unused if not any(field is other for other in fields)]
        return fields

    def pop_field(self, pattern: str) -> Field | None:
        """Use and return the numeric field that matches `pattern`. Raises `InputError` if several disagree."""
        fields = [field for field in self.mark_used(self.find_fields(pattern)) if field.numbers]
        for other in fields[1:]:
            require_agreement(fields[0].name, fields[0].numbers, other.name, other.numbers)
        return fields[0] if fields else None

    def pop_numbers(self, pattern: str) -> list[float]:
        """Like `pop_field`, but return the numbers, which are empty if no field matches."""
        field = self.pop_field(pattern)
        return field.numbers if field else []

    def pop_number(self, pattern: str, default: float = 0.0) -> float:
        """Like `pop_field`, but return its only number, or `default` if no field matches."""
        field = self.pop_field(pattern)
        if field and len(field.numbers) != 1:
            raise InputError(f"{field.name} has {len(field.numbers)} numbers; give one")
        return field.numbers[0] if field else default


def require_agreement(first_name: str, first: list[float], second_name: str, second: list[float]) -> None:
    """Raise `InputError` unless the values `first` and `second` of two named fields are equal up to rounding."""
    if len(first) != len(second) or not np.allclose(first, second, rtol=1e-3, atol=1e-4, equal_nan=True):
        raise InputError(f"{first_name} and {second_name} contradict each other; remove the one that does not apply")


def parse_numbers(value: Any) -> list[float]:
    """Flatten a number, a text of numbers, nested lists, or an OpenCV or ROS matrix with a `data` key."""
    if isinstance(value, str):
        return [float(token) for token in re.findall(r'[^\s,;"\[\](){}x×]+', re.sub(r"(np\.)?array", "", value))]
    if isinstance(value, Mapping):
        return parse_numbers({normalize_name(key): item for key, item in value.items()}["data"])
    if isinstance(value, list):
        return [number for item in value for number in parse_numbers(item)]
    return [float(value)]


def normalize_name(name: object) -> str:
    """Return `name` in lower case, with only letters and digits."""
    return re.sub("[^a-z0-9]", "", str(name).lower())


def _iterate_fields(content: Mapping, name_prefix: str, key_prefix: str) -> Iterator[Field]:
    for name, value in content.items():
        key = key_prefix + FILLER_WORDS.sub("", normalize_name(PIXEL_UNIT_SUFFIX.sub("", str(name).lower())))
        if isinstance(value, Mapping):
            # A matrix's `data` is the value of its parent; other siblings than its shape are fields of their own.
            children = {normalize_name(child): child for child in value}
            if "data" in children and not isinstance(value[children["data"]], Mapping):
                yield Field(f"{name_prefix}{name}", key, value[children["data"]])
                matrix_keys = ("data", "rows", "cols", "dt", "typeid", "sizes")
                value = {child: item for child, item in value.items() if normalize_name(child) not in matrix_keys}
            yield from _iterate_fields(value, f"{name_prefix}{name}.", key)
        elif value is not None:
            yield Field(f"{name_prefix}{name}", key, value)
