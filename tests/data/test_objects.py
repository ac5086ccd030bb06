import json
import shutil

import pytest
import trimesh

from sdpose import InputError
from sdpose.data.objects import list_mesh_files, read_models, read_objects, select_objects

BRICK = trimesh.creation.box((40, 60, 90))


def test_objects_receive_unused_ids_and_are_selected_by_name(tmp_path):
    for name in ("brick.stl", "obj_000001.stl"):
        BRICK.export(tmp_path / name)
    objects = read_objects([tmp_path / "brick.stl", tmp_path / "obj_000001.stl"], None, None)
    assert [obj.obj_id for obj in objects] == [2, 1] and select_objects(objects, ["BRICK"]) == objects[:1]
    with pytest.raises(InputError, match="brik.*brick"):
        select_objects(objects, ["brik"])


def test_read_objects_applies_one_unit_per_mesh(tmp_path):
    for name in ("a.stl", "b.stl"):
        BRICK.export(tmp_path / name)
    first, second = read_objects([tmp_path / "a.stl", tmp_path / "b.stl"], ["mm", "cm"], None)
    assert second.diameter == pytest.approx(10 * first.diameter)


def test_texture_with_same_stem_does_not_displace_mesh(make_bop_dataset):
    directory = make_bop_dataset() / "models"
    (directory / "obj_000001.png").touch()
    assert list_mesh_files(directory) == {1: directory / "obj_000001.ply"}


def test_cad_models_are_preferred_in_dataset_without_models_directory(make_bop_dataset):
    root = make_bop_dataset(mesh_directory="models_cad")
    for name in ("models_eval", "models_reconst"):
        shutil.copytree(root / "models_cad", root / name)
    assert list_mesh_files(root) == {1: root / "models_cad" / "obj_000001.ply"}


def test_dataset_mesh_in_meters_is_rejected(make_bop_dataset):
    root = make_bop_dataset()
    BRICK.copy().apply_scale(0.001).export(root / "models" / "obj_000001.ply")
    with pytest.raises(InputError, match="obj_000001.ply is in meters"):
        read_models(root)


@pytest.mark.parametrize(("diameter", "unit"), [(0.1153, "meters"), (11.53, "centimeters")])
def test_diameter_in_another_unit_is_rejected(diameter, unit, make_bop_dataset):
    root = make_bop_dataset()
    (root / "models" / "models_info.json").write_text(json.dumps({1: {"diameter": diameter}}))
    with pytest.raises(InputError, match=f"models_info.json has the diameter of object 1 in {unit}"):
        read_models(root)
