"""Fourier transforms, of lengths that are powers of two or prime. Complex tensors are in pairs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from row import Row, sizes
from torch import Tensor, fft, view_as_complex, view_as_real

POWERS = [(1, 1024), (4096, 64), (256, 1024), (16, 65_536), (1, 1 << 20)]
PRIMES = [(2048, 61), (256, 1009), (4, 65_537), (1, 500_009)]


def draws(*shapes: Sequence[int]) -> list[Tensor]:
    return [torch.randn(shape) for shape in shapes]


def real_rows(
    op: str, call: Callable[..., Tensor], *shapes: Sequence[int], **more: Any
) -> list[Row]:
    def paired(x: Tensor) -> Tensor:
        return view_as_real(call(x))

    return [Row(op, sizes(*shape), partial(draws, shape), paired, **more) for shape in shapes]


def complex_rows(op: str, call: Callable[..., Tensor], *shapes: Sequence[int]) -> list[Row]:
    def paired(pairs: Tensor) -> Tensor:
        result = call(view_as_complex(pairs))
        return view_as_real(result) if result.is_complex() else result

    return [Row(op, sizes(*shape), partial(draws, [*shape, 2]), paired) for shape in shapes]


def spectral_filter(x: Tensor, weights: Tensor) -> Tensor:
    return fft.irfft2(fft.rfft2(x) * view_as_complex(weights))


def stft(x: Tensor, window: Tensor) -> Tensor:
    return view_as_real(torch.stft(x, len(window), window=window, return_complex=True))


ROWS = [
    *complex_rows("fft", fft.fft, *POWERS, *PRIMES),
    *real_rows("rfft", fft.rfft, *POWERS, *PRIMES),
    *real_rows("rfft", fft.rfft, (256, 1024), grads=[0]),
    *complex_rows("irfft", fft.irfft, (256, 513), (16, 32_769)),
    *complex_rows("fft2", fft.fft2, (64, 64, 64), (1024, 1024)),
    *real_rows("rfft2", fft.rfft2, (64, 64, 64), (1024, 1024)),
    Row("spectral_filter", "64x64x64", partial(draws, [64, 64, 64], [64, 33, 2]), spectral_filter),
    Row("stft", "8x160000 by 512", partial(draws, [8, 160_000], [512]), stft),
]
