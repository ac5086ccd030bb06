"""The training loop of every stage: seeded, resumable, and limited by a sample count or a duration."""

import time
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.tensorboard import SummaryWriter
from torchvision.utils import make_grid
from tqdm import tqdm

from sdpose.errors import InputError
from sdpose.training.checkpoint import Progress, load_checkpoint, save_checkpoint
from sdpose.training.config import Schedule
from sdpose.training.device import describe_hardware, select_compute_dtype
from sdpose.training.distributed import broadcast_from_rank_zero, get_rank, get_world_size
from sdpose.training.optimizers import make_optimizers
from sdpose.training.stages.base import Stage

CHECKPOINT_INTERVAL_SECONDS = 60
LOG_INTERVAL_STEPS = 5
WARMUP_STEPS = 60
MAX_GRADIENT_NORM = 10.0
MAX_NON_FINITE_STEPS = 20  # consecutive


def train_stage(
    stage: Stage, path: Path, schedule: Schedule, seconds: float | None, seed: int, device: torch.device
) -> Progress:
    """Train `stage` for `seconds`, or for `schedule.samples` if that is None, resuming from the checkpoint `path`.

    A step with non-finite gradients is skipped. `MAX_NON_FINITE_STEPS` in a row raise `InputError`.
    """
    stage.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizers = make_optimizers(stage, schedule.rate, stage.get_pretrained_parameters(), select_compute_dtype(device))
    peak_rates = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
    progress = load_checkpoint(path, stage, optimizers) if path.exists() else Progress()
    if progress.fraction >= 1:
        return progress
    progress.hardware = describe_hardware(device)
    model = DistributedDataParallel(stage, find_unused_parameters=True) if get_world_size() > 1 else stage
    initial_buffers = [buffer.clone() for buffer in stage.buffers()]
    non_finite_count = 0
    with closing(_StageLogger(path, progress)) as logger:
        checkpoint_time = step_time = broadcast_from_rank_zero(time.monotonic())
        while progress.fraction < 1:
            # Each step has its own seed, so a resumed run samples the same batches as an uninterrupted one.
            rng = np.random.default_rng([seed, zlib.crc32(path.stem.encode()), progress.steps, get_rank()])
            torch.manual_seed(int(rng.integers(2**62)))
            for group, peak_rate in peak_rates:
                group["lr"] = peak_rate * compute_lr_multiplier(progress)
            losses = model(schedule.batch, rng)
            if _update_parameters(stage, losses, optimizers):
                non_finite_count = 0
            else:
                non_finite_count += 1
                _repair_buffers(stage, initial_buffers)

            now = broadcast_from_rank_zero(time.monotonic())
            _advance_progress(progress, schedule, seconds, max(now - step_time, 0))
            step_time = now
            finished = progress.fraction >= 1
            if non_finite_count >= MAX_NON_FINITE_STEPS or (finished and non_finite_count == progress.steps):
                raise InputError(
                    f"the {path.stem} stage had non-finite gradients in {non_finite_count} consecutive steps, up to "
                    f"step {progress.steps}; check the training data, or lower its rate and choose another --out"
                )
            logger.log_step(losses, progress)
            checkpoint_due = now - checkpoint_time > CHECKPOINT_INTERVAL_SECONDS and not non_finite_count
            if get_rank() == 0 and (checkpoint_due or finished):
                save_checkpoint(path, stage, optimizers, progress)
                checkpoint_time = now
                logger.log_images(stage.preview_images, progress)
    return progress


def compute_lr_multiplier(progress: Progress) -> float:
    """Return the factor on the peak learning rate: linear warmup, then linear decay over the last 70%."""
    return min((progress.steps + 1) / WARMUP_STEPS, 1, (1.005 - progress.fraction) / 0.7)


def _update_parameters(stage: Stage, losses: dict[str, Tensor], optimizers: list[torch.optim.Optimizer]) -> bool:
    """Backpropagate `losses` and step `optimizers`, unless a gradient is non-finite. Return whether they stepped."""
    torch.stack([loss for name, loss in losses.items() if not name.startswith("_")]).sum().backward()
    is_finite = bool(nn.utils.clip_grad_norm_(stage.parameters(), MAX_GRADIENT_NORM).isfinite())
    if is_finite:
        for optimizer in optimizers:
            optimizer.step()
    stage.zero_grad()
    return is_finite


def _repair_buffers(stage: Stage, initial_buffers: list[Tensor]) -> None:
    """Reset non-finite batch statistics, which a running average would otherwise keep forever."""
    for buffer, initial in zip(stage.buffers(), initial_buffers, strict=True):
        buffer.copy_(torch.where(buffer.isfinite(), buffer, initial))


def _advance_progress(progress: Progress, schedule: Schedule, seconds: float | None, step_seconds: float) -> None:
    progress.steps += 1
    progress.samples += schedule.batch * get_world_size()
    progress.seconds += step_seconds
    fraction = progress.samples / schedule.samples if seconds is None else progress.seconds / seconds
    progress.fraction = broadcast_from_rank_zero(min(fraction, 1))


class _StageLogger:
    """The progress bar and TensorBoard log of the stage with the checkpoint `path`. Only rank 0 writes."""

    def __init__(self, path: Path, progress: Progress) -> None:
        self.name = path.stem
        log_directory = path.parent / "tensorboard" / self.name
        self.writer = SummaryWriter(str(log_directory), purge_step=progress.steps) if get_rank() == 0 else None
        self.bar = tqdm(
            desc=self.name,
            total=1,
            initial=progress.fraction,
            bar_format="{desc:10} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}",
            disable=self.writer is None,
            mininterval=2,
            smoothing=0,
        )

    def log_step(self, losses: dict[str, Tensor], progress: Progress) -> None:
        if self.writer is not None and progress.steps % LOG_INTERVAL_STEPS == 0:
            values = {name.lstrip("_"): loss.item() for name, loss in losses.items()}
            self.bar.set_postfix(values, refresh=False)
            for name, value in values.items():
                self.writer.add_scalar(f"{self.name}/{name}", value, progress.steps)
        self.bar.update(progress.fraction - self.bar.n)

    def log_images(self, images: Tensor | None, progress: Progress) -> None:
        if self.writer is not None and images is not None:
            self.writer.add_image(self.name, make_grid(images.detach().float().clamp(0, 1)), progress.steps)

    def close(self) -> None:
        self.bar.close()
        if self.writer is not None:
            self.writer.close()
