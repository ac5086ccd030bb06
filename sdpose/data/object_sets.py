"""The objects of a training or rendering run: mesh files, a dataset's objects, or both."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sdpose.data.meshes import MeshOption
from sdpose.data.objects import read_models, read_objects, select_objects, simplify_object
from sdpose.errors import InputError
from sdpose.geometry.objects import RigidObject


@dataclass(frozen=True)
class ObjectSet:
    """Objects grouped by origin and role, with meshes simplified for rendering."""

    dataset_objects: list[RigidObject]  # the selected objects of the dataset
    mesh_objects: list[RigidObject]  # one for each mesh file
    distractors: list[RigidObject]  # the dataset's other objects

    @property
    def targets(self) -> list[RigidObject]:
        """The objects whose poses are estimated, in label order."""
        return self.dataset_objects + self.mesh_objects


def load_object_set(
    mesh_paths: Sequence[Path] = (),
    dataset: Path | None = None,
    names: Sequence[str] = (),
    units: MeshOption = None,
    color: MeshOption = None,
) -> ObjectSet:
    """Read `mesh_paths` and the objects of the BOP `dataset`.

    `names` selects dataset objects by name or id (default: all). `units` and `color` apply to `mesh_paths` only;
    each is one value or one per mesh, as for `broadcast_mesh_option`.
    """
    if dataset is None and (names or not mesh_paths):
        raise InputError("there are no objects; give --mesh FILE, or --dataset DIR and optionally --objects")
    available = [simplify_object(obj) for obj in read_models(dataset)] if dataset else []
    selected = select_objects(available, names) if names else available
    first_id = max((obj.obj_id for obj in available), default=0) + 1
    mesh_objects = read_objects(mesh_paths, units, color, first_id)
    for obj in mesh_objects:
        if any(obj.obj_id == other.obj_id or obj.name == other.name for other in selected):
            raise InputError(f"{obj.name} has the name or id of one of the dataset's objects; rename its file")
    distractors = [obj for obj in available if obj not in selected]
    return ObjectSet(selected, [simplify_object(obj) for obj in mesh_objects], distractors)
