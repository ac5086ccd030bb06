import numpy as np
import torch

from sdpose.geometry.pnp import solve_pnp
from sdpose.training.data.layers import warp_maps
from sdpose.training.data.perturbation import PerturbedPoseRenderer


def render_targets(source, widget, rng, is_colorless=False):
    torch.manual_seed(0)
    crops = source.sample_crops(np.zeros(12, int), 96, rng)
    return crops, PerturbedPoseRenderer([widget])(crops, np.full(12, is_colorless), np.zeros(12, bool), rng)


def test_flow_moves_rendered_colors_onto_the_same_colors_in_the_crop(composite_source, widget, rng):
    crops, targets = render_targets(composite_source, widget, rng)
    rendered_is_teal = torch.nn.functional.avg_pool2d(targets.render[:, 2] - targets.render[:, 0], 4) > 0

    def compute_mismatch(uv):
        clean = warp_maps(crops.clean, ((uv + 0.5) / 48 - 1).permute(0, 2, 3, 1))
        is_mismatched = ((clean[:, 2] > clean[:, 0]) != rendered_is_teal) | (clean.amax(1) < 0.02)
        return is_mismatched[targets.coverage > 0.99].float().mean()

    assert compute_mismatch(targets.target_uv) < min(0.06, compute_mismatch(targets.uv) / 2)


def test_flow_targets_are_a_rigid_motion_of_the_render(composite_source, widget, rng):
    crops, targets = render_targets(composite_source, widget, rng)
    for index, camera in enumerate(crops.make_cameras()):
        is_covered = targets.coverage[index] > 0.99
        uv, target_uv = (values[index][:, is_covered].T.double().numpy() for values in (targets.uv, targets.target_uv))
        target_points = camera.unproject(target_uv) * targets.target_depth[index][is_covered, None].numpy()
        pose = solve_pnp(target_points, uv, camera)
        assert np.median(np.linalg.norm(camera.project(pose.apply(target_points)) - uv, axis=1)) < 0.7


def test_colorless_renders_are_gray(composite_source, widget, rng):
    albedo = render_targets(composite_source, widget, rng, is_colorless=True)[1].render[:, :3]
    assert albedo.max() > 0.5 and torch.allclose(albedo, albedo[:, :1])


def test_device_rasterizer_gives_the_same_targets(composite_source, widget, monkeypatch):
    is_colorless = np.arange(12) % 2 == 0
    _, expected = render_targets(composite_source, widget, np.random.default_rng(0), is_colorless)
    monkeypatch.setattr(PerturbedPoseRenderer, "render_with_numba", PerturbedPoseRenderer.render_with_torch)
    _, targets = render_targets(composite_source, widget, np.random.default_rng(0), is_colorless)
    for values, expected_values in zip(targets, expected, strict=True):
        assert torch.isclose(values, expected_values, rtol=1e-3, atol=1e-2).float().mean() > 0.998
