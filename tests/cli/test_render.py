import json
from pathlib import Path

import filelock
import pytest
import trimesh

from sdpose.data.bop import read_frames
from sdpose.data.bop_writer import SceneWriter

RECIPE_PATH = Path(__file__).parents[2] / "render" / "recipes" / "tabletop.yaml"


def test_shards_reproduce_unsharded_dataset_and_existing_scene_is_rejected(run_cli, demo_directory, tmp_path):
    def render_dataset(*options):
        scene_options = "--count", 2, "--camera", "100,100,47.5,31.5", "--recipe", RECIPE_PATH
        return run_cli("render", "--mesh", demo_directory / "widget.ply", *scene_options, *options)[0]

    def read_image_bytes(name):
        return [frame.image.read_bytes() for frame in read_frames(tmp_path / name)]

    assert render_dataset("--out", "unsharded") == 0
    assert render_dataset("--out", "sharded", "--shard", "1/2") == 0
    assert render_dataset("--out", "sharded", "--shard", "0/2") == 0
    assert render_dataset("--out", "unsharded") == 2
    assert read_image_bytes("unsharded") == read_image_bytes("sharded")
    assert len(read_image_bytes("sharded")) == 2


@pytest.fixture
def render_box(run_cli, tmp_path):
    trimesh.creation.box((80, 40, 20)).export(tmp_path / "part.stl")
    defaults = (
        "--mesh",
        "part.stl",
        "--out",
        "own",
        "--count",
        1,
        "--camera",
        "100,100,47.5,31.5",
        "--recipe",
        RECIPE_PATH,
    )
    return lambda *options: run_cli("render", *defaults, *options)


def read_tree(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "name",
    [
        "test/000000/rgb/000000.jpg",
        "test/000000/scene_camera.json",
        "test/000003/gray/1.png",
        "a.jpg",
        "models/obj_000001.png",
    ],
)
def test_directory_with_users_files_is_refused_unchanged(name, render_box, tmp_path):
    (path := tmp_path / "own" / name).parent.mkdir(parents=True)
    path.write_bytes(b"original")
    status, _, errors = render_box()
    assert status == 2 and "choose another --out" in errors
    assert read_tree(tmp_path / "own") == {Path(name): b"original"}


def test_models_info_of_another_tool_is_not_rewritten(render_box, make_bop_dataset):
    root = make_bop_dataset("own", obj_id=2)
    (root / "models" / "models_info.json").write_text('{"2": {"diameter": 115.3}}')
    files = read_tree(root)
    assert render_box()[0] == 2 and read_tree(root) == files


def test_rerun_after_interruption_equals_fresh_run(render_box, monkeypatch, tmp_path):
    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(SceneWriter, "finish", interrupt)
        assert render_box("--count", 2, "--coordinates", "--color", "red", "--camera", "90,90,39.5,29.5")[0] == 130
    (notes_path := tmp_path / "own/test/000000/notes.txt").touch()
    assert render_box()[0] == 2
    notes_path.unlink()
    assert render_box()[0] == render_box("--out", "fresh")[0] == 0
    assert read_tree(tmp_path / "own") == read_tree(tmp_path / "fresh")


def test_running_shard_blocks_only_its_own_scene(render_box, tmp_path):
    (scene_directory := tmp_path / "own/test/000000/rgb").mkdir(parents=True)
    (scene_directory / "000000.jpg").touch()
    (scene_directory.parent / ".incomplete").touch()
    with filelock.FileLock(tmp_path / "own/.locks/test.000000"):
        status, _, errors = render_box("--count", 2, "--shard", "0/2")
        assert status == 2 and "another process" in errors
        assert render_box("--count", 2, "--shard", "1/2")[0] == 0
    assert (scene_directory / "000000.jpg").exists()


def test_amodal_box_of_truncated_instance_leaves_image(render_box, tmp_path):
    assert render_box("poses.distance=[1.5,1.6]", "--camera", "200,200,23.5,15.5")[0] == 0
    rows = json.loads((tmp_path / "own/test/000000/scene_gt_info.json").read_text())["0"]
    boxes = [row["bbox_obj"] for row in rows if row["px_count_valid"] < row["px_count_all"]]
    assert boxes and all(x < 0 or y < 0 or x + width > 48 or y + height > 32 for x, y, width, height in boxes)
