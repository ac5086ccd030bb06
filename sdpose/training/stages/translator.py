"""The translator stage: equations 4 to 7 of Papaioannidis et al."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sdpose.data.objects import select_objects
from sdpose.geometry.objects import RigidObject
from sdpose.models.translator import Discriminator, Translator
from sdpose.training.config import TranslatorStageConfig
from sdpose.training.data.batches import Source
from sdpose.training.device import autocast
from sdpose.training.stages.base import Stage
from sdpose.training.stages.losses import compute_quaternion_loss, compute_symmetric_quaternions


class TranslatorStage(Stage):
    """Trains the generator `net`, and a discriminator, on crops of `size` pixels from `source`."""

    def __init__(
        self, net: Translator, source: Source, objects: list[RigidObject], size: int, config: TranslatorStageConfig
    ) -> None:
        super().__init__()
        self.net = net
        self.source = source
        self.objects = objects
        self.size = size
        self.config = config
        self.labels = [objects.index(obj) for obj in select_objects(objects, config.objects) or objects]
        self.critic = Discriminator(net.channel_count) if config.adversarial else None

    def forward(self, batch_size: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Return the similarity loss on `batch_size` crops, and the adversarial losses if configured."""
        crops = self.source.sample_crops(rng.choice(self.labels, batch_size), self.size, rng)
        image = crops.image.contiguous(memory_format=torch.channels_last)
        with autocast(image.device):
            translated = self.net(image, crops.label)
        self.preview_images = torch.cat([image[:8], translated[:8], crops.clean[:8]])[:, :3]
        # The paper's images are in [-1, 1], which scales the squared error by 4.
        losses = {"similarity": 4 * self.config.similarity * F.mse_loss(translated, crops.clean)}
        if self.critic is None:
            return losses
        # G and D update in the same step, so each one's loss detaches the other.
        frozen_parameters = {name: p.detach() for name, p in self.critic.named_parameters()}
        with autocast(image.device):
            generator_logits, _ = torch.func.functional_call(self.critic, frozen_parameters, (image, translated))
            fake_logits, _ = self.critic(image, translated.detach())
            real_logits, quaternion = self.critic(image, crops.clean)
        return losses | {
            "generator": F.softplus(-generator_logits).mean(),
            "discriminator": F.softplus(-real_logits).mean() + F.softplus(fake_logits).mean(),
            "quaternion": self.config.pose
            * compute_quaternion_loss(quaternion, compute_symmetric_quaternions(crops.R, crops.label, self.objects)),
        }
