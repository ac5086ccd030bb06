from unittest.mock import Mock

import pytest
import torch

from sdpose.models.refiner import RefinerNet
from sdpose.training.config import RefinerStageConfig
from sdpose.training.data.bop_source import BopSource
from sdpose.training.stages.refiner import RefinerStage


@pytest.mark.parametrize(("hold_out", "expected_counts"), [([], [3]), (["widget"], [])])
def test_refiner_stage_samples_split_share_from_split_unless_held_out(
    hold_out, expected_counts, composite_source, synthetic_dataset, widget, rng
):
    torch.manual_seed(0)
    split = BopSource(synthetic_dataset / "test", [widget], torch.device("cpu"))
    split.sample_crops = Mock(wraps=split.sample_crops)
    config = RefinerStageConfig(hold_out=hold_out, split_share=0.5)
    losses = RefinerStage(RefinerNet(), composite_source, config, split)(6, rng)
    assert [len(call.args[0]) for call in split.sample_crops.call_args_list] == expected_counts
    assert all(loss.isfinite() for loss in losses.values())
