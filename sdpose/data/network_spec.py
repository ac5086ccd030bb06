"""The contract between training, ONNX export and inference: crop sizes, input names and channel layouts.

Trained weights depend on every value here. The module has no dependencies, so both PyTorch and NumPy code import it.
"""

REFINER_CROP_SIZE = 96  # pixels per side
TEMPLATE_SIZE = 64  # pixels per side of the descriptor network's input
OUTPUT_STRIDE = 4  # crop pixels per cell of a dense output
OUTPUT_GRID_SLICE = slice(OUTPUT_STRIDE // 2, None, OUTPUT_STRIDE)  # the crop rows and columns at the cell centers

# Stored in the ONNX files, by network name.
ONNX_INPUT_NAMES: dict[str, tuple[str, ...]] = {
    "detector": ("image",),
    "pose": ("rgb", "label"),
    "pose_rgb": ("rgb", "label"),
    "refiner": ("photo", "render"),
    "translator": ("image",),
    "descriptor": ("picture",),
}
WEIGHT_SOURCES = {"pose_rgb": "pose"}  # graphs whose weights are external data in another network's file

# Channels of the rasterizer's G-buffer.
GBUFFER_ALBEDO = slice(0, 3)
GBUFFER_NORMAL = slice(3, 6)
GBUFFER_COVERAGE = slice(6, 7)
GBUFFER_POINT = slice(7, 10)
GBUFFER_CHANNEL_COUNT = 10

REFINER_INPUT_CHANNEL_COUNT = 7  # the G-buffer's albedo, normal and coverage

# Channels of the refiner's output, per cell.
REFINER_FLOW = slice(0, 2)  # displacement from the rendering to the image
REFINER_LOG_PRECISION = slice(2, 4)  # log of the diagonal of the flow's triangular whitening matrix
REFINER_SHEAR = 4  # off-diagonal term of that matrix
REFINER_VISIBLE = 5  # logit that the surface point is visible in the image
REFINER_ALIGNED = 6  # logit that the rendering is already aligned with the image
REFINER_OUTPUT_CHANNEL_COUNT = 7
LOG_PRECISION_RANGE = (-4, 3)  # the log precision is clamped to this range before exponentiation
