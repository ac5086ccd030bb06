"""Coordinate, flow, descriptor and quaternion losses, as pure functions."""

from collections.abc import Sequence

import kornia
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sdpose.data.network_spec import LOG_PRECISION_RANGE, OUTPUT_STRIDE, REFINER_LOG_PRECISION, REFINER_SHEAR
from sdpose.geometry.objects import RigidObject
from sdpose.models.ccnet import make_bin_centers
from sdpose.models.refiner import CORRELATION_RADIUS

MIN_NEGATIVE_ANGLE_RAD = 0.5  # from this angle on, a view of the same object is a triplet's negative


def compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Return the mean of `values` under `weights` of the same shape; 0 if all weights are 0."""
    return (values * weights).sum() / weights.sum().clamp(min=1)


def compute_masked_cross_entropy(logits: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Return the mean binary cross-entropy of `logits` with the boolean `target`, where `mask` is True."""
    return compute_weighted_mean(F.binary_cross_entropy_with_logits(logits, target.float(), reduction="none"), mask)


def find_nearest_symmetric_target(
    points_obj: Tensor, box_from_obj: Tensor, predicted: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the symmetric ground-truth map `(B, 3, H, W)` nearest to `predicted`, and its L1 distance `(B,)`.

    `box_from_obj` `(B, S, 3, 4)` maps `points_obj` `(B, 3, H, W)`, in mm, to box units under each symmetry.
    `weights` is `(B, H, W)`.
    """
    variants = torch.einsum("bsij,bjhw->bsihw", box_from_obj[..., :3], points_obj) + box_from_obj[..., 3, None, None]
    distance, nearest = ((variants - predicted[:, None]).abs().mean(2) * weights[:, None]).sum((2, 3)).min(1)
    return variants[torch.arange(len(nearest), device=nearest.device), nearest], distance


def compute_coordinate_loss(logits: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """Return SD-Pose's equation 2: cross-entropy of `logits` `(B, N, C, H, W)` with soft labels.

    `target` is `(B, 3, H, W)` in box units, and `weights` `(B, H, W)`. Cross-entropy ignores how far a wrong bin is
    from the target, so the L1 error of the expected coordinate is added.
    """
    crop, row, column = weights.nonzero(as_tuple=True)
    log_probabilities = logits[crop, :, :-2, row, column].unflatten(2, (3, -1)).float().log_softmax(3)
    centers = make_bin_centers(log_probabilities.shape[3], logits.device)
    offsets = (target[crop, :, row, column][..., None] - centers)[:, None]
    labels = (-(offsets / (centers[1] - centers[0])).square().clamp(max=30)).softmax(3)
    losses = 8 * (log_probabilities.exp() * offsets).sum(3).abs() - (labels * log_probabilities).sum(3)
    return losses.sum((1, 2)) @ weights[crop, row, column] / len(logits)


def compute_mask_loss(logits: Tensor, visible_mask: Tensor, amodal_mask: Tensor) -> Tensor:
    """Return the cross-entropy of the last two channels of `logits` `(B, N, C, H, W)` with the masks `(B, H, W)`."""
    mask_logits = logits[:, :, -2:].float()
    target = torch.stack([visible_mask, amodal_mask], 1)[:, None].expand_as(mask_logits)
    return 4 * logits.shape[1] * F.binary_cross_entropy_with_logits(mask_logits, target)


def make_precision_factor(output: Tensor) -> Tensor:
    """Return `L` `(B, H, W, 2, 2)` from the refiner's `output`, such that `L @ flow_error` has unit covariance."""
    a, b = _get_log_diagonal(output).exp().unbind(1)
    return torch.stack([a, torch.zeros_like(a), output[:, REFINER_SHEAR] * b, b], -1).unflatten(-1, (2, 2))


def compute_flow_nll(output: Tensor, factor: Tensor, error: Tensor) -> Tensor:
    """Return the Laplace negative log-likelihood `(B, H, W)` of the flow `error` `(B, 2, H, W)` in pixels.

    `factor` is `make_precision_factor(output)`.
    """
    whitened = (factor * error.permute(0, 2, 3, 1)[..., None, :]).sum(-1)
    return (whitened.square().sum(-1) + 1e-4).sqrt() - _get_log_diagonal(output).sum(1)


def _get_log_diagonal(output: Tensor) -> Tensor:
    return output[:, REFINER_LOG_PRECISION].clamp(*LOG_PRECISION_RANGE)


def compute_pose_error(points: Tensor, factor: Tensor, error: Tensor) -> Tensor:
    """Return the error `(B, 6)` that the flow `error` `(B, 2, H, W)` causes in the weighted least-squares pose.

    The components are translation (2), scale and rotation (3), in pixels at the contour. `points` `(B, 3, H, W)` are
    centered, with norm about 1 at the contour, and `factor` `(B, H, W, 2, 2)` weights them. A loss on the result
    accounts for correlated errors of neighboring cells, which per-cell likelihoods do not.
    """
    x, y, z = points.unbind(1)
    one, zero = torch.ones_like(x), torch.zeros_like(x)
    rows = torch.stack([one, zero, x, zero, z, -y, error[:, 0], zero, one, y, -z, zero, x, error[:, 1]], -1)
    whitened = (factor[..., None] * rows.unflatten(-1, (2, 7))[..., None, :, :]).sum(-2).flatten(1, 3)
    normal = whitened.mT @ whitened
    return torch.linalg.solve_ex(normal[:, :6, :6] + 0.1 * torch.eye(6, device=x.device), normal[:, :6, 6]).result


def compute_matching_loss(correlation: Tensor, flow: Tensor) -> Tensor:
    """Return the cross-entropy `(B, H, W)` of `correlation` `(B, 49, H, W)` with the ground-truth `flow`.

    `flow` is `(B, 2, H, W)` in pixels. Its label is bilinear over the four nearest cells.
    """
    offsets = torch.arange(-CORRELATION_RADIUS, CORRELATION_RADIUS + 1, device=flow.device)[:, None, None]
    x_weights, y_weights = (1 - (flow[:, :, None] / OUTPUT_STRIDE - offsets).abs()).clamp(min=0).unbind(1)
    return -((y_weights[:, :, None] * x_weights[:, None]).flatten(1, 2) * correlation.float().log_softmax(1)).sum(1)


def compute_descriptor_losses(
    queries: Tensor, templates: Tensor, angles: Tensor, same_object: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the pair and triplet terms of equation 8 of Papaioannidis et al.

    `queries` and `templates` are descriptors `(B, D)`, matched by row. `angles` (radians) and `same_object` are
    `(B, B)`.
    """
    squared_distances = (queries[:, None] - templates).square().sum(2)
    # Retrieval depends on close pairs, so a pair's weight decreases with its angle.
    pair_loss = ((squared_distances - angles) / (angles + 0.25)).square()[same_object].mean()
    hardest_negative = squared_distances.masked_fill(same_object & (angles < MIN_NEGATIVE_ANGLE_RAD), 1e4).amin(1)
    return pair_loss, ((squared_distances.diagonal() + 1e-6).sqrt() / (hardest_negative.sqrt() + 0.01)).mean()


def matrix_to_quaternion(R: Tensor) -> Tensor:
    """Convert rotation matrices `R` `(..., 3, 3)` to unit quaternions `(..., 4)`."""
    return F.normalize(kornia.geometry.rotation_matrix_to_quaternion(R), dim=-1)


def compute_symmetric_quaternions(R: Tensor, label: Tensor, objects: Sequence[RigidObject]) -> Tensor:
    """Return the quaternions `(B, S, 4)` equivalent to `R` `(B, 3, 3)` under the symmetries of `objects[label]`.

    Objects with fewer than S symmetries repeat theirs.
    """
    symmetries = [objects[index].symmetries[:, :3, :3] for index in label.tolist()]
    indices = np.arange(max(map(len, symmetries)))
    padded = np.array([rotations[indices % len(rotations)] for rotations in symmetries])
    return matrix_to_quaternion(R[:, None] @ R.new_tensor(padded))


def compute_quaternion_loss(predicted: Tensor, targets: Tensor) -> Tensor:
    """Return equation 6 of Papaioannidis et al. for `predicted` `(B, 4)` and the nearest of ±`targets` `(B, S, 4)`."""
    return (2 - 2 * (targets * predicted[:, None]).sum(2).abs().amax(1)).mean()


def compute_quaternion_angles(targets: Tensor, others: Tensor) -> Tensor:
    """Return the angles `(B, N)` in radians from the nearest of `targets` `(B, S, 4)` to `others` `(N, 4)`."""
    return 2 * (targets @ others.T).abs().amax(1).clamp(max=1).arccos()
