"""The one YAML reader. It constructs only plain values, and bounds nesting and alias expansion."""

import re
from pathlib import Path
from typing import Any

import yaml

from sdpose.io.files import read_text, wrap_read_errors

MAX_NESTING_DEPTH = 50
# The nodes and characters that aliases may add: a constant, plus a multiple of the text's length.
MAX_ALIAS_EXPANSION = 100_000
MAX_ALIAS_EXPANSION_RATIO = 10


class _PlainLoader(yaml.CSafeLoader):
    """Reads `1e-05` and `0010` as YAML 1.2 does, and ignores unknown tags such as `!!opencv-matrix`."""

    def construct_integer(self, node: Any) -> int:
        return int(node.value) if node.value.isdecimal() else self.construct_yaml_int(node)

    def construct_untagged(self, _tag: str, node: Any) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        return self.construct_sequence(node, deep=True) if isinstance(node, yaml.SequenceNode) else node.value


_PlainLoader.add_constructor("tag:yaml.org,2002:int", _PlainLoader.construct_integer)
_PlainLoader.add_multi_constructor("", _PlainLoader.construct_untagged)
_PlainLoader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), None)


def read_yaml(path: Path) -> Any:
    """Parse the first document of the YAML file at `path`. Raises `InputError` if it is malformed or unbounded."""
    with wrap_read_errors(path, "YAML"):
        return parse_yaml(read_text(path))


def parse_yaml(text: str) -> Any:
    """Parse the first YAML document in `text`, after `check_yaml_limits`."""
    text = re.sub(r"(?im)^%YAML.*", "", text).expandtabs(2)  # OpenCV's header `%YAML:1.0` is invalid YAML
    check_yaml_limits(text)
    return next(yaml.load_all(text, _PlainLoader), None)


def check_yaml_limits(text: str) -> None:
    """Raise `ValueError` if the first document in `text` exceeds `MAX_NESTING_DEPTH` or `MAX_ALIAS_EXPANSION`.

    It reads parser events only, so it takes linear time. Call it before another library parses `text`.
    """
    open_collections: list[tuple[str | None, float]] = []  # anchor, and `total_size` at the collection's start
    size_by_anchor: dict[str | None, float] = {}
    total_size = expansion = 0.0
    max_expansion = MAX_ALIAS_EXPANSION + MAX_ALIAS_EXPANSION_RATIO * len(text)
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.ScalarEvent):
            size_by_anchor[event.anchor] = 1 + len(event.value)
            total_size += size_by_anchor[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, total_size))
            size_by_anchor[event.anchor] = float("inf")  # an alias to an open collection is a cycle
            total_size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start_size = open_collections.pop()
            size_by_anchor[anchor] = total_size - start_size
        elif isinstance(event, yaml.AliasEvent):
            total_size += size_by_anchor.get(event.anchor, 0)
            expansion += size_by_anchor.get(event.anchor, 0)
        elif isinstance(event, yaml.DocumentEndEvent):
            return
        if expansion > max_expansion:
            raise ValueError(f"its YAML aliases expand to over {max_expansion:,} values and characters")
        if len(open_collections) > MAX_NESTING_DEPTH:
            raise ValueError(f"it is nested over {MAX_NESTING_DEPTH} levels deep")
