"""The assumption that objects rest on one plane: finding that plane, constraining poses, and proposing rotations."""

import reprlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sdpose.errors import InputError
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.plane import Plane
from sdpose.geometry.rotations import align_vectors, rotvec_to_matrix
from sdpose.geometry.stable_poses import compute_stable_poses
from sdpose.geometry.symmetries import compute_symmetric_angle_deg
from sdpose.inference.contact import apply_contact, find_contact
from sdpose.inference.plane_estimation import fit_plane_to_depth, fit_plane_to_objects
from sdpose.inference.types import Estimate, Observation

MAX_PROPOSAL_COUNT = 48
YAW_STEP_COUNT = 8
MIN_PROPOSAL_SEPARATION_DEG = 20


def find_support_plane(
    setting: Plane | str | None, observation: Observation, estimates: Sequence[Estimate]
) -> Plane | None:
    """Return the plane that `setting` selects: none, the given one, or for "auto" an estimate, if there is one.

    "auto" fits the plane to `observation.depth` if that shows one, else to the poses of `estimates`.
    """
    if setting is None or isinstance(setting, Plane):
        return setting
    if not isinstance(setting, str) or setting != "auto":
        raise InputError(f'support_plane is {reprlib.repr(setting)}; give None, "auto", a Plane or read_plane(path)')
    plane = None if observation.depth is None else fit_plane_to_depth(observation, estimates)
    return plane or fit_plane_to_objects(estimates)


def apply_support_plane(estimates: Sequence[Estimate], plane: Plane | None) -> list[Estimate]:
    """Return `estimates` in order, with those that rest on `plane` fitted to it; the others keep their poses."""
    results = []
    for estimate in estimates:
        if plane is not None and not estimate.resting:
            contact = find_contact(estimate, plane)
            estimate = replace(apply_contact(estimate, contact, plane) if contact else estimate, support_plane=plane)
        results.append(estimate)
    return results


def propose_rotations(obj: RigidObject, plane: Plane) -> np.ndarray:
    """Return `cam_from_obj` rotations `(N, 3, 3)` of the likeliest stable poses of `obj` on `plane`, at several yaws.

    They are distinct under the object's symmetries, and N is at most `MAX_PROPOSAL_COUNT`.
    """
    yaws = [rotvec_to_matrix(2 * np.pi * step / YAW_STEP_COUNT * plane.normal) for step in range(YAW_STEP_COUNT)]
    rotations: list[np.ndarray] = []
    used_axes = np.empty((0, 3))
    for up_axis in compute_stable_poses(obj.require_mesh()).up_axes:
        if (used_axes @ up_axis > np.cos(np.radians(MIN_PROPOSAL_SEPARATION_DEG))).any():
            continue
        used_axes = np.vstack([used_axes, obj.symmetries[:, :3, :3] @ up_axis])
        distinct: list[np.ndarray] = []
        for rotation in yaws @ align_vectors(up_axis, plane.normal):
            if all(compute_symmetric_angle_deg(obj, rotation, R) > MIN_PROPOSAL_SEPARATION_DEG for R in distinct):
                distinct.append(rotation)
        rotations += distinct
        if len(rotations) >= MAX_PROPOSAL_COUNT:
            break
    return np.array(rotations[:MAX_PROPOSAL_COUNT])
