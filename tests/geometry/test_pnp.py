import numpy as np
import pytest

from sdpose.data.network_spec import OUTPUT_GRID_SLICE
from sdpose.geometry.crop_camera import CropCamera
from sdpose.geometry.pnp import solve_pnp
from sdpose.render.rasterizer import compute_object_coordinates, render_depth


def test_solve_pnp_recovers_pose_from_cropped_coordinate_map(widget, anisotropic_camera, sample_pose):
    """Coordinates rendered at full resolution and warped into a crop recover the pose to 0.05 px."""
    for _ in range(8):
        ground_truth = sample_pose()
        depth = render_depth(widget.mesh, ground_truth, anisotropic_camera)
        points = compute_object_coordinates(depth, ground_truth, anisotropic_camera).astype(np.float32)
        crop_camera = CropCamera.from_points(ground_truth.apply(widget.mesh.vertices), 96)
        inside = (
            crop_camera.warp_image((depth > 0).astype(np.float32), anisotropic_camera)[
                OUTPUT_GRID_SLICE, OUTPUT_GRID_SLICE
            ]
            > 0.9999
        )
        uv = crop_camera.camera.make_pixel_grid()[OUTPUT_GRID_SLICE, OUTPUT_GRID_SLICE]
        crop_from_obj = solve_pnp(
            crop_camera.warp_image(points, anisotropic_camera)[OUTPUT_GRID_SLICE, OUTPUT_GRID_SLICE][inside],
            uv[inside],
            crop_camera.camera,
            0.5,
        )
        estimated = crop_camera.crop_from_cam.inverse() @ crop_from_obj
        a, b = (anisotropic_camera.project(pose.apply(widget.mesh.vertices)) for pose in (estimated, ground_truth))
        assert np.linalg.norm(a - b, axis=1).mean() < 0.05


def test_solve_pnp_recovers_pose_from_planar_points_with_outliers(anisotropic_camera, sample_pose, rng):
    for _ in range(30):
        ground_truth, points = sample_pose(), rng.uniform(-60, 60, (200, 3)) * [1, 1, 0]
        uv = anisotropic_camera.project(ground_truth.apply(points))
        noisy = uv + rng.normal(0, 0.3, uv.shape) + (np.arange(200) < 60)[:, None] * rng.normal(0, 40, uv.shape)
        estimated = solve_pnp(points, noisy, anisotropic_camera)
        assert np.linalg.norm(anisotropic_camera.project(estimated.apply(points)) - uv, axis=1).mean() < 1


@pytest.mark.parametrize("kind", ["three", "equal", "line", "noise", "few noisy", "nan"])
def test_solve_pnp_returns_none_for_degenerate_points(kind, anisotropic_camera, rng):
    points, uv = rng.uniform(-50, 50, (300, 3)), rng.uniform(200, 296, (300, 2))
    points = {
        "three": points[:3],
        "equal": 0 * points,
        "line": points * [1, 0, 0],
        "few noisy": points[:20],
        "nan": points * np.nan,
    }.get(kind, points)
    assert solve_pnp(points, uv[: len(points)], anisotropic_camera) is None
