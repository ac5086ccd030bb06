"""Loads a network's weights from a model directory, to continue training from them."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import onnx
import safetensors.torch
import torch
from torch import Tensor, nn

from sdpose.data.model_directory import ModelDirectory
from sdpose.data.objects import find_matching_object
from sdpose.errors import InputError
from sdpose.geometry.objects import RigidObject

# Substrings of the keys of tensors with one row per object. `cls_score` has an extra row for the background.
PER_OBJECT_KEYS = ("identity", "cnet.weight", "cnet.bias", "cls_score", "mask_head.predictor")


def load_pretrained_weights(
    net: nn.Module, name: str, parent: ModelDirectory, objects: list[RigidObject], strict: bool = True
) -> list[str]:
    """Copy the tensors of `parent`'s network `name` into `net`, and return the keys that could not be loaded.

    Per-object tensors receive the rows of the `objects` that `parent` knows. With `strict`, a missing key or a
    different shape raises `InputError`; pass False only where the config describes another architecture.
    """
    state = read_network_state(net, name, parent) if f"{name}.onnx" in parent.files else {}
    matches = [find_matching_object(obj, parent.objects) for obj in objects]
    parent_rows = {row: parent.objects.index(match) for row, match in enumerate(matches) if match is not None}
    missing_keys = []
    for key, tensor in net.state_dict().items():
        stored = state.get(key)
        per_object = any(part in key for part in PER_OBJECT_KEYS)
        first_axis = 1 if per_object else 0
        if stored is None or stored.shape[first_axis:] != tensor.shape[first_axis:]:
            missing_keys.append(key)
        elif per_object:
            rows = parent_rows | {-1: -1} if "cls_score" in key else parent_rows
            tensor[list(rows)] = stored[list(rows.values())]
        else:
            tensor.copy_(stored)
    if strict and missing_keys:
        raise InputError(
            f"the {name} network of {parent.path} has no matching tensor for {missing_keys[0]} "
            f"({len(missing_keys)} in total); choose another --init"
        )
    return missing_keys


def read_network_state(net: nn.Module, name: str, model: ModelDirectory) -> dict[str, Tensor]:
    """Return the state dict stored in `model`'s files `name`.onnx and `name`.safetensors.

    Export folds batch normalization into the convolution weights; `net` says which pairs to unfold.
    """
    unfolded = safetensors.torch.load(model.read(f"{name}.safetensors"))
    state = read_onnx_weights(model.read(f"{name}.onnx")) | unfolded
    module_names = {module: module_name for module_name, module in net.named_modules()}
    for parent, conv_name, norm_name in find_conv_norm_pairs(net):
        weight_key = f"{module_names[getattr(parent, conv_name)]}.weight"
        norm = getattr(parent, norm_name)
        norm_key = module_names[norm]
        if weight_key in state and weight_key not in unfolded and f"{norm_key}.weight" in state:
            scale = state[f"{norm_key}.weight"] / (state[f"{norm_key}.running_var"] + norm.eps).sqrt()
            state[weight_key] = state[weight_key] * torch.where(scale.abs() > 1e-6, 1 / scale, 0)[:, None, None, None]
    return state


def read_onnx_weights(graph: bytes) -> dict[str, Tensor]:
    """Return the dequantized weights of two or more dimensions in the ONNX `graph`, by state dict key."""
    initializers = {
        entry.name: onnx.numpy_helper.to_array(entry) for entry in onnx.load_from_string(graph).graph.initializer
    }
    weights = {}
    for name, values in initializers.items():
        if name.startswith("net.") and values.ndim > 1:
            name = name.removesuffix("_quantized")
            scale = initializers[f"{name}_scale"].reshape(-1, 1, 1, 1) if values.dtype == np.int8 else 1
            weights[name.removeprefix("net.")] = torch.tensor(values * scale, dtype=torch.float32)
    return weights


def fold_batch_norms(net: nn.Module) -> None:
    """Fold each `BatchNorm2d` of `net`, which must be in evaluation mode, into the convolution before it."""
    for parent, conv_name, norm_name in list(find_conv_norm_pairs(net)):
        setattr(parent, conv_name, nn.utils.fuse_conv_bn_eval(getattr(parent, conv_name), getattr(parent, norm_name)))
        setattr(parent, norm_name, nn.Identity())


def find_conv_norm_pairs(net: nn.Module) -> Iterator[tuple[nn.Module, str, str]]:
    """Yield the parent module and both attribute names of each convolution that a `BatchNorm2d` follows."""
    for parent in net.modules():
        for (conv_name, conv), (norm_name, norm) in pairwise(parent.named_children()):
            if isinstance(conv, nn.Conv2d) and type(norm) is nn.BatchNorm2d:
                yield parent, conv_name, norm_name
