"""Ops that combine or order the elements along some dimensions."""

from collections.abc import Iterator

import torch

from .call import INTEGERS, SIGNED, Call, Op, torch_op
from .draws import INF, NAN, Draws, floats, tracked

TIES = tracked([[1, 3, 3, 0], [2, 2, -1, -1]])
GAPS = floats([[1, NAN, 3], [-INF, 0, INF]])
EMPTY = floats([]).reshape(2, 0)


def calls(draw: Draws) -> Iterator[Call]:
    x = draw.real(2, 3, 2)
    yield from sums(draw, x)
    yield from extremes(x)
    yield from scans(draw, x)
    yield from orders(draw, x)
    yield from distances(draw, x)


def sums(draw: Draws, x: torch.Tensor) -> Iterator[Call]:
    total = torch_op("sum", dim=None, keepdim=False, dtype=None)
    mean = torch_op("mean", dim=None, keepdim=False, dtype=None)
    spreads = [torch_op(name, dim=None, keepdim=False, correction=1) for name in ["std", "var"]]
    for op in [total, mean, *spreads]:
        yield op(input=x, dim=[0, -1], keepdim=True)
        yield op(input=x)
        yield op(input=EMPTY, dim=[1])
        yield op.refuses(input=x, dim=[3])
    # Long enough for a vector loop and its remainder.
    yield total(input=draw.real(2, 37).detach(), dim=[1])
    yield total(input=floats([200, 100, 50])).only((torch.uint8, torch.bool))
    yield total(input=x, dim=[1], dtype=torch.float64)
    yield total.refuses(input=x, dim=[1, -2])
    yield spreads[1](input=floats([1000.5, 1001, 1002.25]), correction=0)

    yield torch_op("prod")(input=draw.positive(2, 2))
    product = torch_op("prod.dim", dim=1, keepdim=False)
    yield product(input=x)
    yield product(input=tracked([[2, 0, 3], [0, 0, 5]]))
    logsumexp = torch_op("logsumexp", dim=[1], keepdim=False)
    yield logsumexp(input=x)
    yield logsumexp(input=floats([[1000, 1000], [-INF, -INF], [INF, 0]]), keepdim=True)
    for name in ["all", "any"]:
        yield torch_op(name)(input=floats([[0, 0], [0, NAN], [1, 2]]), dim=[1], keepdim=False)
        yield torch_op(name)(input=EMPTY, dim=[1], keepdim=True)
    yield torch_op("count_nonzero")(input=GAPS, dim=[0])


def extremes(x: torch.Tensor) -> Iterator[Call]:
    for name in ["amax", "amin", "argmax", "argmin", "max.dim", "min.dim"]:
        op = torch_op(name, dim=1, keepdim=False)
        yield op(input=x, keepdim=True)
        yield op(input=TIES)
        yield op(input=GAPS)
        yield op.refuses(input=EMPTY)
    yield torch_op("argmax", SIGNED)(input=TIES, dim=None, keepdim=False)
    for name in ["max", "min"]:
        yield torch_op(name)(input=x)
        yield torch_op(name)(input=TIES)


def scans(draw: Draws, x: torch.Tensor) -> Iterator[Call]:
    cumsum = torch_op("cumsum", dim=1, dtype=None)
    yield cumsum(input=x)
    yield cumsum(input=draw.whole(2, 3, low=100, high=200)).only(INTEGERS)
    yield torch_op("cumprod")(input=x, dim=1)
    yield torch_op("cumprod")(input=tracked([2, 0, 3, 0, 4]), dim=0)
    for values in [x, TIES, GAPS]:
        yield torch_op("cummax")(input=values, dim=1)
    for name in ["softmax", "log_softmax"]:
        op = torch_op(name, dim=-1, dtype=None)
        yield op(input=x, dim=1)
        yield op(input=draw.real(19, low=-8, high=8))
        yield op(input=floats([[1000, 999, -INF], [-INF, -INF, -INF]]))
        yield op.refuses(input=x, dim=-4)


def orders(draw: Draws, x: torch.Tensor) -> Iterator[Call]:
    for name in ["sort", "argsort"]:
        op = torch_op(name, dim=1, descending=False, stable=True)
        yield op(input=x)
        yield op(input=TIES, descending=True)
        yield op(input=GAPS)
    topk = torch_op("topk", input=x, dim=1, largest=True)
    yield topk(k=2)
    yield topk(input=draw.real(9), k=3, dim=0, largest=False)
    yield topk.refuses(k=4)
    search = torch_op("searchsorted", sorted_sequence=floats([1, 3, 3, 7]), right=False)
    yield search(input=floats([[0, 3], [7, 9]]))
    yield search(input=floats([[0, 3], [7, 9]]), right=True)


def distances(draw: Draws, x: torch.Tensor) -> Iterator[Call]:
    norm = Op("norm", torch.norm, input=x, dim=[1], keepdim=False)
    for order in [2.0, 1.0, 3.0, INF, 0.0]:
        yield norm(p=order)
    yield norm(input=tracked([[0, 0], [3, 4]]), p=2.0)
    normalize = torch_op("normalize", p=2.0, dim=1, eps=1e-3)
    yield normalize(input=x)
    yield normalize(input=tracked([[0, 0], [3, -4]]), p=1.0)
    rows, row = draw.real(2, 3), draw.real(1, 3)
    yield torch_op("cosine_similarity")(x1=rows, x2=row, dim=1, eps=1e-8)
    yield torch_op("cosine_similarity")(x1=floats([0, 0]), x2=floats([1, 2]), dim=0, eps=1e-3)
    pairwise = torch_op("pairwise_distance", x1=rows, x2=row, eps=1e-6)
    yield pairwise(p=2.0, keepdim=False)
    yield pairwise(p=1.0, keepdim=True)
