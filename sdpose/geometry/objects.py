"""Rigid objects: identity, dimensions, symmetries and an optional mesh."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from sdpose.geometry.mesh import Mesh


@dataclass(frozen=True, eq=False)
class RigidObject:
    """An object whose pose is estimated.

    `diameter` and the bounding box corners `bounds` `(2, 3)` are in mm. `symmetries` `(S, 4, 4)` start with the
    identity.
    """

    obj_id: int
    name: str
    diameter: float
    bounds: np.ndarray
    symmetries: np.ndarray = field(default_factory=lambda: np.eye(4)[None])
    mesh: Mesh | None = None

    @property
    def center(self) -> np.ndarray:
        """The center `(3,)` of the bounding box, in mm."""
        return self.bounds.mean(0)

    @property
    def extent(self) -> np.ndarray:
        """The sides `(3,)` of the bounding box in mm; at least 1% of the diameter, even for a flat object."""
        return np.maximum(self.bounds[1] - self.bounds[0], 0.01 * self.diameter)

    @property
    def corners(self) -> np.ndarray:
        """The corners `(8, 3)` of the bounding box, in mm."""
        return self.bounds[np.indices((2, 2, 2)).reshape(3, -1).T, np.arange(3)]

    @property
    def symmetric(self) -> bool:
        """Whether the object has a symmetry other than the identity."""
        return len(self.symmetries) > 1

    def is_same_object(self, other: RigidObject) -> bool:
        """Return whether `other` has the same bounds, to 1% of the diameter. Ids are not unique across datasets."""
        return bool(np.abs(self.bounds - other.bounds).max() < 0.01 * self.diameter)

    def require_mesh(self) -> Mesh:
        """Return the mesh, asserting that it is loaded."""
        assert self.mesh is not None, f"{self.name} has no mesh"
        return self.mesh

    @classmethod
    def from_mesh(cls, obj_id: int, name: str, mesh: Mesh) -> RigidObject:
        """Make an object with the diameter and bounds of `mesh`, and no symmetries."""
        points = mesh.vertices - mesh.bounds.mean(0)
        ends = mesh.support_points - mesh.bounds.mean(0)
        squared_norms = np.square(points).sum(1)
        for _ in range(3):  # farthest-point iteration; comparing all pairs is too slow for a dense scan
            starts, ends = ends, points[[(squared_norms - points @ (2 * end)).argmax() for end in ends]]
        return cls(obj_id, name, float(np.linalg.norm(ends - starts, axis=1).max()), mesh.bounds, mesh=mesh)
