import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from sdpose import InputError, read_image
from sdpose.io.images import DepthImageError, list_images, read_image_header


@pytest.fixture
def pixels(rng):
    return rng.choice(np.uint8([0, 90, 200]), (12, 16, 3))


@pytest.mark.parametrize(
    ("name", "mode"), [("a.png", "RGB"), ("a.png", "RGBA"), ("a.png", "P"), ("é b.TIFF", "RGB"), ("a.webp", "RGB")]
)
def test_read_image_returns_same_pixels_for_every_format(name, mode, pixels, tmp_path):
    image = Image.fromarray(pixels)
    (image.quantize(27) if mode == "P" else image.convert(mode)).save(tmp_path / name, lossless=True)
    assert np.array_equal(read_image(tmp_path / name), pixels)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("gray", [False, True])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_read_image_converts_grayscale_and_16_bit_to_rgb_uint8(name, gray, scale, pixels, tmp_path):
    cv2.imwrite(str(tmp_path / name), (pixels[..., 0] if gray else pixels[..., ::-1]) * scale)
    assert np.array_equal(read_image(tmp_path / name), pixels[..., [0, 0, 0]] if gray else pixels)


@pytest.mark.parametrize("side", [10_001, 20_000])
def test_read_image_rejects_oversized_image_before_decoding(side, tmp_path):
    (tmp_path / "a.png").write_bytes(b"P5 %d %d 255\n" % (side, side))
    with pytest.raises(InputError, match="100 megapixels"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize("gray", [False, True])
@pytest.mark.parametrize(
    ("name", "scale"),
    [
        ("a.png", np.uint16(4)),
        ("a.png", np.uint16(16)),
        ("a.tif", np.uint16(16)),
        ("a.png", np.uint16(64)),
        ("a.tif", np.float32(1 / 255)),
        ("a.tif", np.float32(1)),
        ("a.tif", np.float64(16)),
    ],
)
def test_read_image_scales_10_to_14_bit_and_float_samples(name, scale, gray, demo_sample, tmp_path):
    pixels = demo_sample[0][::4, ::4]
    cv2.imwrite(str(tmp_path / name), (pixels[..., 0] if gray else pixels[..., ::-1]) * scale)
    assert np.array_equal(read_image(tmp_path / name), pixels[..., [0, 0, 0]] if gray else pixels)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("name", "bit_depth"), [("a.png", 8), ("a.png", 16), ("a.tif", 8), ("a.tif", 16)])
def test_read_image_applies_orientation_once(name, bit_depth, orientation, pixels, tmp_path):
    expected = Image.fromarray(pixels[..., 0])
    exif = expected.getexif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels[..., 0] * (np.uint16(257) if bit_depth == 16 else 1)).save(tmp_path / name, exif=exif)
    assert np.array_equal(read_image(tmp_path / name)[..., 0], ImageOps.exif_transpose(expected))
    assert read_image_header(tmp_path / name)[:2] == ((16, 12), orientation)


@pytest.mark.parametrize("has_holes", [False, True])
@pytest.mark.parametrize(("name", "dtype", "mm_per_unit"), [("a.png", np.uint16, 1), ("a.tif", np.float32, 1000)])
def test_read_image_refuses_depth_image_by_content(name, dtype, mm_per_unit, has_holes, rng, tmp_path):
    depth = np.linspace(900, 600, 120)[:, None] + rng.normal(0, 1.5, (120, 160))
    depth[40:80, 60:100] = 450
    depth[:, :10] *= not has_holes
    cv2.imwrite(str(tmp_path / name), (depth / mm_per_unit).astype(dtype))
    with pytest.raises(DepthImageError, match="--depth"):
        read_image(tmp_path / name)


def test_read_image_accepts_noisy_low_contrast_12_bit_grayscale(rng, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), rng.poisson(1500, (120, 160)).astype(np.uint16))
    assert read_image(tmp_path / "a.png").mean() == pytest.approx(1500 / 16, abs=1)


@pytest.mark.parametrize(
    "names",
    [
        ["1.jpg", "2.jpg", "10.jpg"],
        ["a9_2.png", "a9_10.png", "a10_1.png", "b.png"],
        ["9.5.png", "10.25.png", "10.5.png", "11.png"],
    ],
)
def test_list_images_sorts_numbers_by_value(names, tmp_path):
    for name in [*names, ".hidden.png", "notes.txt"]:
        (tmp_path / name).touch()
    assert [path.name for path in list_images(tmp_path)] == names
