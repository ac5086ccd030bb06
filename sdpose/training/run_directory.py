"""The inputs of a training run, and its state in the output directory: job.json, locks and the time budget."""

from ast import literal_eval
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from sdpose.data.model_directory import compute_sha256
from sdpose.errors import InputError
from sdpose.geometry.camera import Camera
from sdpose.geometry.mesh import Mesh
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.symmetries import describe_symmetries
from sdpose.io.files import read_json, write_json
from sdpose.training.config import TrainingConfig, ViewCacheConfig, flatten_config
from sdpose.training.distributed import get_rank
from sdpose.training.time_budget import allocate_stage_seconds, compute_stage_fractions


@dataclass(frozen=True)
class TrainingRun:
    """Everything that determines a trained model."""

    output_directory: Path
    config: TrainingConfig
    objects: list[RigidObject]  # in label order
    dataset_objects: list[RigidObject] = field(default_factory=list)  # those of `objects` that come from a dataset
    distractors: list[RigidObject] = field(default_factory=list)
    backgrounds: Path | None = None  # a directory of real images
    camera: Camera | None = None  # stored as the model's default
    minutes: float | None = None  # the time budget of the whole run
    camera_source: str | None = None  # "user" if the user gave `camera`, so that its distances count as measured
    camera_file: str | None = None  # what `camera` was loaded from, if it applies to `unlabeled`
    unlabeled: Path | None = None  # a directory of real images and videos to self-train on

    @property
    def work_directory(self) -> Path:
        """Holds checkpoints, logs and pre-rendered views. The exported model needs none of them."""
        return self.output_directory / "work"

    @property
    def view_cache_directory(self) -> Path:
        """Holds the pre-rendered views until the model is exported."""
        return self.work_directory / "sprites"

    @property
    def view_cache_config(self) -> ViewCacheConfig:
        """`config.sprites`, with the view and shape counts limited to fit `minutes`."""
        config = self.config.sprites
        if self.minutes is None:
            return config
        view_count = min(config.views, 30 + int(120 * self.minutes / len(self.objects)))
        return replace(config, views=view_count, shapes=min(config.shapes, 8 + int(self.minutes)))

    def initialize_directory(self) -> None:
        """Write job.json to an empty output directory, or check that the existing one describes this run.

        If only `minutes` has grown, the additional time is recorded as a new phase.
        """
        directory = self.output_directory
        job_path = self.work_directory / "job.json"
        requested = self._describe_inputs()
        if job_path.exists():
            budgets = self.read_phase_minutes()
            is_extended = self.minutes is not None and budgets[-1] is not None and self.minutes > budgets[-1]
            stored = read_json(job_path) | {"--minutes": repr(self.minutes if is_extended else budgets[-1])}
            if changed_keys := [key for key, value in requested.items() if stored.get(key, value) != value]:
                raise InputError(
                    f"{directory} holds a run that differs in {changed_keys[0]}; "
                    "repeat its command, with the same or more --minutes, or choose another --out"
                )
            if is_extended:
                write_json(self.work_directory / "extensions.json", [*budgets[1:], self.minutes])
        elif directory.is_file() or any(
            path.is_file() and not path.name.startswith(".") for path in directory.rglob("*")
        ):
            raise InputError(f"{directory} is not empty and holds no run to resume; choose another --out")
        else:
            write_json(job_path, requested)

    def lock_stage(self, name: str) -> AbstractContextManager:
        """Acquire the lock that keeps a second process from training the stage `name`."""
        if get_rank() > 0:
            return nullcontext()
        try:
            return FileLock(self.work_directory / f".{name}.lock").acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"{self.output_directory} is being trained by another process; wait for it, or choose another --out"
            ) from None

    def read_phase_minutes(self) -> list[float | None]:
        """Return the total time budget at the end of each phase: the first command's, then each extension's."""
        extensions_path = self.work_directory / "extensions.json"
        first = literal_eval(read_json(self.work_directory / "job.json")["--minutes"])
        return [first, *(read_json(extensions_path) if extensions_path.exists() else [])]

    def get_checkpoint_path(self, stage_name: str, phase: int) -> Path:
        """Return the checkpoint of a stage in `phase`, counted from 0. Each phase continues from the previous one."""
        return self.work_directory / f"{stage_name}{_format_phase_suffix(phase)}.safetensors"

    def load_stage_seconds(self, phase: int, elapsed_seconds: float) -> dict[str, float | None]:
        """Return each stage's seconds in `phase`, of which `elapsed_seconds` are spent; None without a time budget.

        The first allocation is stored, and a resumed run reuses it.
        """
        spent_minutes, minutes = [0, *self.read_phase_minutes()][phase : phase + 2]
        if minutes is None:
            return dict.fromkeys(self.config.schedules)
        path = self.work_directory / f"seconds{_format_phase_suffix(phase)}.json"
        if not path.exists():
            write_json(path, allocate_stage_seconds(self.config, minutes, spent_minutes or 0, elapsed_seconds))
        return read_json(path)

    def format_summary(self) -> str:
        """Return one line for each object, one for the pose distribution and one for the stages."""
        poses = self.config.sprites.poses
        orientation = f"upright along +{poses.up}" if poses.up else "any orientation"
        if self.minutes is None:
            stages = [f"{name} {schedule.samples:,} samples" for name, schedule in self.config.schedules.items()]
        else:
            stages = [
                f"{name} {fraction:.0%}"
                for name, fraction in compute_stage_fractions(self.config, self.minutes).items()
            ]
        budget = "" if self.minutes is None else f" of {self.minutes:g} minutes"
        return "\n".join(
            [
                *map(_describe_object, self.objects),
                f"Poses: {orientation}, {poses.distance[0]:g} to {poses.distance[1]:g} diameters away",
                f"Plan: from {self.config.init} weights; {', '.join(stages) or 'no training'}{budget}",
            ]
        )

    def _describe_inputs(self) -> dict[str, str]:
        """Return the content of job.json. A key that a stored file lacks is not compared, so never rename one."""
        mesh_hashes = [(obj.name, _hash_mesh(obj.require_mesh())) for obj in self.objects + self.distractors]
        inputs = flatten_config(asdict(self.config)) | {
            "the meshes": mesh_hashes,
            "--backgrounds": self.backgrounds and self.backgrounds.name,
            "--minutes": self.minutes,
            "--unlabeled": self.unlabeled and str(self.unlabeled.resolve()),
        }
        return {key: repr(value) for key, value in inputs.items()}


def _hash_mesh(mesh: Mesh) -> str:
    texture_bytes = mesh.texture.image.tobytes() if mesh.texture else b""
    return compute_sha256(np.hstack([mesh.vertices, mesh.color_attributes]).tobytes() + texture_bytes)


def _format_phase_suffix(phase: int) -> str:
    return f"_{phase + 1}" if phase else ""


def _describe_object(obj: RigidObject) -> str:
    size = " × ".join(f"{side:.1f}" for side in obj.bounds[1] - obj.bounds[0])
    color = "no color, so trained in random colors" if obj.require_mesh().colors is None else "trained in its colors"
    return f"{obj.name}: {size} mm, diameter {obj.diameter:.1f} mm; symmetry: {describe_symmetries(obj)}; {color}"
