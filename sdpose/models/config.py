"""Architecture options. This module imports no PyTorch, so that reading a config is fast."""

from dataclasses import dataclass, field

from sdpose.errors import InputError

SEMANTIC_VIEWS = ("rgb", "gray", "sketch", "edge", "translated")
DESCRIPTOR_KERNEL_SIZES = (8, 5, 3)


@dataclass
class PoseNetConfig:
    """The architecture of `PoseNet`: the config keys `net.*`."""

    trunk: str = "resnet34.tv_in1k"  # the backbone's timm name
    size: int = 96  # crop size in pixels; the output maps have stride 4
    bins: int = 32  # coordinate bins per axis
    width: int = 64  # channel count of CNet's last layers
    views: list[str] = field(default_factory=lambda: list(SEMANTIC_VIEWS))
    fusion: str = "canet"  # or "constant", for equal view weights
    ensemble: bool = True  # combine the branches with CENet

    def __post_init__(self) -> None:
        if not self.views or not set(self.views) <= set(SEMANTIC_VIEWS):
            raise InputError(f"net.views is {self.views}; choose from {', '.join(SEMANTIC_VIEWS)}")
        if self.fusion not in ("canet", "constant"):
            raise InputError(f"net.fusion is {self.fusion}; choose canet or constant")
        if self.size % 32:
            raise InputError(f"net.size is {self.size}; choose a multiple of 32")

    @property
    def branches(self) -> list[str]:
        """The names of the output branches. The last one is the final prediction."""
        if len(self.views) == 1:
            return list(self.views)
        return [*self.views, "fused", "ensemble"] if self.ensemble else [*self.views, "fused"]
