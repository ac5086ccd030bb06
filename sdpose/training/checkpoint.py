"""The checkpoint format: one safetensors file with the weights, optimizer state and progress of a stage."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from sdpose.errors import InputError
from sdpose.io.files import wrap_read_errors, write_atomically

CHECKPOINT_FORMAT = 1


@dataclass
class Progress:
    """How far a stage has trained. The field names are stored in checkpoints."""

    steps: int = 0
    samples: int = 0
    seconds: float = 0.0
    fraction: float = 0.0  # of the schedule; 1 when the stage is complete
    hardware: str = ""


def save_checkpoint(
    path: Path, stage: torch.nn.Module, optimizers: list[torch.optim.Optimizer], progress: Progress
) -> None:
    """Write `path` atomically. Optimizer state is keyed by optimizer index and parameter order."""
    tensors = {f"stage/{name}": tensor for name, tensor in stage.state_dict().items()}
    for optimizer_index, optimizer in enumerate(optimizers):
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{optimizer_index}/{index}/{name}": tensor for name, tensor in state.items()}
    metadata = {"format": str(CHECKPOINT_FORMAT), "progress": json.dumps(asdict(progress))}
    with write_atomically(path) as temporary_path:
        try:
            save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, temporary_path, metadata)
        except SafetensorError as error:
            raise OSError(f"{path} can't be written ({error}); free some space and repeat the command") from error


def load_checkpoint(path: Path, stage: torch.nn.Module, optimizers: list[torch.optim.Optimizer]) -> Progress:
    """Load `path` into `stage` and `optimizers`, and return the stored progress."""
    with wrap_read_errors(path, "a checkpoint"), safe_open(path, "pt") as file:
        if int(file.metadata()["format"]) > CHECKPOINT_FORMAT:
            raise InputError(f"{path} was written by a newer sdpose; upgrade it")
        tensors = {tuple(key.split("/")): file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        stage.load_state_dict({key[1]: tensor for key, tensor in tensors.items() if key[0] == "stage"})
        for optimizer_index, optimizer in enumerate(optimizers):
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            for (_, index, name), tensor in ((k, t) for k, t in tensors.items() if k[0] == str(optimizer_index)):
                parameter = parameters[int(index)]
                # Fused AdamW ignores strides, so its state must have the parameter's memory layout.
                optimizer.state[parameter][name] = (
                    torch.empty_like(parameter).copy_(tensor) if tensor.ndim else tensor.to(parameter.device)
                )
        return Progress(**json.loads(file.metadata()["progress"]))
