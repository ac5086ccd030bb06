"""The template database: descriptors and contours of each mesh's clean renders."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sdpose.geometry.objects import RigidObject
from sdpose.inference.backends.interface import Network
from sdpose.render.reference import TEMPLATE_DISTANCE_DIAMETERS, render_template

MAX_BATCH_SIZE = 64
_CONTOUR_DIRECTIONS = np.exp(2j * np.pi * np.arange(16) / 16).view(float).reshape(-1, 2)


def compute_descriptors(network: Network, clean_crops: Sequence[np.ndarray]) -> np.ndarray:
    """Return the descriptors `(N, D)` that `network` computes for `clean_crops`, each `(S, S, C)` in [0, 1]."""
    return network(picture=np.stack([crop.transpose(2, 0, 1) for crop in clean_crops]))[0]


@dataclass(frozen=True)
class Templates:
    """Templates of every object under the same `rotations` `(T, 3, 3)`, which keep the object axis `up` upright."""

    rotations: np.ndarray
    up: np.ndarray
    descriptors: list[np.ndarray] = field(default_factory=list)  # (T, D) per object
    contours: list[np.ndarray] = field(default_factory=list)  # (T, 16, 2) per object, in diameters

    def add_object(self, obj: RigidObject, network: Network, channel_count: int) -> Templates:
        """Return a copy with `obj`'s templates, rendered with `channel_count` channels and encoded by `network`."""
        descriptors = [
            compute_descriptors(network, [render_template(obj, R)[..., :channel_count] for R in batch])
            for batch in np.array_split(self.rotations, len(self.rotations) // MAX_BATCH_SIZE + 1)
        ]
        points = (obj.require_mesh().support_points - obj.center) / obj.diameter @ self.rotations.mT
        xy = points[..., :2] / (1 + points[..., 2:] / TEMPLATE_DISTANCE_DIAMETERS)
        contours = np.take_along_axis(xy, (xy @ _CONTOUR_DIRECTIONS.T).argmax(1)[..., None], 1)
        return replace(
            self, descriptors=[*self.descriptors, np.concatenate(descriptors)], contours=[*self.contours, contours]
        )

    def as_bytes(self) -> bytes:
        """Return the content of `templates.npz`, with descriptors and contours in float16."""
        buffer = io.BytesIO()
        descriptors = np.array(self.descriptors, np.float16)
        contours = np.array(self.contours, np.float16)
        np.savez_compressed(buffer, rotations=self.rotations, up=self.up, descriptors=descriptors, outlines=contours)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Templates:
        """Parse the `content` of a `templates.npz`."""
        arrays = np.load(io.BytesIO(content), allow_pickle=False)
        descriptors, contours = (list(arrays[key].astype(np.float32)) for key in ("descriptors", "outlines"))
        return cls(arrays["rotations"], arrays["up"], descriptors, contours)
