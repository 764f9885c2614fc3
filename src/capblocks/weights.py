"""A module's weights in a safetensors file, which can hold no code."""

from pathlib import Path

from torch import Tensor, nn

from capblocks.errors import InputError
from capblocks.files import replacing

CONFIG, WEIGHTS = "config.json", "model.safetensors"


def weight_bytes(weights: dict[str, Tensor]) -> bytes:
    from safetensors.torch import save

    if others := [name for name, x in weights.items() if not isinstance(x, Tensor)]:
        raise InputError(f"{others[0]} is not a tensor; save a model before you quantize it")
    # Copies, because safetensors refuses tied weights.
    copies = {name: tensor.cpu().contiguous().clone() for name, tensor in weights.items()}
    return save(copies, metadata={"format": "pt"})


def read_weights(path: Path) -> dict[str, Tensor]:
    from safetensors import SafetensorError
    from safetensors.torch import load

    try:
        return load(path.read_bytes())
    except (OSError, SafetensorError) as error:
        raise InputError(f"can't read {path}: {error}") from error


def save_weights(module: nn.Module, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(folder / WEIGHTS) as draft:
        draft.write_bytes(weight_bytes(module.state_dict()))


def load_weights(model: nn.Module, weights: dict[str, Tensor]) -> None:
    """Take on each weight's values and type. Assigning them would untie tied weights."""
    for name, tensor in model.state_dict(keep_vars=True).items():
        if name in weights:
            tensor.data = tensor.data.to(weights[name].dtype)
    model.load_state_dict(weights, strict=True)
