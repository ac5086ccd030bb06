import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from sdpose import InputError
from sdpose.detection.maskrcnn import Detector
from sdpose.models.config import PoseNetConfig
from sdpose.models.descriptor import Descriptor
from sdpose.models.posenet import PoseNet
from sdpose.models.refiner import RefinerNet
from sdpose.models.translator import Translator
from sdpose.synthesis.pose_sampling import PoseDistribution
from sdpose.training import loop
from sdpose.training.config import DetectorStageConfig, RefinerStageConfig, Schedule, TranslatorStageConfig
from sdpose.training.stages.base import Stage
from sdpose.training.stages.descriptor import DescriptorStage
from sdpose.training.stages.detector import DetectorStage
from sdpose.training.stages.pose import PoseStage
from sdpose.training.stages.refiner import RefinerStage
from sdpose.training.stages.translator import TranslatorStage

CPU = torch.device("cpu")


class FixedBatchStage(Stage):
    """Reseeds `stage` before each step, and records its losses."""

    def __init__(self, stage):
        super().__init__()
        self.stage = stage
        self.history = []

    def forward(self, batch_size, rng):
        torch.manual_seed(0)
        losses = self.stage(batch_size, np.random.default_rng(0))
        self.history.append({name: loss.item() for name, loss in losses.items()})
        return losses


class NanInputStage(Stage):
    """A regression whose input is NaN in the steps `nan_steps`, counted from 1."""

    def __init__(self, nan_steps):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
        self.nan_steps = nan_steps
        self.step_count = 0

    def forward(self, batch_size, rng):
        self.step_count += 1
        inputs = torch.randn(batch_size, 3) * (torch.nan if self.step_count in self.nan_steps else 1)
        return {"loss": (self.net(inputs) - 1).square().mean()}


def make_stage(name, source, objects):
    pose_config = PoseNetConfig("test_resnet", size=64, width=16, views=["rgb", "gray"])
    match name:
        case "translator":
            return TranslatorStage(Translator(1), source, objects, 64, TranslatorStageConfig())
        case "pose" | "fusion":
            return PoseStage(PoseNet(pose_config, 1), source, objects, all_views=name == "fusion")
        case "detector":
            return DetectorStage(Detector("light", 1), source, DetectorStageConfig(window=64))
        case "refiner":
            return RefinerStage(RefinerNet(), source, RefinerStageConfig())
        case "descriptor":
            return DescriptorStage(Descriptor(3, 64, [16, 7], 32), [], objects, PoseDistribution(), 3)


@pytest.mark.parametrize(
    ("name", "loss_names"),
    [
        ("translator", ["similarity", "quaternion"]),
        ("pose", ["bins", "masks"]),
        ("fusion", ["bins", "masks"]),
        ("detector", ["rpn_cls", "rpn_loc", "cls", "mask"]),
        ("refiner", ["flow", "match", "pose", "visible", "aligned"]),
        ("descriptor", ["pairs", "triplets", "quaternion"]),
    ],
)
def test_stage_losses_decrease_on_a_fixed_batch(name, loss_names, composite_source, widget, tmp_path):
    torch.manual_seed(0)
    stage = FixedBatchStage(make_stage(name, composite_source, [widget]))
    loop.train_stage(stage, tmp_path / f"{name}.safetensors", Schedule(40, 4, 3e-2, 1), None, 0, CPU)
    ratios = {loss_name: stage.history[-1][loss_name] / stage.history[0][loss_name] for loss_name in loss_names}
    assert max(ratios.values()) < 0.99, ratios


def train_for_steps(stage, step_count, path):
    return loop.train_stage(stage, path, Schedule(4 * step_count, 4, 1e-2, 1), None, 0, CPU)


def test_persistent_non_finite_gradients_raise_and_keep_the_last_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", -1)
    path = tmp_path / "pose.safetensors"
    with pytest.raises(InputError, match="pose stage had non-finite gradients in 20 consecutive steps, up to step 23"):
        train_for_steps(NanInputStage(range(4, 100)), 50, path)
    tensors = load_file(path)
    assert tensors["stage/net.1.num_batches_tracked"] == 3
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_short_stage_raises_if_no_gradient_was_finite(tmp_path):
    with pytest.raises(InputError, match="non-finite gradients in 3 consecutive steps"):
        train_for_steps(NanInputStage(range(100)), 3, tmp_path / "pose.safetensors")
    assert not (tmp_path / "pose.safetensors").exists()


def test_isolated_non_finite_steps_leave_weights_and_batch_statistics_finite(tmp_path):
    progress = train_for_steps(NanInputStage(range(1, 50, 2)), 50, tmp_path / "pose.safetensors")
    assert progress.steps == 50
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "pose.safetensors").values())
