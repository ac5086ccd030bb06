import numpy as np

from sdpose.geometry.texture import Texture, pack_textures


def test_pack_textures_preserves_sampled_colors(rng):
    shapes = [(5, 9, 3), (30, 4, 3), (1, 1, 3), (16, 16, 3), (7, 40, 3)]
    textures = [Texture(rng.random((20, 2)), rng.integers(256, size=shape, dtype=np.uint8)) for shape in shapes]
    expected = np.vstack([texture.sample_colors(texture.uv, np.ones(20)) for texture in textures])
    atlas = pack_textures(textures)
    assert np.allclose(atlas.sample_colors(atlas.uv, np.ones(100)), expected)


def test_from_palette_reproduces_vertex_colors(rng):
    colors = rng.integers(256, size=(50, 3)) / 255
    texture = Texture.from_palette(colors)
    assert np.allclose(texture.sample_colors(texture.uv, np.ones(50)), colors)


def test_fill_unused_texels_keeps_chart_and_removes_background(rng):
    image = np.zeros((64, 80, 3), np.uint8)
    image[15:49, 19:61] = rng.integers(100, 200, (34, 42, 3))
    uv, faces = np.array([[0.25, 0.25], [0.75, 0.25], [0.75, 0.75], [0.25, 0.75]]), np.array([[0, 1, 2], [0, 2, 3]])
    filled = Texture(uv, image).fill_unused_texels(faces).image
    assert np.array_equal(filled[16:48, 20:60], image[16:48, 20:60]) and filled.min() >= 100
