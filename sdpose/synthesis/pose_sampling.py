"""The distribution of object poses in synthetic images."""

from dataclasses import dataclass

import numpy as np

from sdpose.errors import InputError
from sdpose.geometry.rotations import align_vectors, make_look_at_rotation, sample_rotation

AXIS_INDICES = {"x": 0, "y": 1, "z": 2}


@dataclass
class PoseDistribution:
    """Viewpoints of an object. The fields are config keys."""

    up: str | None = None  # the mesh axis that points up; None: all rotations are equally likely
    elevation: tuple[float, ...] = (0.0, 90.0)  # degrees above the ground, for an upright object
    roll: float = 50.0  # maximum degrees to either side, for an upright object
    toppled: float = 0.1  # the probability that an upright object has a uniformly random rotation instead
    distance: tuple[float, ...] = (2.5, 10.0)  # in diameters

    def __post_init__(self) -> None:
        self.up = self.up and self.up.lower()
        if self.up not in (None, *AXIS_INDICES):
            raise InputError(f"poses.up is {self.up}; choose x, y, z or null")
        if len(self.distance) != 2 or not 1 <= self.distance[0] <= self.distance[1]:
            raise InputError(f"poses.distance is {list(self.distance)}; give two ascending values of at least 1")

    def get_world_from_obj(self) -> np.ndarray:
        """Return the rotation `(3, 3)` that aligns the object's up axis with the world's z axis."""
        return align_vectors(np.eye(3)[AXIS_INDICES[self.up or "z"]], np.eye(3)[2])

    def sample_elevation(self, rng: np.random.Generator) -> float:
        """Sample an elevation in radians, uniformly over the area of the view sphere."""
        return float(np.arcsin(rng.uniform(*np.sin(np.radians(self.elevation)))))

    def sample_distance(self, rng: np.random.Generator) -> float:
        """Sample a camera distance in diameters, log-uniformly."""
        return float(np.exp(rng.uniform(*np.log(self.distance))))

    def sample_view(self, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """Sample a rotation `cam_from_obj`, and return it with the maximum roll, in radians, that may be added."""
        if self.up is None or rng.random() < self.toppled:
            return sample_rotation(rng), np.pi
        cam_from_world = make_look_at_rotation(rng.uniform(0, 2 * np.pi), self.sample_elevation(rng))
        return cam_from_world @ self.get_world_from_obj(), float(np.radians(self.roll))

    def make_template_rotations(self, subdivisions: int) -> np.ndarray:
        """Return roll-free rotations `(T, 3, 3)` from an icosphere's vertices; with `up`, from its upper half."""
        import trimesh  # slow to import, and `sdpose train --help` needs this class

        sphere = trimesh.creation.icosphere(subdivisions).vertices
        x, y, z = align_vectors(sphere[0], np.eye(3)[2]) @ sphere.T
        angles = np.column_stack([np.arctan2(y, x), np.arcsin(z.clip(-1, 1))])[(z > 1e-6) | (self.up is None)]
        return np.array([make_look_at_rotation(*pair) for pair in angles]) @ self.get_world_from_obj()
