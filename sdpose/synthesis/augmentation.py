"""Albedo, lighting and camera randomization, batched on the device. Radiance is the square of a pixel value.

Each constant is the range of one random parameter. A range that starts below 0 is a strength: see `sample_strength`.
"""

import kornia
import torch
import torch.nn.functional as F
from torch import Tensor

from sdpose.synthesis.tensors import (
    apply_gaussian_blur,
    sample_bernoulli,
    sample_log_uniform,
    sample_smooth_noise,
    sample_strength,
    sample_uniform,
    to_device,
    transform_channels,
)

LUMA_WEIGHTS = (0.299, 0.587, 0.114)
CHANNEL_GAIN = (0.88, 1.12)

ALBEDO_SATURATION = (0.8, 1.7)
ALBEDO_HUE_STD_RAD = 0.17
ALBEDO_BLUR_SIGMA_PX = (1, 6)
ALBEDO_SMOOTHING = (-0.4, 0.8)  # negative values sharpen
STAIN_STRENGTH = (-0.1, 0.1)
DECAL_THRESHOLD = (0.4, 8)  # on a product of two noise fields; most samples have no decal
BUMP_STRENGTH = (-0.12, 0.12)

MEAN_LIGHT_DIRECTION = (0, -0.9, -0.45)  # above and in front of the object, in the camera frame
LIGHT_DIRECTION_STD = 0.7
HEADLIGHT_PROBABILITY = 0.2  # of lights at the camera, such as a ring light, and almost no ambient light
LIGHT_FALLOFF = (-0.3, 0.45)  # of the logarithm of a near light across the object
LIGHT_WRAP = (0, 0.3)  # area lights reach past the terminator
AMBIENT_LIGHT = (0.03, 0.9)
GROUND_REFLECTANCE = (0, 0.45)
GROUND_TINT = (0.3, 1.7)
SHADOW_SHARPNESS = (1, 5)
SHADOW_STRENGTH = (-0.6, 0.7)
AMBIENT_OCCLUSION_EXPONENT = (0.2, 3)
LIGHT_MOTTLE_STRENGTH = (-0.15, 0.2)
SPECULAR_EXPONENT = (6, 300)
SPECULAR_STRENGTH = (0.01, 1.5)
OBJECT_EXPOSURE = (0.5, 1.9)
MIN_REFLECTANCE = (0, 0.008)
FRESNEL_STRENGTH = (-0.3, 0.5)

WARMTH = (0.87, 1.35)  # indoor light is usually warmer than a mesh's colors assume
CAMERA_GAIN = (0.45, 1.7)
LENS_BLUR_SIGMA = (0.45, 0.95)  # in sensor pixels
GAMMA = (0.42, 0.68)
NOISE_STD_ROOT = (0, 0.15)
DETAIL_SIGMA = (0.8, 1.6)  # in sensor pixels
SHARPENING_STRENGTH = (-0.4, 1.3)
CHROMA_BLUR_STRENGTH = (0, 1)
CAMERA_HUE_STD_RAD = 0.12
CAMERA_SATURATION = (0.8, 1.25)
BLACK_LEVEL = (-0.04, 0.04)
GRAY_CAMERA_PROBABILITY = 0.14
JPEG_FRACTION = 0.3
JPEG_QUALITY = (20, 90)  # lower than a camera's, because crops magnify its artifacts


def compute_luma(image: Tensor) -> Tensor:
    """Convert RGB `(B, 3, H, W)` to luma `(B, 1, H, W)`."""
    return transform_channels(to_device(LUMA_WEIGHTS, image.device).expand(len(image), 1, 3), image)


def make_saturation_matrix(factor: Tensor) -> Tensor:
    """Return the color matrices `(B, 3, 3)` that scale saturation by `factor` `(B, 1, 1, 1)`."""
    gray = to_device(LUMA_WEIGHTS, factor.device).expand(3, 3)
    return torch.lerp(gray, torch.eye(3, device=factor.device), factor[:, 0])


def sample_hue_matrix(like: Tensor, std_rad: float) -> Tensor:
    """Sample rotations `(B, 3, 3)` of RGB space about the gray axis, with a standard deviation of `std_rad`."""
    generator = to_device([[0, -1, 1], [1, 0, -1], [-1, 1, 0]], like.device) / 3**0.5
    angle = std_rad * torch.randn(len(like), 1, 1, device=like.device)
    return torch.eye(3, device=like.device) + angle.sin() * generator + (1 - angle.cos()) * (generator @ generator)


def sample_colors(like: Tensor) -> Tensor:
    """Sample sRGB paint colors `(B, 3, 1, 1)`. A quarter are gray, like most unpainted parts."""
    gray, color = sample_uniform(like, 0.2, 1), sample_uniform(like, 0.05, 1, 3)
    return torch.lerp(gray, color, sample_uniform(like, -0.5, 1.5).clamp(0, 1))


def jitter_albedo(albedo: Tensor) -> Tensor:
    """Change the saturation, hue and gains of `albedo` `(B, 3, H, W)` by about the color error of a scan."""
    matrix = make_saturation_matrix(sample_log_uniform(albedo, *ALBEDO_SATURATION))
    matrix = matrix * sample_uniform(albedo, *CHANNEL_GAIN, 3)[..., 0]
    return transform_channels(sample_hue_matrix(albedo, ALBEDO_HUE_STD_RAD) @ matrix, albedo).clamp_(0, 1)


def paint_albedo(albedo: Tensor, color: Tensor) -> Tensor:
    """Give `albedo` `(B, 3, H, W)` the `color` `(B, 3, 1, 1)`, keeping its relative luma."""
    luma = compute_luma(albedo)
    return color / luma.amax((2, 3), keepdim=True).clamp(min=0.05) * luma


def perturb_surface(albedo: Tensor, normal: Tensor, coverage: Tensor) -> tuple[Tensor, Tensor]:
    """Randomize the fine detail of `albedo` and `normal` `(B, 3, H, W)`, which a real object need not share."""
    premultiplied = torch.cat([albedo * coverage, coverage], 1)
    blurred = apply_gaussian_blur(premultiplied, sample_log_uniform(albedo, *ALBEDO_BLUR_SIGMA_PX))
    blurred = blurred[:, :3] / blurred[:, 3:].clamp(min=1e-3)
    albedo = torch.lerp(albedo, blurred, sample_uniform(albedo, *ALBEDO_SMOOTHING))
    stains, bumps = sample_smooth_noise(albedo, 28, 4).split([1, 3], 1)
    albedo = (albedo * (1 + sample_strength(albedo, *STAIN_STRENGTH) * stains)).clamp_(0, 1)
    # Labels, print and scratches that the mesh lacks.
    is_decal = stains * sample_smooth_noise(albedo, 5).relu() > sample_uniform(albedo, *DECAL_THRESHOLD)
    albedo = torch.where(is_decal, sample_uniform(albedo, 0, 1), albedo)
    return albedo, torch.addcmul(normal, bumps, sample_strength(albedo, *BUMP_STRENGTH))


def shade_surface(albedo: Tensor, normal: Tensor, cam_from_obj: Tensor) -> tuple[Tensor, Tensor]:
    """Shade `albedo` `(B, 3, H, W)` under three random directional lights and an ambient hemisphere.

    `normal` is in the object frame, scaled by the unoccluded fraction of the hemisphere; `cam_from_obj` is `(B, 3, 3)`.
    Returns the radiance, and the Fresnel reflectance `(B, 1, H, W)` with which the surface mirrors its background.
    """
    count, device = len(albedo), albedo.device
    openness = normal.square().sum(1, keepdim=True).sqrt_().clamp_(0.05, 1)
    # The fourth direction is the ambient hemisphere's zenith.
    lights = torch.randn(count, 4, 3, device=device) * LIGHT_DIRECTION_STD + to_device(MEAN_LIGHT_DIRECTION, device)
    eye = to_device([0, 0, -1], device).expand(count, 1, 3)
    is_headlight = sample_bernoulli(albedo, HEADLIGHT_PROBABILITY)
    lights = F.normalize(torch.where(is_headlight[:, 0], eye + 0.2 * lights, lights), dim=2)
    directions = torch.cat([lights, F.normalize(lights[:, :2] + eye, dim=2), eye], 1) @ cam_from_obj
    direct, upward, halfway, facing = transform_channels(directions, normal / openness).split([3, 1, 2, 1], 1)

    power = sample_uniform(albedo, 0, 1, 3).square()[..., 0].mT
    power = power * sample_uniform(albedo, *CHANNEL_GAIN, 9).view(count, 3, 3)
    irradiance = transform_channels(power, (direct + sample_uniform(albedo, *LIGHT_WRAP)).clamp_(min=0))
    ambient = sample_log_uniform(albedo, *AMBIENT_LIGHT) * torch.where(is_headlight, 0.1, 1)
    ground = sample_uniform(albedo, *GROUND_REFLECTANCE) * sample_uniform(albedo, *GROUND_TINT, 3)
    irradiance += torch.addcmul(ambient * (1 + ground) / 2, ambient * (1 - ground) / 2, upward)
    attenuation = _sample_attenuation(openness)

    specular = torch.exp(sample_log_uniform(albedo, *SPECULAR_EXPONENT) * (halfway - 1).clamp_(-0.25, 0))
    specular = transform_channels(power[..., :2] * sample_log_uniform(albedo, *SPECULAR_STRENGTH)[..., 0], specular)
    mean_irradiance = 0.6 * power.sum(2).mean(1).view(-1, 1, 1, 1) + 0.7 * ambient
    exposure = sample_log_uniform(albedo, *OBJECT_EXPOSURE) / mean_irradiance
    reflectance = albedo.square() + sample_uniform(albedo, *MIN_REFLECTANCE)
    radiance = torch.addcmul(specular, reflectance, irradiance).mul_(attenuation * exposure)
    return radiance, (1 - facing.abs()).square_().square_() * sample_strength(albedo, *FRESNEL_STRENGTH)


def _sample_attenuation(openness: Tensor) -> Tensor:
    """The fraction of light `(B, 1, H, W)` after cast shadows, ambient occlusion, mottling and falloff."""
    lit = torch.sigmoid(sample_uniform(openness, *SHADOW_SHARPNESS) * (sample_smooth_noise(openness, 4) + 0.6))
    shadow = 1 - sample_strength(openness, *SHADOW_STRENGTH) * (1 - lit)
    occlusion = sample_uniform(openness, *AMBIENT_OCCLUSION_EXPONENT) * openness.log()
    mottle = sample_strength(openness, *LIGHT_MOTTLE_STRENGTH) * sample_smooth_noise(openness, 14)
    falloff = sample_strength(openness, *LIGHT_FALLOFF) * sample_smooth_noise(openness, 2)
    return shadow * torch.exp(occlusion + mottle + falloff)


def simulate_camera(radiance: Tensor, max_pixel_size: float) -> Tensor:
    """Apply random blur, gain, white balance, gamma, noise, sharpening and JPEG compression to linear `radiance`.

    `radiance` is `(B, 3, H, W)`. Some cameras are monochrome.
    `max_pixel_size` is the largest simulated sensor pixel, in output pixels. Returns RGB in [0, 1].
    """
    device = radiance.device
    pixel_size = sample_log_uniform(radiance, 0.35 * max_pixel_size, max_pixel_size)
    warmth = sample_log_uniform(radiance, *WARMTH) ** to_device([1, 0.3, -1], device)[:, None, None]
    gain = sample_log_uniform(radiance, *CAMERA_GAIN) * sample_uniform(radiance, *CHANNEL_GAIN, 3) * warmth
    blurred = apply_gaussian_blur(radiance, pixel_size * sample_uniform(radiance, *LENS_BLUR_SIGMA))
    image = blurred.mul_(gain).clamp_(1e-5, 1).log_().mul_(sample_uniform(radiance, *GAMMA)).exp_()
    noise_cell_count = int(image.shape[-1] / (1 + max(max_pixel_size - 1, 0) * float(torch.rand(()))))
    image.addcmul_(sample_smooth_noise(image, noise_cell_count, 3), sample_uniform(image, *NOISE_STD_ROOT).square())

    # Cameras sharpen luma, and store chroma at a lower resolution.
    detail = image - apply_gaussian_blur(image, pixel_size * sample_uniform(image, *DETAIL_SIGMA))
    to_luma = make_saturation_matrix(torch.zeros_like(pixel_size))
    image += transform_channels(to_luma * sample_strength(image, *SHARPENING_STRENGTH)[:, 0], detail)
    to_chroma = torch.eye(3, device=device) - to_luma
    image -= transform_channels(to_chroma * sample_uniform(image, *CHROMA_BLUR_STRENGTH)[:, 0], detail)

    hue = sample_hue_matrix(image, CAMERA_HUE_STD_RAD)
    saturation = sample_uniform(image, *CAMERA_SATURATION) * ~sample_bernoulli(image, GRAY_CAMERA_PROBABILITY)
    image = transform_channels(hue @ make_saturation_matrix(saturation), image).clamp_(0, 1)
    return _compress_jpeg(kornia.enhance.adjust_brightness(image, sample_uniform(image, *BLACK_LEVEL).flatten()))


def _compress_jpeg(image: Tensor) -> Tensor:
    """Compress a random `JPEG_FRACTION` of `image` `(B, 3, H, W)`, in place."""
    indices = (torch.rand(len(image)) < JPEG_FRACTION).nonzero()[:, 0].to(image.device, non_blocking=True)
    if len(indices):
        quality = torch.empty(len(indices)).uniform_(*JPEG_QUALITY)
        image[indices] = kornia.enhance.jpeg_codec_differentiable(image[indices], quality).clamp_(0, 1)
    return image
