from pathlib import Path

import numpy as np
import pytest
import trimesh

from sdpose import Camera, Pose
from sdpose.data.meshes import read_mesh
from sdpose.data.network_spec import GBUFFER_COVERAGE, GBUFFER_POINT
from sdpose.geometry.mesh import Mesh
from sdpose.geometry.rotations import sample_rotation
from sdpose.render import reference
from sdpose.render.rasterizer import render_gbuffer

torch = pytest.importorskip("torch")
from sdpose.render.rasterizer_torch import average_cells, render_gbuffers, upload_mesh  # noqa: E402

CAMERA = Camera(210, 190, 30.3, 33.1, 64, 64)


@pytest.fixture(scope="module")
def meshes(widget):
    """Vertex colors, a texture, long thin triangles, and an open surface."""
    cylinder = trimesh.creation.cylinder(20, 110, 128)
    box = read_mesh(Path(__file__).parents[1] / "fixtures" / "printed_box.obj")
    return [widget.mesh, box, Mesh(cylinder.vertices, cylinder.faces), Mesh(cylinder.vertices, cylinder.faces[:200])]


def render_batch(meshes, poses, device):
    matrices = np.array([pose.as_matrix()[:3] for pose in poses]), np.array([CAMERA.K] * len(poses))
    tensors = (torch.tensor(x, dtype=torch.float32, device=device) for x in matrices)
    return render_gbuffers([upload_mesh(mesh, torch.device(device)) for mesh in meshes], *tensors, CAMERA.width)


@pytest.mark.parametrize("distance_mm", [600, 250, 10], ids=["in view", "truncated", "inside"])
def test_gbuffers_equal_those_of_cpu_rasterizer(meshes, rng, torch_device, distance_mm):
    meshes = meshes * 3
    poses = [Pose(sample_rotation(rng), np.array([*rng.normal(0, 5, 2), distance_mm])) for _ in meshes]
    gbuffers = render_batch(meshes, poses, torch_device).permute(0, 2, 3, 1).cpu().numpy()
    expected = np.stack([render_gbuffer(mesh, pose, CAMERA) for mesh, pose in zip(meshes, poses, strict=True)])
    assert expected[..., GBUFFER_COVERAGE].mean() > 0.02
    # In float32, a sample on an edge can fall to either side.
    assert np.isclose(gbuffers, expected, rtol=1e-4, atol=2e-3).all(3).mean() > 0.999


def test_cells_equal_those_of_cpu_rasterizer(meshes, torch_device):
    gbuffers = render_batch(meshes, [Pose(t=np.array([0, 0, 600.0]))] * len(meshes), torch_device)
    cells = average_cells(gbuffers, torch.full((len(meshes),), 600.0, device=torch_device))
    for gbuffer, result in zip(*(x.permute(0, 2, 3, 1).cpu().numpy() for x in (gbuffers, cells)), strict=True):
        assert np.allclose(result, reference.average_cells(gbuffer, 600.0), atol=1e-3)
    assert cells[:, GBUFFER_POINT][:, 2].min() > 400


def test_mesh_behind_camera_renders_empty_gbuffer(meshes, torch_device):
    assert not render_batch(meshes, [Pose(t=np.array([0, 0, -600.0]))] * len(meshes), torch_device).any()
