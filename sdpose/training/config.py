"""The training config: defaults, then a preset or YAML file, then `key=value` overrides.

Field names are the config keys, which are stored in job.json and model.json. This module imports no PyTorch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sdpose.errors import InputError
from sdpose.models.config import DESCRIPTOR_KERNEL_SIZES, PoseNetConfig
from sdpose.synthesis.pose_sampling import PoseDistribution

PRESET_DIRECTORY = Path(__file__).parent / "presets"


@dataclass
class Schedule:
    """The length, batch size and learning rate of one stage."""

    samples: int  # 0 skips the stage
    batch: int
    rate: float  # peak learning rate
    share: float  # relative weight in the time budget `minutes`, which replaces `samples`


@dataclass
class ViewCacheConfig:
    """Pre-rendered views: the keys `sprites.*`."""

    size: int = 128  # pixels
    views: int = 1500  # per object; a dataset's distractors get 1/5 as many, generated shapes 1/30
    shapes: int = 64  # generated meshes, as distractors and for the refiner
    poses: PoseDistribution = field(default_factory=PoseDistribution)


@dataclass
class RefinerStageConfig:
    """The keys `refiner.*`."""

    # The pretrained refiner works on any object, so this stage is off by default.
    schedule: Schedule = field(default_factory=lambda: Schedule(samples=0, batch=32, rate=1.5e-3, share=0.4))
    hold_out: list[str] = field(default_factory=list)  # names of objects excluded from its training
    split_share: float = 0.0  # fraction of each batch from `split.folder`, which has fewer meshes


@dataclass
class DetectorStageConfig:
    """The keys `detector.*`."""

    schedule: Schedule = field(default_factory=lambda: Schedule(samples=40_000, batch=8, rate=1e-3, share=0.3))
    config: str = "light"  # a file of detectron_cfgs/, or a path
    window: int = 192  # size of a training image, in pixels
    # A short run needs a detector most, because the rotation search replaces an undertrained pose network.
    extra_minutes: float = 10.0  # of the time budget, before the rest is divided by `share`


@dataclass
class TranslatorStageConfig:
    """The keys `translator.*`."""

    schedule: Schedule = field(default_factory=lambda: Schedule(samples=30_000, batch=24, rate=2e-3, share=0.06))
    similarity: float = 100.0  # λs
    pose: float = 0.5  # λp
    adversarial: bool = True
    objects: list[str] = field(default_factory=list)  # names of the objects to train on (default: all)


@dataclass
class DescriptorStageConfig:
    """The keys `descriptor.*`."""

    schedule: Schedule = field(default_factory=lambda: Schedule(samples=150_000, batch=96, rate=1.5e-3, share=0.2))
    filters: list[int] = field(default_factory=lambda: [16, 32, 48])
    length: int = 32
    photographs: float = 0.0  # fraction of queries that are untranslated crops
    translations: float = 0.0  # fraction of queries that are translated synthetic crops

    def __post_init__(self) -> None:
        if not 1 <= len(self.filters) <= len(DESCRIPTOR_KERNEL_SIZES):
            raise InputError(f"descriptor.filters is {self.filters}; give 1 to {len(DESCRIPTOR_KERNEL_SIZES)} widths")
        fractions = self.photographs, self.translations
        if min(fractions) < 0 or sum(fractions) > 1:
            raise InputError(
                f"descriptor.photographs and descriptor.translations are {fractions}; "
                "give non-negative fractions whose sum is at most 1"
            )


@dataclass
class SplitConfig:
    """A BOP split as additional training data: the keys `split.*`."""

    folder: str | None = None  # a BOP split to train on as well, such as train_pbr
    scenes: int = 0  # without a folder: the number of whole scenes to render as the split
    share: float = 0.5  # fraction of each batch
    hold: bool = False  # cache its crops before training, so that a GPU does not wait for decoding


@dataclass
class SelfTrainingConfig:
    """The keys `self_training.*`, which apply with `--unlabeled`."""

    min_score: float = 0.5  # of a pose that becomes a pseudo-label


@dataclass
class ExportConfig:
    """The keys `export.*`."""

    int8: bool = True
    dataset_meshes: bool = True  # copy a dataset's meshes into the model; --mesh files always are
    scan_offset: float = 0.0  # mm along the normals of a dataset's meshes, when refining
    spare_scores: list[float] = field(default_factory=lambda: [0.08, 0.3])  # fallback and regular detection thresholds
    check_pictures: int = 30  # unseen synthetic scenes to score the exported model on
    flow_gain: float = 1.4  # scales the flow of a refiner trained in this run; an inherited refiner keeps its own
    covariance_scale: float = 45.0  # likewise, scales its pose covariance

    @property
    def refiner_calibration(self) -> dict[str, float]:
        """The values that model.json stores with a refiner, by key."""
        return {"flow_gain": self.flow_gain, "covariance_scale": self.covariance_scale}


@dataclass
class RetrievalConfig:
    """The keys `retrieval.*`."""

    translate: bool = True
    depth: bool = False  # RGB-D
    subdivisions: int = 3  # of the icosahedron whose vertices are the template viewpoints


@dataclass
class TrainingConfig:
    """All config keys of a training run."""

    method: str = "sdpose"
    seed: int = 0
    init: str = "shipped"
    sprites: ViewCacheConfig = field(default_factory=ViewCacheConfig)
    split: SplitConfig = field(default_factory=SplitConfig)
    net: PoseNetConfig = field(default_factory=PoseNetConfig)
    translator: TranslatorStageConfig = field(default_factory=TranslatorStageConfig)
    pose: Schedule = field(default_factory=lambda: Schedule(samples=150_000, batch=36, rate=1.3e-3, share=0.52))
    fusion: Schedule = field(default_factory=lambda: Schedule(samples=6_000, batch=12, rate=4e-4, share=0.12))
    detector: DetectorStageConfig = field(default_factory=DetectorStageConfig)
    refiner: RefinerStageConfig = field(default_factory=RefinerStageConfig)
    descriptor: DescriptorStageConfig = field(default_factory=DescriptorStageConfig)
    retrieval: RetrievalConfig = field(default_factory=RetrievalConfig)
    self_training: SelfTrainingConfig = field(default_factory=SelfTrainingConfig)
    export: ExportConfig = field(default_factory=ExportConfig)

    def __post_init__(self) -> None:
        self.method = self.method.lower()
        if self.init.lower() in ("shipped", "imagenet"):
            self.init = self.init.lower()
        if self.method not in ("sdpose", "retrieval"):
            raise InputError(f"there is no method {self.method}; choose sdpose or retrieval")
        if not 0 <= self.retrieval.subdivisions <= 5:
            raise InputError(f"retrieval.subdivisions is {self.retrieval.subdivisions}; choose from 0 to 5")
        scores = self.export.spare_scores
        if len(scores) != 2 or not 0 < scores[0] <= scores[1] < 1:
            raise InputError(f"export.spare_scores is {scores}; give two ascending scores between 0 and 1")
        for key, value in self.export.refiner_calibration.items():
            if not 0 < value < float("inf"):
                raise InputError(f"export.{key} is {value}; give a positive number")
        if self.channels > 3 and (self.split.folder is None or self.split.share < 1):
            raise InputError(
                "retrieval.depth needs a BOP split's depth images; give split.folder=DIR and split.share=1"
            )
        if self.channels > 3 and self.split.hold:
            raise InputError("retrieval.depth needs depth, which split.hold does not cache; give split.hold=false")

    @property
    def channels(self) -> int:
        """The number of image channels: 3 for RGB, 4 for RGB-D."""
        return 4 if self.method == "retrieval" and self.retrieval.depth else 3

    @property
    def init_directory(self) -> str | None:
        """The model directory that `init` names, or None for the pretrained model."""
        return None if self.init in ("shipped", "imagenet") else self.init

    @property
    def schedules(self) -> dict[str, Schedule]:
        """The schedules of the stages that will run, by name and in order."""
        stages = {
            "translator": self.translator.schedule if "translated" in self.net.views else None,
            "pose": self.pose,
            "fusion": self.fusion if len(self.net.views) > 1 else None,
            "detector": self.detector.schedule,
            "refiner": self.refiner.schedule,
        }
        if self.method == "retrieval":
            stages = {
                "translator": self.translator.schedule if self.retrieval.translate else None,
                "descriptor": self.descriptor.schedule,
                "detector": self.detector.schedule,
            }
        return {name: schedule for name, schedule in stages.items() if schedule and schedule.samples > 0}


def load_training_config(
    preset: str | Path | None = None,
    overrides: Sequence[str] = (),
    method: str | None = None,
    self_training: bool = False,
) -> TrainingConfig:
    """Merge the defaults of `method` and `self_training`, then `preset` (a name or a path), then `overrides`."""
    from sdpose.io.config import load_typed_config  # `--help` must work without OmegaConf

    paths = [_find_preset("retrieval")] if method == "retrieval" else []
    if self_training:
        paths.append(_find_preset("self_training"))
    if preset is not None:
        paths.append(_find_preset(preset))
    config = load_typed_config(TrainingConfig, paths, [*overrides, *([f"method={method}"] if method else [])])
    for name, schedule in config.schedules.items():
        if schedule.batch < 2 or schedule.rate <= 0 or schedule.share <= 0:
            raise InputError(f"the {name} stage has {schedule}; batch must be at least 2, and rate and share positive")
    return config


def flatten_config(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of the nested dict `values` by dotted key, each preceded by `prefix`."""
    leaves: dict[str, Any] = {}
    for key, value in values.items():
        leaves |= flatten_config(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return leaves


def _find_preset(preset: str | Path) -> Path:
    if Path(preset).suffix:
        return Path(preset)
    names = sorted(path.stem for path in PRESET_DIRECTORY.iterdir())
    if str(preset) not in names:
        raise InputError(f"there is no preset {preset}; choose from {', '.join(names)}, or give a YAML file")
    return PRESET_DIRECTORY / f"{preset}.yaml"
