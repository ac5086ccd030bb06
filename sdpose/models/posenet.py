"""The SD-Pose network: from a crop to coordinate and confidence maps."""

import torch
from torch import Tensor, nn

from sdpose.models.ccnet import CNet, FNet
from sdpose.models.config import PoseNetConfig
from sdpose.models.fusion import CANet, CENet
from sdpose.models.translator import Translator
from sdpose.models.views import VIEW_FILTERS


class PoseNet(nn.Module):
    """Semantic decomposition, CCNet, CANet and CENet. With `pretrained`, the backbone has ImageNet weights."""

    def __init__(self, config: PoseNetConfig, object_count: int, pretrained: bool = False) -> None:
        super().__init__()
        view_count = len(config.views)
        self.config = config
        self.translator = Translator(object_count) if "translated" in config.views else None
        self.fnet = FNet(config.trunk, pretrained)
        self.cnet = CNet(self.fnet.widths, config.width, config.bins, object_count)
        self.canet = CANet(view_count, self.fnet.widths[-1]) if view_count > 1 and config.fusion == "canet" else None
        self.cenet = CENet(view_count + 1) if "ensemble" in config.branches else None

    def compute_view(self, name: str, rgb: Tensor, label: Tensor) -> Tensor:
        """Return the semantic view `name` of crops `rgb` `(B, 3, S, S)` in [0, 1] that show objects `label` `(B,)`."""
        if name == "translated" and self.translator is not None:
            return self.translator(rgb, label)
        return VIEW_FILTERS[name](rgb)

    def decompose(self, rgb: Tensor, label: Tensor) -> Tensor:
        """Return all semantic views `(B, V, 3, S, S)` of crops `rgb` `(B, 3, S, S)` in [0, 1]."""
        return torch.stack([self.compute_view(name, rgb, label) for name in self.config.views], 1)

    def forward(self, views: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        """Map `views` `(B, V, 3, S, S)` to branch logits `(B, N, 3 bins + 2, S/4, S/4)` and view weights `(B, V)`."""
        view_count = views.shape[1]
        stacked = views.flatten(0, 1).contiguous(memory_format=torch.channels_last)
        features = [level.unflatten(0, (-1, view_count)) for level in self.fnet(stacked)]
        weights = torch.ones_like(views[:, :, 0, 0, 0]) / view_count if self.canet is None else self.canet(features[-1])
        if view_count > 1:
            factors = weights[:, :, None, None, None].to(features[0].dtype)
            features = [torch.cat([level, (factors * level).sum(1, keepdim=True)], 1) for level in features]
        branch_count = features[0].shape[1]
        pyramid = [level.flatten(0, 1).contiguous(memory_format=torch.channels_last) for level in features]
        logits = self.cnet(pyramid, label[:, None].expand(-1, branch_count).flatten()).unflatten(0, (-1, branch_count))
        if self.cenet is not None:
            logits = torch.cat([logits, self.cenet(logits)[:, None]], 1)
        return logits, weights
