import numpy as np
import pytest
import torch

from sdpose.synthesis.backgrounds import generate_background
from sdpose.synthesis.pose_sampling import PoseDistribution
from sdpose.synthesis.shapes import generate_distractors
from sdpose.training.config import ViewCacheConfig
from sdpose.training.data.assets import Assets
from sdpose.training.data.compositor import CompositeSource
from sdpose.training.data.foregrounds import RelitViews
from sdpose.training.data.view_cache import ViewCache


@pytest.fixture(scope="session")
def composite_source(widget, tmp_path_factory):
    view_cache = ViewCache([widget, *generate_distractors([widget], 2, 0)], 1, tmp_path_factory.mktemp("views"))
    view_cache.render_missing_views(ViewCacheConfig(views=16, poses=PoseDistribution("z", toppled=0)), 0)
    rng = np.random.default_rng(0)
    assets = Assets(view_cache, np.stack([generate_background(rng) for _ in range(4)]), torch.device("cpu"))
    return CompositeSource(assets, RelitViews(assets))
