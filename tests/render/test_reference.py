import numpy as np
import pytest
import trimesh

from sdpose import Camera, Pose
from sdpose.data.network_spec import GBUFFER_COVERAGE, GBUFFER_NORMAL, GBUFFER_POINT
from sdpose.geometry.mesh import Mesh
from sdpose.render.rasterizer import render_gbuffer
from sdpose.render.reference import average_cells, decimate_for_crop


def test_decimate_for_crop_preserves_coverage_and_geometry():
    sphere = trimesh.creation.icosphere(6, 40)
    mesh, pose = Mesh(sphere.vertices, sphere.faces), Pose(t=np.array([0, 0, 600.0]))
    fine, decimated = (
        average_cells(render_gbuffer(m, pose, Camera.from_focal_length(600, 96, 96)), 600.0)
        for m in (mesh, decimate_for_crop(mesh))
    )
    assert len(decimate_for_crop(mesh).faces) < len(mesh.faces) / 5
    assert decimated[..., GBUFFER_COVERAGE].sum() == pytest.approx(fine[..., GBUFFER_COVERAGE].sum(), rel=0.002)
    covered = fine[fine[..., GBUFFER_COVERAGE.start] == 1]
    assert np.allclose(np.linalg.norm(covered[:, GBUFFER_POINT] - pose.t, axis=1), 40, atol=0.5)
    assert np.allclose(covered[:, GBUFFER_NORMAL], (covered[:, GBUFFER_POINT] - pose.t) / 40, atol=0.02)
