import argparse
from pathlib import Path

from sdpose.cli.options import add_object_options, split_mesh_arguments


def test_overrides_after_mesh_option_are_split_from_mesh_paths(tmp_path):
    mesh_path = tmp_path / "size=large.stl"
    mesh_path.touch()
    parser = argparse.ArgumentParser()
    add_object_options(parser)
    args = parser.parse_intermixed_args(["seed=1", "--mesh", "part.stl", str(mesh_path), "net.size=64"])
    assert split_mesh_arguments(args) == ([Path("part.stl"), mesh_path], ["seed=1", "net.size=64"])
