import shutil

import numpy as np
import pytest
import trimesh

from sdpose import InputError
from sdpose.data.object_sets import load_object_set


@pytest.fixture
def mesh_paths(tmp_path):
    trimesh.Trimesh([[0, 0, 0], [30, 0, 0], [0, 20, 0]], [[0, 1, 2]]).export(tmp_path / "a.stl")
    return [tmp_path / "a.stl", shutil.copy(tmp_path / "a.stl", tmp_path / "b.stl")]


def test_load_object_set_applies_units_and_color_per_mesh(mesh_paths):
    first, second = load_object_set(mesh_paths, units=["auto", "cm"], color=["red", None]).targets
    assert (first.bounds.max(), second.bounds.max()) == (30, 300)
    assert np.allclose(first.mesh.colors, (1, 0, 0)) and second.mesh.colors is None


@pytest.mark.parametrize(
    ("units", "cause"), [(["mm"] * 3, "3 values for 2 meshes"), ("yd", "not a unit"), (1, "string")]
)
def test_load_object_set_rejects_invalid_units(units, cause, mesh_paths):
    with pytest.raises(InputError, match=cause):
        load_object_set(mesh_paths, units=units)
