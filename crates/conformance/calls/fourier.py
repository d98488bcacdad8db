"""Complex numbers and Fourier transforms. A complex tensor travels with a last dimension of 2."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, fft

from .call import F32, FULL, Call, Function, Op, torch_op
from .draws import Draws, floats


def as_pairs(result: Tensor) -> Tensor:
    return torch.view_as_real(result.resolve_conj()) if result.is_complex() else result


def real_op(name: str, function: Function, /, **defaults: Any) -> Op:
    return Op(name, lambda **args: as_pairs(function(**args)), FULL, **defaults)


def complex_op(name: str, function: Function, /, **defaults: Any) -> Op:
    def on_pairs(**args: Any) -> Tensor:
        for operand in args.keys() & {"input", "other"}:
            args[operand] = torch.view_as_complex(args[operand])
        return function(**args)

    return real_op(name, on_pairs, **defaults)


def calls(draw: Draws) -> Iterator[Call]:
    yield from arithmetic(draw)
    yield from transforms(draw)
    yield from short_time(draw)


def arithmetic(draw: Draws) -> Iterator[Call]:
    z = draw.real(2, 2, 2)
    for name in ["abs", "angle", "conj", "exp"]:
        yield complex_op(f"complex.{name}", getattr(torch, name))(input=z)
    for name in ["abs", "angle"]:
        axes = floats([[0, 0], [-1, 0], [0, -2], [3e30, 4e30]])
        yield complex_op(f"complex.{name}", getattr(torch, name))(input=axes)
    other = draw.positive(2, 1, 2)
    for name in ["div", "matmul", "mul"]:
        yield complex_op(f"complex.{name}", getattr(torch, name))(input=z, other=other)


def transforms(draw: Draws) -> Iterator[Call]:
    x, z = draw.real(2, 5), draw.real(2, 3, 2)
    for op in [
        complex_op("fft", fft.fft, input=z),
        complex_op("ifft", fft.ifft, input=z),
        complex_op("irfft", fft.irfft, input=z),
        real_op("fft.real", fft.fft, input=x),
        real_op("rfft", fft.rfft, input=x),
    ]:
        yield op(n=None, dim=-1, norm="backward")
        yield op(n=3, dim=0, norm="ortho")
        yield op.refuses(n=0, dim=-1, norm="backward")
    for op in [
        complex_op("fft2", fft.fft2, input=z),
        complex_op("irfft2", fft.irfft2, input=z),
        real_op("rfft2", fft.rfft2, input=x),
    ]:
        yield op(s=None, dim=[-2, -1], norm="backward")
        yield op(s=[3, 3], dim=[0, 1], norm="forward")
    yield real_op("fftshift", fft.fftshift)(input=x, dim=None)
    yield real_op("fftshift", fft.fftshift)(input=x, dim=[1])


def short_time(draw: Draws) -> Iterator[Call]:
    for name in ["hamming_window", "hann_window"]:
        window = torch_op(name, F32)
        yield window(window_length=6, periodic=True, dtype=torch.float32)
        yield window(window_length=5, periodic=False, dtype=torch.float64)
        yield window(window_length=1, periodic=True, dtype=torch.float32)
    frames = {"n_fft": 4, "hop_length": 2, "win_length": 4, "center": True, "normalized": False}
    taper = draw.unit(4).detach()
    transform = partial(torch.stft, return_complex=True)
    stft = real_op("stft", transform, **frames, input=draw.real(7), pad_mode="reflect")
    yield stft(window=taper, onesided=True)
    yield stft(window=None, win_length=3, center=False, normalized=True, onesided=False)
    yield stft.refuses(window=taper, n_fft=3, onesided=True)
    istft = complex_op("istft", torch.istft, **frames, input=draw.real(3, 3, 2), window=taper)
    yield istft(length=None)
    yield istft(length=5, center=False, normalized=True)
