"""`sdpose.geometry.pose_optimization.solve_pose_update` for a batch of flow fields on a PyTorch device."""

import torch
from torch import Tensor

from sdpose.geometry.pose_optimization import CAUCHY_SCALE_SQUARED, GAUSS_NEWTON_STEP_COUNT, RELATIVE_DAMPING


def solve_flow_updates(
    points: Tensor, flow: Tensor, whitening: Tensor, weights: Tensor, focal: Tensor, centers: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the rotations, translations and information matrices that best move `points` `(B, N, 3)` by `flow`.

    `flow` `(B, N, 2)` is in pixels of cameras with `focal` `(B,)`. `whitening` `(B, N, 2, 2)` and `weights` `(B, N)`
    are as in `ReprojectionResiduals`, and the increments rotate about `centers` `(B, 3)`.
    """
    identity = torch.eye(6, dtype=points.dtype, device=points.device)
    targets = points[..., :2] / points[..., 2:] + flow / focal[:, None, None]
    whitening = whitening * focal[:, None, None, None]
    R, t = identity[:3, :3].expand(len(points), 3, 3), torch.zeros_like(centers)
    for step in range(GAUSS_NEWTON_STEP_COUNT):
        moved = points @ R.mT + t[:, None]
        xy, z = moved[..., :2] / moved[..., 2:], moved[..., None, 2:]
        residuals = whitening @ (targets - xy)[..., None]
        gradients = torch.cat([whitening, -whitening @ xy[..., None]], 3) / z
        torques = torch.linalg.cross((moved - centers[:, None])[:, :, None], gradients)
        scales = weights / (1 + (step > 0) * residuals.square().sum((2, 3)) / CAUCHY_SCALE_SQUARED)
        rows = (torch.cat([gradients, torques, residuals], 3) * scales.sqrt()[..., None, None]).flatten(1, 2)
        information, right_hand_side = (rows[..., :6].mT @ rows).split([6, 1], 2)
        damped = information * (1 + RELATIVE_DAMPING * identity) + 1e-12 * identity
        translation, rotvec = torch.linalg.solve_ex(damped, right_hand_side).result[..., 0].split(3, 1)
        rotation = _convert_rotvecs(rotvec, identity[:3, :3])
        R, t = rotation @ R, (rotation @ (t - centers)[..., None])[..., 0] + centers + translation
        centers = centers + translation
    return R, t, information


def _convert_rotvecs(rotvecs: Tensor, identity: Tensor) -> Tensor:
    """Return the rotation matrices `(B, 3, 3)` of `rotvecs` `(B, 3)`. Unlike kornia's, they are exact near 0."""
    skew = torch.linalg.cross(identity[None], rotvecs[:, None])
    half_turns = rotvecs.norm(dim=1)[:, None, None] / torch.pi
    return identity + half_turns.sinc() * skew + (half_turns / 2).sinc().square() / 2 * skew @ skew
