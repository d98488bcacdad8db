"""Special functions, statistics and sparse ops."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, tensor

from .call import F32, F64, FULL, SIGNED, Call, Op, torch_op
from .draws import INF, NAN, Draws, floats

GAPS = floats([[1, NAN, 4], [NAN, NAN, NAN]])


def calls(draw: Draws) -> Iterator[Call]:
    yield from functions(draw)
    yield from statistics(draw)
    yield from sparse(draw)


def functions(draw: Draws) -> Iterator[Call]:
    positive, signed = draw.positive(2, 3), draw.real(2, 3, low=-0.9, high=0.9)
    yield torch_op("lgamma")(input=positive)
    # PyTorch's slope of digamma is right to only nine digits.
    yield torch_op("digamma", F32)(input=positive)
    yield torch_op("digamma", F64)(input=positive.detach())
    for name in ["digamma", "lgamma"]:
        yield torch_op(name)(input=floats([0, -1, -2.5, 1, 40, INF, NAN]))
    for name in ["erfc", "erfinv", "i0", "sinc"]:
        yield torch_op(name)(input=signed)
        yield torch_op(name)(input=floats([0, 1, -1, 2.5, -9, NAN]))
    yield torch_op("erfc", F32)(input=floats([3, 6, 9])).to_every_digit()
    yield torch_op("logit")(input=draw.unit(2, 3), eps=None)
    yield torch_op("logit")(input=floats([0, 1, 2, 0.5]), eps=None)
    yield torch_op("logit")(input=floats([0, 1, 2, 0.5]), eps=0.125)
    yield torch_op("xlogy")(input=draw.real(2, 1), other=positive)
    yield torch_op("xlogy")(input=floats([0, 0, 1, 0]), other=floats([0, INF, 0, NAN]))


def quantiles(input: Tensor, q: list[float], **options: Any) -> Tensor:
    return torch.quantile(input, tensor(q, dtype=input.dtype), **options)


def statistics(draw: Draws) -> Iterator[Call]:
    x = draw.real(2, 4)
    yield torch_op("median")(input=x)
    yield torch_op("median")(input=GAPS)
    yield torch_op("median.dim")(input=x, dim=1, keepdim=True)
    for name in ["nanmean", "nansum"]:
        yield torch_op(name)(input=x, dim=[0], keepdim=False)
        yield torch_op(name)(input=GAPS, dim=[1], keepdim=True)
    quantile = torch_op("quantile", FULL, input=x, q=0.4, dim=1, keepdim=False)
    for interpolation in ["linear", "lower", "higher", "midpoint", "nearest"]:
        yield quantile(interpolation=interpolation)
    yield quantile.refuses(q=1.5, interpolation="linear")
    several = Op("quantile.list", quantiles, FULL, input=x, interpolation="linear")
    yield several(q=[0.0, 0.3, 1.0], dim=None, keepdim=False)
    yield torch_op("logcumsumexp")(input=x, dim=1)
    yield torch_op("logcumsumexp")(input=floats([-INF, -INF, 500, 500]), dim=0)
    histc = torch_op("histc", FULL, input=floats([0, 0.4, 1, 1, 2.9, 3, 7]), bins=3)
    yield histc(min=0.0, max=3.0)
    yield histc(min=0.0, max=0.0)
    unique = Op("unique", lambda input: input.unique(return_inverse=True, return_counts=True))
    yield unique(input=floats([[2, -1, 2], [0.5, 2, -1]]))
    yield unique(input=draw.whole(6, low=0, high=3)).only(SIGNED)
    cov = torch_op("cov", FULL, input=x, correction=1, fweights=None, aweights=None)
    yield cov()
    yield cov(correction=0, fweights=tensor([1, 3, 2, 1]), aweights=draw.positive(4).detach())
    cdist = torch_op("cdist", FULL, x1=draw.real(2, 2, 3), x2=draw.real(2, 3))
    for order in [2.0, 1.0, INF]:
        yield cdist(p=order)
    yield cdist.refuses(x2=draw.real(2, 2), p=2.0)


def sparse_product(indices: Tensor, values: Tensor, size: list[int], dense: Tensor) -> Tensor:
    matrix = torch.sparse_coo_tensor(indices, values, size, check_invariants=True)
    return torch.sparse.mm(matrix, dense)


def sparse(draw: Draws) -> Iterator[Call]:
    table = draw.real(4, 2)
    entries = tensor([[2, 0, 2, 2], [1, 3, 1, 0]])
    product = Op("sparse.mm", sparse_product, FULL, indices=entries, values=draw.real(4))
    yield product(size=[3, 4], dense=table)
    yield product.refuses(size=[2, 4], dense=table)
    bag = torch_op(
        "embedding_bag",
        input=tensor([3, 0, 3, 1, 2]),
        weight=table,
        offsets=tensor([0, 3, 3]),
        per_sample_weights=None,
        include_last_offset=False,
        padding_idx=None,
    )
    for mode in ["sum", "mean", "max"]:
        yield bag(mode=mode)
    yield bag(mode="sum", per_sample_weights=draw.real(5))
    yield bag(mode="mean", offsets=tensor([0, 2, 5]), include_last_offset=True, padding_idx=3)
    yield bag(mode="max", input=tensor([[0, 1], [2, 3]]), offsets=None)
