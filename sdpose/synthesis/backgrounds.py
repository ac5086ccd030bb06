"""Background images: the user's own, and generated ones."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from sdpose.errors import InputError
from sdpose.io.images import list_images, read_image

BACKGROUND_SIZE_PX = 256  # small, so that backgrounds are as sharp as objects
GENERATED_SIZE_PX = 448
SHAPE_COUNT = (15, 300)
MAX_FILE_COUNT = 5000  # 1 GB when decoded


class Backgrounds:
    """The images in `directory` plus a quarter as many generated ones, or only generated ones. Loads on demand."""

    def __init__(self, directory: Path | None, seed: int) -> None:
        paths = [] if directory is None else list_images(directory)
        if directory is not None and not paths:
            raise InputError(f"{directory} contains no images; give the directory that directly contains them")
        self.seed = seed
        self.paths = [paths[index] for index in np.random.default_rng(seed).permutation(len(paths))[:MAX_FILE_COUNT]]

    def __len__(self) -> int:
        return len(self.paths) + max(len(self.paths) // 4, 256 - 3 * len(self.paths))

    def __getitem__(self, index: int) -> np.ndarray:
        if index < len(self.paths):
            image = read_image(self.paths[index])
        else:
            image = generate_background(np.random.default_rng([self.seed, index]))
        return cv2.resize(image, (BACKGROUND_SIZE_PX,) * 2, interpolation=cv2.INTER_AREA)

    def load_all(self) -> np.ndarray:
        """Return every background as RGB uint8 `(N, S, S, 3)`, where S is `BACKGROUND_SIZE_PX`."""
        with ThreadPoolExecutor(4) as pool:
            return np.stack(list(pool.map(self.__getitem__, range(len(self)))))


def generate_background(rng: np.random.Generator) -> np.ndarray:
    """Draw a dead-leaves image `(S, S, 3)` of rectangles, ellipses, curves and text, like a cluttered desk."""
    size = GENERATED_SIZE_PX
    palette = rng.uniform(0, 1, (10, 1)) + rng.normal(0, rng.uniform(0.05, 0.4), (10, 3))
    palette = 255 * np.vstack([palette.clip(0, 1), [0.05] * 3, [0.95] * 3])
    image = np.full((size, size, 3), palette[0], np.uint8)
    count = int(np.exp(rng.uniform(*np.log(SHAPE_COUNT))))
    radii = np.sort(5 / rng.uniform(0.025, 1, count))[::-1]
    for radius, kind, color in zip(
        radii, rng.integers(6, size=count), rng.choice(palette, count).tolist(), strict=True
    ):
        x, y = rng.integers(size, size=2).tolist()
        box = (x, y), rng.uniform(radius, 4 * radius, 2).tolist(), rng.uniform(0, 180)
        if kind < 3:
            cv2.fillPoly(image, [cv2.boxPoints(box).astype(np.int32)], color, cv2.LINE_AA)
        elif kind == 3:
            cv2.ellipse(image, box, color, -1, cv2.LINE_AA)
        elif kind == 4:
            cv2.ellipse(image, ((x, y), (9 * radius, 5 * radius), box[2]), color, int(rng.integers(1, 4)), cv2.LINE_AA)
        else:
            text = "".join(map(chr, rng.integers(65, 123, 8)))
            cv2.putText(image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, min(radius / 12, 3), color, 2, cv2.LINE_AA)
    shading = 0.9 + sum(cv2.resize(rng.normal(0, 0.4 / n**0.5, (n, n)), (64, 64)) for n in (4, 16, 64))
    return cv2.multiply(image, cv2.resize(np.dstack([shading] * 3).astype(np.float32), (size, size)), dtype=cv2.CV_8U)
