import numpy as np
import pytest
import trimesh

from sdpose.geometry.mesh import Mesh
from sdpose.geometry.objects import RigidObject
from sdpose.render.ambient_occlusion import bake_ambient_occlusion
from sdpose.synthesis.pose_sampling import PoseDistribution
from sdpose.training.data.view_cache import prerender_views


@pytest.mark.parametrize("size", [8, 1500])
@pytest.mark.parametrize("defect", ["none", "inverted", "no bottom"])
def test_prerendered_views_have_no_holes_for_any_size_or_winding(size, defect, rng):
    box = trimesh.creation.box((size, 0.7 * size, 0.5 * size))
    faces = {"none": box.faces, "inverted": box.faces[:, ::-1], "no bottom": box.faces[box.face_normals[:, 2] > -0.5]}[
        defect
    ]
    obj = RigidObject.from_mesh(1, "box", Mesh(box.vertices + 5 * size, np.array(faces)))
    maps = prerender_views(obj, PoseDistribution(), 4, 64, rng)["maps"]
    assert ((maps[:, 6] > 127) != (maps[:, 7] > 0)).mean() < 0.02 and (maps[:, 7] > 0).mean() > 0.2
    assert (maps[:, 0][maps[:, 6] == 255] == 153).all()
    mesh, normals, _ = bake_ambient_occlusion(obj)
    assert (((mesh.vertices - obj.center) * normals).sum(1) > 0).mean() > 0.99
