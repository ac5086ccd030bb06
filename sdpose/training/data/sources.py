"""Building and mixing the data sources of a training run."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from sdpose.geometry.objects import RigidObject
from sdpose.synthesis.backgrounds import Backgrounds
from sdpose.synthesis.shapes import generate_distractors
from sdpose.synthesis.tensors import to_device
from sdpose.training.config import TrainingConfig, ViewCacheConfig
from sdpose.training.data.assets import Assets
from sdpose.training.data.batches import CropBatch, DetectionSample, Source, SplitSource
from sdpose.training.data.bop_source import BopSource
from sdpose.training.data.compositor import CompositeSource
from sdpose.training.data.foregrounds import CachedBopCrops, RelitViews
from sdpose.training.data.scene_split import render_scene_split
from sdpose.training.data.view_cache import ViewCache


@dataclass
class MixedSource:
    """Takes `fraction` of each batch from `second`. Batches from one source alone would bias batch normalization."""

    first: Source
    second: Source
    fraction: float

    def sample_crops(self, labels: np.ndarray, size: int, rng: np.random.Generator) -> CropBatch:
        """Sample crops in the order of `labels`, with the sources interleaved, as stages may slice a batch."""
        is_second = rng.random(len(labels)) < self.fraction
        selections = (self.first, ~is_second), (self.second, is_second)
        batches = [source.sample_crops(labels[mask], size, rng) for source, mask in selections if mask.any()]
        order = is_second.argsort(kind="stable").argsort()
        return CropBatch.concatenate(batches, to_device(order, batches[0].t.device, np.int64))

    def sample_windows(self, count: int, size: int, rng: np.random.Generator) -> list[DetectionSample]:
        """Sample `count` windows of `size` pixels."""
        second_count = int(rng.binomial(count, self.fraction))
        counts = (self.first, count - second_count), (self.second, second_count)
        return [window for source, n in counts if n for window in source.sample_windows(n, size, rng)]


@dataclass
class Sources:
    """A run's sources. Each is built on first use, because a run that only adds templates needs none."""

    config: TrainingConfig
    objects: list[RigidObject]
    distractors: list[RigidObject]
    view_config: ViewCacheConfig
    cache_directory: Path
    backgrounds: Backgrounds
    device: torch.device

    @cached_property
    def composite(self) -> CompositeSource:
        """Relit views of the objects, the distractors and generated shapes."""
        shapes = generate_distractors(self.objects, max(self.view_config.shapes, 1), self.config.seed)
        view_cache = ViewCache(self.objects + self.distractors + shapes, len(self.objects), self.cache_directory)
        view_cache.render_missing_views(self.view_config, self.config.seed)
        assets = Assets(view_cache, self.backgrounds.load_all(), self.device)
        return CompositeSource(assets, RelitViews(assets), self._is_centered)

    @cached_property
    def split(self) -> SplitSource | None:
        """The BOP split in `split.folder`, or the `split.scenes` that this run renders, if there is either."""
        config = self.config
        if config.split.folder is not None:
            directory = Path(config.split.folder)
        elif config.split.scenes:
            content = self.objects, self.distractors, self.backgrounds, self.view_config.poses
            directory = render_scene_split(self.cache_directory / "scenes", *content, config.split.scenes)
        else:
            return None
        split = BopSource(directory, self.objects, self.device, self._is_centered, config.channels)
        if not config.split.hold:
            return split
        assets = self.composite.assets
        return CompositeSource(assets, CachedBopCrops(split, self.cache_directory, config.seed), self._is_centered)

    @property
    def mixed(self) -> Source:
        """Both sources, in the proportion `split.share`."""
        if self.split is None:
            return self.composite
        fraction = self.config.split.share
        return self.split if fraction >= 1 else MixedSource(self.composite, self.split, fraction)

    @property
    def _is_centered(self) -> bool:
        return self.config.method == "retrieval"
