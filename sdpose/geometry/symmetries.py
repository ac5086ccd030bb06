"""Object symmetries: rigid transforms `(S, 4, 4)` that preserve shape and color, with the identity first."""

from collections.abc import Sequence

import numpy as np
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from sdpose.geometry.mesh import Mesh
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.geometry.rotations import compute_geodesic_angle_deg, rotvec_to_matrix, sample_rotation

CONTINUOUS_SYMMETRY_STEPS = 315  # as in BOP: one step moves no point by more than 1% of the diameter
MAX_SURFACE_DISTANCE_DIAMETERS = 0.015
MAX_COLOR_DIFFERENCE = 0.15  # per sRGB channel in [0, 1]
MAX_COLOR_MISMATCH_FRACTION = 0.01  # of the surface, for vertex colors, which are often a noisy scan's
MAX_TEXTURE_MISMATCH_FRACTION = 0.0001  # one printed character breaks a symmetry
TEXTURE_FOOTPRINT_DIAMETERS = 0.006  # twice the sample spacing, so that no stroke falls between samples
MAX_DISCRETE_SYMMETRY_COUNT = 120
SURFACE_SAMPLE_COUNT = 150_000
ICP_START_COUNT = 400
ICP_ITERATION_COUNT = 12
ICP_ERROR_DEG = 0.2  # closer results are the same rotation
MIN_SEPARATION_DEG = 11  # a slender part is also nearly invariant under rotations close to a symmetry


def make_rotation_about_point(rotation: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Return the transform `(4, 4)` that applies `rotation` `(3, 3)` about `point` `(3,)`."""
    return Pose(rotation, point - rotation @ point).as_matrix()


def expand_symmetries(discrete: Sequence[np.ndarray], axes: Sequence[tuple[np.ndarray, np.ndarray]] = ()) -> np.ndarray:
    """Return all symmetries `(S, 4, 4)`, from the non-identity `discrete` ones and the continuous `axes`.

    Each axis is a `(direction, point)` pair, and is sampled at `CONTINUOUS_SYMMETRY_STEPS` angles.
    """
    angles = np.linspace(0, 2 * np.pi, CONTINUOUS_SYMMETRY_STEPS, endpoint=False)
    continuous = [
        make_rotation_about_point(rotvec_to_matrix(angle * axis / np.linalg.norm(axis)), point)
        for axis, point in axes
        for angle in angles
    ]
    return np.array([step @ transform for transform in (np.eye(4), *discrete) for step in continuous or [np.eye(4)]])


def compute_symmetric_angle_deg(obj: RigidObject, a: np.ndarray, b: np.ndarray) -> float:
    """Return the angle between `cam_from_obj` rotations `a` and `b`, minimized over the symmetries of `obj`."""
    return float(compute_geodesic_angle_deg(a @ obj.symmetries[:, :3, :3], b).min())


def describe_symmetries(obj: RigidObject) -> str:
    """Describe the symmetries of `obj` in a short phrase for the user."""
    count = len(obj.symmetries)
    if count % CONTINUOUS_SYMMETRY_STEPS == 0:
        descriptions = {1: "continuous about one axis", 2: "continuous about one axis, with a 180° flip"}
        return descriptions.get(count // CONTINUOUS_SYMMETRY_STEPS, "spherical")
    return "none" if count == 1 else f"{count} equivalent orientations"


def find_symmetries(mesh: Mesh, diameter: float) -> np.ndarray:
    """Detect the symmetries `(S, 4, 4)` of `mesh`, whose `diameter` is in mm.

    ICP aligns the surface with itself from random rotations; results that preserve shape and color are kept. Continuous
    symmetries are tested about the principal axes.
    """
    rng = np.random.default_rng(0)
    surface = _SurfaceSamples(mesh, diameter, rng)
    axes = [
        axis
        for axis in surface.principal_axes
        if all(surface.is_invariant_under(rotvec_to_matrix(angle * axis)) for angle in (0.4, 1, 2.3))
    ]
    if axes:
        rotations_180 = [rotvec_to_matrix(np.pi * axis) for axis in surface.principal_axes]
        flips = [
            rotation
            for rotation in rotations_180
            if axes[0] @ rotation @ axes[0] < 0 and surface.is_invariant_under(rotation)
        ][:1]
        return expand_symmetries(
            [make_rotation_about_point(rotation, surface.center) for rotation in flips],
            [(axis, surface.center) for axis in axes],
        )
    symmetries, rejected = [np.eye(3)], [np.eye(3)]
    for rotation in surface.refine_rotations(np.array([sample_rotation(rng) for _ in range(ICP_START_COUNT)])):
        if _is_distinct(rotation, symmetries, MIN_SEPARATION_DEG) and _is_distinct(rotation, rejected, ICP_ERROR_DEG):
            (symmetries if surface.is_invariant_under(rotation) else rejected).append(rotation)
    for a in symmetries:  # group closure adds the rotations that ICP missed
        for b in symmetries[:12]:
            if (
                len(symmetries) < MAX_DISCRETE_SYMMETRY_COUNT
                and _is_distinct(a @ b, symmetries, MIN_SEPARATION_DEG)
                and surface.is_invariant_under(a @ b)
            ):
                symmetries.append(a @ b)
    return expand_symmetries([make_rotation_about_point(rotation, surface.center) for rotation in symmetries[1:]])


def _is_distinct(rotation: np.ndarray, others: list[np.ndarray], min_angle_deg: float) -> bool:
    return bool(compute_geodesic_angle_deg(np.array(others), rotation).min() > min_angle_deg)


class _SurfaceSamples:
    """Dense surface samples, in diameters from the area centroid, which is a fixed point of every symmetry."""

    def __init__(self, mesh: Mesh, diameter: float, rng: np.random.Generator) -> None:
        triangles = mesh.vertices[mesh.faces]
        cross = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
        area = np.linalg.norm(cross, axis=1)
        self.center = area @ triangles.mean(1) / area.sum()
        triangles = (triangles - self.center) / diameter
        corners = np.concatenate([triangles, triangles.sum(1, keepdims=True)], 1)
        self.principal_axes = np.linalg.eigh(np.einsum("f,fki,fkj->ij", area, corners, corners, optimize=True))[1].T
        normalized = trimesh.Trimesh((mesh.vertices - self.center) / diameter, mesh.faces, process=False)
        self.points, face_indices, barycentric = trimesh.sample.sample_surface(
            normalized, SURFACE_SAMPLE_COUNT, return_barycentric=True, seed=rng
        )
        self.colors = mesh.sample_colors(face_indices, barycentric, TEXTURE_FOOTPRINT_DIAMETERS * diameter)
        self.max_mismatch_fraction = MAX_TEXTURE_MISMATCH_FRACTION if mesh.texture else MAX_COLOR_MISMATCH_FRACTION
        self.test_sample_count = 20_000 if mesh.texture else 10_000
        self.normals = cross[face_indices] / area[face_indices, None]
        self.tree = KDTree(self.points, balanced_tree=False, compact_nodes=False)
        self.coarse_tree = KDTree(self.points[:8000])

    def refine_rotations(self, rotations: np.ndarray) -> np.ndarray:
        """Refine `rotations` `(N, 3, 3)` by point-to-plane ICP, and sort them by increasing residual."""
        for iteration in range(ICP_ITERATION_COUNT):
            rotated_points = self.points[-100:] @ rotations.transpose(0, 2, 1)
            # Approximate neighbors are far quicker to find for points off the surface, and suffice until the end.
            nearest = self.coarse_tree.query(rotated_points, eps=2 * (iteration < ICP_ITERATION_COUNT - 2))[1]
            normals = self.normals[nearest]
            jacobian = np.cross(rotated_points, normals)
            residuals = ((self.points[nearest] - rotated_points) * normals).sum(2, keepdims=True)
            jacobian_t = jacobian.transpose(0, 2, 1)
            steps = np.linalg.solve(jacobian_t @ jacobian + 1e-3 * np.eye(3), jacobian_t @ residuals)[..., 0]
            rotations = Rotation.from_rotvec(steps).as_matrix() @ rotations
        return rotations[np.abs(residuals).mean((1, 2)).argsort()]

    def is_invariant_under(self, rotation: np.ndarray) -> bool:
        """Return whether `rotation` `(3, 3)` maps the surface onto itself in both shape and color."""
        for sample_count in (200, self.test_sample_count):  # the small sample rejects most rotations cheaply
            distances, nearest = self.tree.query(
                self.points[:sample_count] @ rotation.T, 8, distance_upper_bound=MAX_SURFACE_DISTANCE_DIAMETERS
            )
            if np.isinf(distances[:, 0]).mean() > 0.001:
                return False
            neighbor_colors = self.colors[np.where(np.isinf(distances), np.arange(sample_count)[:, None], nearest)]
            differences = neighbor_colors - self.colors[:sample_count, None]
            # A color between those of the neighbors matches, as it does on a sharp color edge.
            is_mismatch = np.maximum(differences.min(1), -differences.max(1)).max(1) > MAX_COLOR_DIFFERENCE
            if is_mismatch.sum() > max(self.max_mismatch_fraction * sample_count, 2):
                return False
        return True
