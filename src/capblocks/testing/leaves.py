"""Looking inside a model's inputs, memory, state and parameters."""

from typing import Any

from torch import Tensor, nn

from capblocks.decoding.protocol import leading_tensor
from capblocks.ops.trees import map_tensors, pytree, tensors_of


def count_images(inputs: Any, memory: Any) -> int:
    """Inputs may take any form, so the memory's word is taken unless they contradict it."""
    sizes = [len(tensor) for tensor in tensors_of(inputs) if tensor.ndim]
    claimed = (*leading_tensor(memory).shape, 1)[0]
    is_listed = isinstance(inputs, list | tuple) and len(inputs) == claimed
    return claimed if is_listed or claimed in sizes or not sizes else sizes[0]


def has_rows(inputs: Any, images: int) -> bool:
    leaves = [leaf for leaf in pytree.tree_leaves(inputs) if leaf is not None]
    return all(isinstance(leaf, Tensor) and leaf.shape[:1] == (images,) for leaf in leaves)


def named_leaves(**trees: Any) -> dict[str, Any]:
    """Each leaf under the expression that reaches it, such as ``state['keys'][0]``."""
    return {
        root + pytree.keystr(path): leaf
        for root, tree in trees.items()
        for path, leaf in pytree.tree_leaves_with_path(tree)
    }


def cloned(tree: Any) -> Any:
    return map_tensors(Tensor.clone, tree)


def identical(one: Any, other: Any) -> bool:
    if not (isinstance(one, Tensor) and isinstance(other, Tensor)):
        return one is other
    return one.shape == other.shape and bool(((one == other) | (one != one)).all())


def parts_of(model: Any) -> dict[str, nn.Module | nn.Parameter]:
    """The model if it is a module, or else the modules and parameters among its attributes."""
    if isinstance(model, nn.Module):
        return {"model": model}
    public = (name for name in dir(model) if not name.startswith("__"))
    leaves = named_leaves(**{f"model.{name}": getattr(model, name, None) for name in public})
    return {name: x for name, x in leaves.items() if isinstance(x, nn.Module | nn.Parameter)}


def trainable_of(parts: dict[str, nn.Module | nn.Parameter]) -> dict[str, nn.Parameter]:
    named: dict[str, nn.Parameter] = {}
    for name, part in parts.items():
        named.update(part.named_parameters(name) if isinstance(part, nn.Module) else [(name, part)])
    return {name: parameter for name, parameter in named.items() if parameter.requires_grad}
