from dataclasses import replace

import numpy as np
import pytest
import trimesh

from sdpose import Camera, InferenceConfig, Observation, Pose, RigidObject
from sdpose.data.network_spec import GBUFFER_COVERAGE, GBUFFER_NORMAL
from sdpose.geometry.mesh import Mesh
from sdpose.geometry.rotations import compute_geodesic_angle_deg, rotvec_to_matrix
from sdpose.geometry.symmetries import expand_symmetries
from sdpose.inference.ambiguities import propose_flips, resolve_flips
from sdpose.inference.refinement import RefinementState
from sdpose.render.rasterizer import render_gbuffer

CAMERA = Camera.from_focal_length(600, 320, 240)
CAM_FROM_OBJ = Pose(rotvec_to_matrix([2.6, 0.3, 0.2]), np.array([10.0, -5, 450]))
HALF_TURNS = [Pose(rotvec_to_matrix(np.pi * axis)) for axis in np.eye(3)]


@pytest.fixture(scope="module")
def block():
    """A block that is symmetric except for a stud."""
    stud = trimesh.creation.box([14, 14, 8]).apply_translation([25, 8, 14])
    mesh = trimesh.creation.box([90, 50, 20]) + stud
    return RigidObject.from_mesh(1, "block", Mesh(np.array(mesh.vertices), np.array(mesh.faces)))


def count_half_turns(flips):
    return sum(compute_geodesic_angle_deg(flip.R, (CAM_FROM_OBJ @ turn).R) < 5 for flip in flips for turn in HALF_TURNS)


def test_flips_include_half_turns_unless_they_are_symmetries(block):
    assert count_half_turns(propose_flips(block, CAM_FROM_OBJ, 10)) == 3
    symmetric = replace(block, symmetries=expand_symmetries([turn.as_matrix() for turn in HALF_TURNS]))
    assert count_half_turns(propose_flips(symmetric, CAM_FROM_OBJ, 10)) == 0
    assert len(propose_flips(block, CAM_FROM_OBJ, 2)) == 2


@pytest.mark.parametrize(("max_flip_count", "is_corrected"), [(5, True), (0, False)])
def test_flipped_pose_is_corrected_if_flips_are_enabled(estimator, block, max_flip_count, is_corrected):
    gbuffer = render_gbuffer(block.mesh, CAM_FROM_OBJ, CAMERA)
    shading = 0.4 * gbuffer[..., GBUFFER_COVERAGE] + 0.5 * (gbuffer[..., GBUFFER_NORMAL] @ [0.5, -0.4, -0.7])[..., None]
    observation = Observation((255 * shading.clip(0.05, 1)).astype(np.uint8).repeat(3, 2), CAMERA)
    config = InferenceConfig(max_flip_count=max_flip_count)
    (flipped,) = estimator.refiner.refine(
        observation, [RefinementState(block, CAM_FROM_OBJ @ HALF_TURNS[2])], 3, config
    )
    state = resolve_flips(estimator.refiner, observation, flipped, config)
    assert (compute_geodesic_angle_deg(state.cam_from_obj.R, CAM_FROM_OBJ.R) < 15) == is_corrected
