"""CCNet: the feature network (FNet) and the coordinate network (CNet), shared by all semantic views."""

from typing import Any

import timm
import torch
from torch import Tensor, nn

from sdpose.models.layers import Decoder, Residual, make_conv_block


class FNet(nn.Module):
    """The timm backbone `name`, with ImageNet weights if `pretrained`."""

    def __init__(self, name: str, pretrained: bool) -> None:
        super().__init__()
        backbone: Any = timm.create_model(name, pretrained=pretrained, features_only=True, out_indices=(1, 2, 3, 4))
        self.trunk: nn.Module = backbone
        self.widths: list[int] = backbone.feature_info.channels()

    def forward(self, image: Tensor) -> list[Tensor]:
        """Map `image` `(B, 3, H, W)` in [0, 1] to features at strides 4, 8, 16 and 32."""
        return self.trunk((image - 0.45) / 0.225)


class CNet(nn.Module):
    """Decodes a feature pyramid with `input_widths` channels to coordinate bins and masks."""

    def __init__(self, input_widths: list[int], width: int, bin_count: int, object_count: int) -> None:
        super().__init__()
        widths = [width, 2 * width, 4 * width, 4 * width]
        self.lateral = nn.ModuleList(make_conv_block(a, b, 1) for a, b in zip(input_widths, widths, strict=True))
        self.identity = nn.ModuleList(nn.Embedding(object_count, b) for b in widths)
        self.top = Residual(widths[-1])
        self.decoder = nn.Sequential(Decoder(widths), Residual(width))
        # One output layer per object, initialized so that neighboring bins have similar logits.
        cosine_basis = torch.cos(torch.linspace(0, torch.pi, bin_count)[:, None] * torch.arange(1, 7))
        bin_weights = (cosine_basis @ torch.randn(3, 6, width)).flatten(0, 1)
        self.weight = nn.Parameter(0.02 * torch.cat([bin_weights, torch.randn(2, width)]).repeat(object_count, 1, 1))
        self.bias = nn.Parameter(torch.zeros(object_count, 3 * bin_count + 2, 1))
        for embedding in self.identity.parameters():
            nn.init.normal_(embedding, std=0.3)

    def forward(self, features: list[Tensor], label: Tensor) -> Tensor:
        """Map `features` of objects `label` `(B,)` to logits `(B, 3 bin_count + 2, H, W)` at stride 4.

        The channels are the bins of x, y and z, then the visible mask and the amodal mask.
        """
        pyramid = [
            lateral(x) + identity(label)[:, :, None, None].to(x.dtype)
            for x, lateral, identity in zip(features, self.lateral, self.identity, strict=True)
        ]
        x = self.decoder([*pyramid[:-1], self.top(pyramid[-1])])
        return (self.weight[label] @ x.flatten(2) + self.bias[label]).unflatten(2, x.shape[2:])


def make_bin_centers(bin_count: int, device: torch.device) -> Tensor:
    """Return `bin_count` centers in [-0.55, 0.55], in units of the object's bounding box.

    The box spans [-0.5, 0.5]; the margin keeps the distribution's peak whole at the faces of the box.
    """
    return torch.linspace(-0.55, 0.55, int(bin_count), device=device).float()  # float64 in ONNX otherwise


def decode_coordinates(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Decode `logits` `(B, 3 bins + 2, H, W)` to coordinates and their standard deviations.

    Both are `(B, 3, H, W)`, in units of the object's bounding box.
    """
    bins = logits[:, :-2].flatten(2).unflatten(1, (3, -1)).float()
    centers = make_bin_centers(bins.shape[2], logits.device)
    powers = torch.stack([torch.ones_like(centers), centers, centers * centers])
    density = (bins - bins.amax(2, keepdim=True)).clamp(min=-20).exp()
    with torch.autocast(logits.device.type, enabled=False):
        total, first_moment, second_moment = (powers @ density).unbind(2)
        # Squaring suppresses secondary modes.
        sharp_total, sharp_moment = (powers[:2] @ (density * density)).unbind(2)
    coordinates = sharp_moment / sharp_total
    variance = (second_moment - 2 * coordinates * first_moment) / total + coordinates * coordinates
    return coordinates.unflatten(2, logits.shape[2:]), (variance + 1e-6).sqrt().unflatten(2, logits.shape[2:])
