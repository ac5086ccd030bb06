import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from sdpose.data.network_spec import OUTPUT_GRID_SLICE
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pnp import solve_pnp
from sdpose.geometry.pose import Pose
from sdpose.geometry.rotations import rotvec_to_matrix
from sdpose.render.rasterizer import render_depth
from sdpose.synthesis.backgrounds import Backgrounds
from sdpose.synthesis.pose_sampling import PoseDistribution
from sdpose.training.config import ViewCacheConfig, load_training_config
from sdpose.training.data.assets import Assets
from sdpose.training.data.bop_source import BopSource
from sdpose.training.data.compositor import CompositeSource
from sdpose.training.data.foregrounds import CachedBopCrops, RelitViews
from sdpose.training.data.sources import MixedSource, Sources
from sdpose.training.data.view_cache import ViewCache

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(params=["composite", "split", "split without masks", "cached split", "centered mixture"])
def source(request, composite_source, synthetic_dataset, widget, cache_directory, tmp_path):
    torch.manual_seed(0)
    assets, split = composite_source.assets, synthetic_dataset / "test"
    match request.param:
        case "composite":
            return composite_source
        case "split":
            return BopSource(split, [widget], CPU)
        case "split without masks":
            root = shutil.copytree(synthetic_dataset, tmp_path / "copy", ignore=shutil.ignore_patterns("mask*"))
            return BopSource(root / "test", [widget], CPU)
        case "cached split":
            return CompositeSource(assets, CachedBopCrops(BopSource(split, [widget], CPU), cache_directory, 0))
    return MixedSource(CompositeSource(assets, RelitViews(assets), True), BopSource(split, [widget], CPU, True), 0.5)


def test_crop_mask_depth_and_coordinates_agree_with_pose(source, widget, rng):
    crops, grid = source.sample_crops(np.zeros(8, int), 96, rng), (OUTPUT_GRID_SLICE,) * 2
    points = crops.compute_coordinates(OUTPUT_GRID_SLICE).permute(0, 2, 3, 1).numpy()
    assert crops.image.min() >= 0 and crops.image.max() <= 1
    assert (crops.visible_mask <= crops.amodal_mask + 1e-5).all()
    for index, (pose, camera) in enumerate(zip(crops.make_poses(), crops.make_cameras(), strict=True)):
        expected_depth, depth = render_depth(widget.mesh, pose, camera), crops.depth[index, 0].numpy()
        assert ((expected_depth > 0) != (crops.amodal_mask[index, 0].numpy() > 0.5)).mean() < 0.01
        assert np.median(np.abs(expected_depth - depth)[expected_depth > 0]) < 1
        is_covered = depth[grid] > 0
        solved = solve_pnp(points[index][is_covered], camera.make_pixel_grid()[grid][is_covered], camera)
        assert np.allclose(solved.t, pose.t, atol=0.05)


def test_window_boxes_contain_their_masks(source, rng):
    windows = source.sample_windows(8, 160, rng)
    pairs = [pair for window in windows for pair in zip(window.boxes, window.masks, strict=True)]
    assert len(pairs) >= 3
    for box, mask in pairs:
        xy = mask.nonzero().flip(1) + 0.5
        assert (xy >= box[:2] - 3).all() and (xy <= box[2:] + 3).all()


def test_split_windows_usually_contain_an_object(synthetic_dataset, widget, rng):
    windows = BopSource(synthetic_dataset / "test", [widget], CPU).sample_windows(24, 96, rng)
    assert np.mean([len(window.boxes) > 0 for window in windows]) > 0.9


def test_crops_are_invariant_to_mesh_origin_and_up_axis(composite_source, widget, tmp_path):
    file_from_widget = Pose(rotvec_to_matrix([-np.pi / 2, 0, 0]), np.array([5, 0, 0]) * widget.diameter)
    mesh = replace(widget.mesh, vertices=file_from_widget.apply(widget.mesh.vertices))
    view_cache = ViewCache([RigidObject.from_mesh(1, "moved", mesh), *composite_source.objects[1:]], 1, tmp_path)
    view_cache.records.paths[1:] = composite_source.view_cache.records.paths[1:]
    view_cache.render_missing_views(ViewCacheConfig(views=16, poses=PoseDistribution("y", toppled=0)), 0)
    assets = Assets(view_cache, composite_source.assets.backgrounds.permute(0, 2, 3, 1).numpy(), CPU)
    batches = []
    for source in (composite_source, CompositeSource(assets, RelitViews(assets))):
        torch.manual_seed(0)
        batches.append(source.sample_crops(np.zeros(6, int), 96, np.random.default_rng(0)))
    assert (batches[0].image - batches[1].image).abs().mean() < 0.01
    for original, transformed in zip(*(batch.make_poses() for batch in batches), strict=True):
        assert np.allclose(original.apply(widget.mesh.vertices), transformed.apply(mesh.vertices), atol=0.1)


def test_run_renders_its_own_scenes_as_a_split(widget, tmp_path, rng):
    config = load_training_config("tiny", ["split.scenes=2"])
    split = Sources(config, [widget], [], config.sprites, tmp_path, Backgrounds(None, 0), CPU).split
    assert len(split.frames) == 2 and split.sample_crops(np.zeros(2, int), 32, rng).visible_mask.any()
