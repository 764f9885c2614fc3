"""The three sums behind pair scores as Triton kernels, which read each pair once for all queries.

An image's K × K pairs count as one axis, P. A program loads one tile of pairs × channels and keeps
it while it loops over the G queries. A sum that spans tiles is written in parts, which PyTorch
adds: with no atomics, every run gives the same bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from capblocks.ops.pair_kernels import Kernels

try:
    import triton
    import triton.language as tl
except ImportError:
    triton = None

_TILE_ELEMENTS = 4096  # 32 for each thread of the default four warps
# A tile is long in the axis that its kernel sums over, so that there are few parts to add.
_MANY_CHANNELS, _FEW_CHANNELS = 1024, 32


def _jit(function: Callable[..., Any]) -> Any:
    # P and G vary from batch to batch, and their values shouldn't each cost a build.
    return function if triton is None else triton.jit(function, do_not_specialize=["P", "G"])


@_jit
def _tanh_and_slope(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """tanh(x) and 1 − tanh²(x), from an exponential that can't overflow."""
    decay = tl.exp(-2 * tl.abs(x))
    inverse = 1 / (1 + decay)
    size = (1 - decay) * inverse
    # Near zero that subtraction cancels, and the series is exact to rounding.
    is_small = tl.abs(x) < 0.125
    small = tl.where(is_small, x, 0.0)
    square = small * small
    series = small * (1 + square * (-1 / 3 + square * (2 / 15 - square * (17 / 315))))
    return tl.where(is_small, series, tl.where(x < 0, -size, size)), 4 * decay * inverse * inverse


@_jit
def _load_tile(
    pairs: tl.tensor, image_stride: tl.tensor, P: tl.tensor,
    R: tl.constexpr, TILE_P: tl.constexpr, TILE_R: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """This program's image, pair and channel indices, in 64 bits, and its tile in float32."""
    program, tiles = tl.program_id(0).to(tl.int64), tl.cdiv(P, TILE_P)
    b = program // tiles
    p = program % tiles * TILE_P + tl.arange(0, TILE_P)
    r = tl.program_id(1).to(tl.int64) * TILE_R + tl.arange(0, TILE_R)
    addresses = pairs + b * image_stride + p[:, None] * R + r[None, :]
    return b, p, r, tl.load(addresses, (p < P)[:, None] & (r < R)[None, :], 0.0).to(tl.float32)


@_jit
def _load_row(matrix: tl.tensor, row: tl.tensor, r: tl.tensor, R: tl.constexpr) -> tl.tensor:
    return tl.load(matrix + row * R + r, r < R, 0.0)[None, :]


# Loops over G use `while`: with NumPy 2.4, older interpreters can't pass an argument to `range`.
@_jit
def _scores_kernel(
    out: tl.tensor, pairs: tl.tensor, queries: tl.tensor, weight: tl.tensor,
    image_stride: tl.tensor, P: tl.tensor, G: tl.tensor,
    H: tl.constexpr, R: tl.constexpr, TILE_P: tl.constexpr, TILE_R: tl.constexpr,
) -> None:  # fmt: skip
    b, p, r, tile = _load_tile(pairs, image_stride, P, R, TILE_P, TILE_R)
    first = ((b * tl.num_programs(1) + tl.program_id(1)) * P + p) * G
    g = 0
    while g < G:
        tanh, _ = _tanh_and_slope(tile + _load_row(queries, b * G + g, r, R))
        for h in range(H):
            score = tl.sum(tanh * _load_row(weight, h, r, R), 1)
            tl.store(out + (first + g) * H + h, score, p < P)
        g += 1


@_jit
def _query_gradients_kernel(
    out: tl.tensor, pairs: tl.tensor, queries: tl.tensor, weight: tl.tensor, grad: tl.tensor,
    image_stride: tl.tensor, P: tl.tensor, G: tl.tensor,
    H: tl.constexpr, R: tl.constexpr, TILE_P: tl.constexpr, TILE_R: tl.constexpr,
) -> None:  # fmt: skip
    b, p, r, tile = _load_tile(pairs, image_stride, P, R, TILE_P, TILE_R)
    g = 0
    while g < G:
        tanh, slope = _tanh_and_slope(tile + _load_row(queries, b * G + g, r, R))
        part = out + (tl.program_id(0).to(tl.int64) * G + g) * (1 + H) * R + r
        grad_tanh = tl.zeros((TILE_P, TILE_R), tl.float32)
        for h in range(H):
            grad_score = tl.load(grad + ((b * P + p) * G + g) * H + h, p < P, 0.0)[:, None]
            grad_tanh += grad_score * _load_row(weight, h, r, R)
            tl.store(part + (1 + h) * R, tl.sum(grad_score * tanh, 0), r < R)
        tl.store(part, tl.sum(grad_tanh * slope, 0), r < R)
        g += 1


@_jit
def _pair_gradient_kernel(
    out: tl.tensor, pairs: tl.tensor, queries: tl.tensor, weight: tl.tensor, grad: tl.tensor,
    image_stride: tl.tensor, P: tl.tensor, G: tl.tensor,
    H: tl.constexpr, R: tl.constexpr, TILE_P: tl.constexpr, TILE_R: tl.constexpr,
) -> None:  # fmt: skip
    b, p, r, tile = _load_tile(pairs, image_stride, P, R, TILE_P, TILE_R)
    total = tl.zeros((TILE_P, TILE_R), tl.float32)
    g = 0
    while g < G:
        _, slope = _tanh_and_slope(tile + _load_row(queries, b * G + g, r, R))
        for h in range(H):
            grad_score = tl.load(grad + ((b * P + p) * G + g) * H + h, p < P, 0.0)[:, None]
            total += grad_score * _load_row(weight, h, r, R) * slope
        g += 1
    inside = (p < P)[:, None] & (r < R)[None, :]
    tl.store(out + (b * P + p)[:, None] * R + r[None, :], total, inside)


class _Tiling:
    """A table of pairs, cut into tiles of at most ``channels`` channels."""

    def __init__(self, pairs: Tensor, channels: int) -> None:
        if triton is None:
            raise ImportError('backend="triton" needs Triton: pip install triton')
        self.pairs = pairs if pairs[0].is_contiguous() else pairs.contiguous()
        self.count, rank = pairs.shape[1] * pairs.shape[2], pairs.shape[3]
        self.tile_r = min(max(triton.next_power_of_2(rank), _FEW_CHANNELS), channels)
        self.tile_p = _TILE_ELEMENTS // self.tile_r
        self.pair_tiles = math.ceil(self.count / self.tile_p)
        self.channel_tiles = math.ceil(rank / self.tile_r)

    def run(
        self, kernel: Any, shape: tuple[int, ...], queries: Tensor, weight: Tensor, *grad: Tensor
    ) -> Tensor:
        """Launch one program a tile, and return the float32 tensor of ``shape`` that they fill."""
        pairs = self.pairs
        _check_operands(pairs, queries, weight)
        out = pairs.new_empty(shape, dtype=torch.float32)
        others = [x.float().contiguous() for x in (queries, weight, *grad)]
        sizes = pairs.stride(0), self.count, queries.shape[1], *weight.shape
        grid = len(pairs) * self.pair_tiles, self.channel_tiles
        tile = self.tile_p, self.tile_r
        with torch.cuda.device_of(pairs):  # Triton launches on the current device
            kernel[grid](out, pairs, *others, *sizes, *tile, enable_fp_fusion=True)
        return out


def _check_operands(*tensors: Tensor) -> None:
    if any(x.dtype not in (torch.float32, torch.bfloat16, torch.float16) for x in tensors):
        raise TypeError(
            'backend="triton" takes float32, bfloat16 or float16, got '
            f'{", ".join(str(x.dtype) for x in tensors)}; use backend="auto"'
        )
    interpreted = not isinstance(_scores_kernel, triton.JITFunction)
    if not interpreted and not all(x.is_cuda and x.device == tensors[0].device for x in tensors):
        raise ValueError(
            'backend="triton" needs its tensors on one CUDA device, got '
            f'{", ".join(str(x.device) for x in tensors)}; use backend="auto", or start Python '
            "with TRITON_INTERPRET=1"
        )


def _scores(pairs: Tensor, queries: Tensor, weight: Tensor) -> Tensor:
    tiling = _Tiling(pairs, _MANY_CHANNELS)
    shape = len(pairs), tiling.channel_tiles, *pairs.shape[1:3], queries.shape[1], len(weight)
    parts = tiling.run(_scores_kernel, shape, queries, weight)
    # Not a view, which the caller couldn't change in place.
    return parts.sum(1) if tiling.channel_tiles > 1 else parts[:, 0].detach()


def _query_gradients(pairs: Tensor, queries: Tensor, weight: Tensor, grad: Tensor) -> Tensor:
    """``[B, tiles, G, 1 + H, R]``: each tile of pairs' part in the query and weight gradients."""
    tiling = _Tiling(pairs, _FEW_CHANNELS)
    shape = len(pairs), tiling.pair_tiles, queries.shape[1], 1 + len(weight), pairs.shape[3]
    return tiling.run(_query_gradients_kernel, shape, queries, weight, grad)


def _pair_gradient(pairs: Tensor, queries: Tensor, weight: Tensor, grad: Tensor) -> Tensor:
    tiling = _Tiling(pairs, _MANY_CHANNELS)
    return tiling.run(_pair_gradient_kernel, pairs.shape, queries, weight, grad)


TRITON_KERNELS = Kernels(_scores, _query_gradients, _pair_gradient)
