"""The render-and-compare network: flow from a render to the observed image, for any object."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sdpose.data.network_spec import REFINER_INPUT_CHANNEL_COUNT, REFINER_OUTPUT_CHANNEL_COUNT
from sdpose.models.layers import Residual, UNet, make_conv_block

CORRELATION_RADIUS = 3  # in output cells


class RefinerNet(nn.Module):
    """Two encoders, a local correlation and a U-Net."""

    def __init__(self) -> None:
        super().__init__()
        self.photo = nn.Sequential(
            make_conv_block(3, 32, 4, 2), Residual(32), make_conv_block(32, 48, 4, 2), Residual(48), Residual(48)
        )
        self.render = nn.Sequential(make_conv_block(REFINER_INPUT_CHANNEL_COUNT, 48, 6, 4), Residual(48))
        self.photo_keys, self.render_keys = nn.Conv2d(48, 32, 1), nn.Conv2d(48, 32, 1)
        self.compare = nn.Sequential(make_conv_block((2 * CORRELATION_RADIUS + 1) ** 2 + 96, 64, 1), Residual(64))
        self.context = nn.Sequential(UNet([64, 96, 128, 128]), Residual(64))
        self.head = nn.Conv2d(64, REFINER_OUTPUT_CHANNEL_COUNT, 1)

    def forward(self, image: Tensor, render: Tensor) -> tuple[Tensor, Tensor]:
        """Compare `image` `(B, 3, S, S)` in [0, 1] with the G-buffer `render` `(B, 7, S, S)`.

        Returns the output `(B, 7, S/4, S/4)`, whose channels `sdpose.data.network_spec` defines, and the correlation
        logits `(B, 49, S/4, S/4)`, which only training uses.
        """
        image_features = self.photo(4 * image - 2)
        render_features = self.render(render)
        correlation = compute_correlation(self.render_keys(render_features), self.photo_keys(image_features))
        x = self.compare(
            torch.cat([correlation.softmax(1).to(image_features.dtype) * 4, image_features, render_features], 1)
        )
        x = self.context(x)
        with torch.autocast(x.device.type, enabled=False):  # half precision is too coarse for subpixel flow
            return self.head(x.float()), correlation


def compute_correlation(queries: Tensor, keys: Tensor) -> Tensor:
    """Return the dot products `(B, 49, H, W)` of `queries` with the `keys` within `CORRELATION_RADIUS`.

    Both inputs are `(B, 32, H, W)`. The output channels are the offsets in row-major order.
    """
    height, width = queries.shape[2:]
    window_size = 2 * CORRELATION_RADIUS + 1
    queries = queries.permute(0, 2, 3, 1) / 32**0.5
    keys = F.pad(keys, (CORRELATION_RADIUS,) * 4).permute(0, 2, 3, 1)
    rows = torch.cat([keys[:, dy : dy + height] for dy in range(window_size)], 2)
    products = (queries @ rows.transpose(2, 3)).flatten(2)
    # From each row of products, keep the `window_size` bands that start at the query's own column.
    column, dy, dx = torch.meshgrid(
        *(torch.arange(n, device=keys.device) for n in (width, window_size, window_size)), indexing="ij"
    )
    band = ((column * window_size + dy) * (width + window_size - 1) + column + dx).flatten()
    return products.index_select(2, band).unflatten(2, (width, window_size * window_size)).permute(0, 3, 1, 2)
