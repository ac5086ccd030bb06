from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from sdpose import Camera, InputError
from sdpose.io.yaml_files import parse_yaml, read_yaml

NESTED_ALIAS_PATH = Path(__file__).parents[1] / "fixtures" / "inputs" / "yaml-alias-model" / "calib.yaml"


@dataclass
class Config:
    fx: float = 0


def load_config(path):
    pytest.importorskip("omegaconf")  # only training and rendering need it
    from sdpose.io.config import load_typed_config

    return load_typed_config(Config, [path])


@pytest.mark.parametrize("read", [read_yaml, Camera.load, load_config])
def test_every_yaml_reader_refuses_nested_aliases(read):
    with pytest.raises(InputError, match="calib.yaml.*aliases"):
        read(NESTED_ALIAS_PATH)


@pytest.mark.parametrize(
    "text", ["a: &a [*a]", "[" * 100_000, f"a: &a {'x' * 10_000}\nb: [{'*a,' * 1000}]"], ids=["cycle", "depth", "text"]
)
def test_parse_yaml_refuses_unbounded_document(text):
    with pytest.raises((ValueError, yaml.YAMLError), match="aliases|nest"):  # libyaml may refuse the depth first
        parse_yaml(text)


def test_parse_yaml_accepts_one_alias_per_frame():
    text = f"0: {{cam_K: &K {[572.41140001] * 9}}}\n" + "".join(f"{index}: {{cam_K: *K}}\n" for index in range(1, 2000))
    assert len(parse_yaml(text)[1999]["cam_K"]) == 9


def test_parse_yaml_reads_first_document_with_plain_numbers_and_no_objects():
    text = "%YAML:1.0\n---\n0010: !!opencv-matrix {data: [1e-05, 2.]}\nb: !!python/object/apply:len [[1]]\n---\n["
    assert parse_yaml(text) == {10: {"data": [1e-05, 2.0]}, "b": [[1]]}
