"""Making, rearranging, joining and splitting."""

from collections.abc import Iterator

import torch
from torch import Tensor

from .call import F32, FLOATS, SIGNED, Call, Function, Op, torch_op
from .draws import Draws, floats

ANY = (*FLOATS, *SIGNED, torch.bool)


def method(name: str, function: Function, x: Tensor) -> Op:
    """A method of `Tensor`, given the arguments in the order that the call has them."""
    return Op(name, lambda **args: function(*args.values()), ANY, input=x)


def calls(draw: Draws) -> Iterator[Call]:
    x = draw.real(2, 1, 3)
    yield from constructors()
    yield from views(x)
    yield from copies(x)
    yield from joins_and_splits(draw, x)


def constructors() -> Iterator[Call]:
    arange = torch_op("arange", F32)
    yield arange(start=0.5, end=2, step=0.3, dtype=torch.float32)
    yield arange(start=5, end=-2, step=-3, dtype=torch.int64)
    yield arange.refuses(start=0, end=3, step=0, dtype=torch.int64)
    linspace = torch_op("linspace", F32, start=-1.0, end=2.0)
    yield linspace(steps=7, dtype=torch.float64)
    yield linspace(steps=1, dtype=torch.float32)
    yield torch_op("eye", F32)(n=2, m=3, dtype=torch.int32)
    yield torch_op("full", F32)(size=[2, 2], fill_value=0.1, dtype=torch.bfloat16)
    yield torch_op("full", F32)(size=[], fill_value=True, dtype=torch.bool)


def views(x: Tensor) -> Iterator[Call]:
    expand = method("expand", Tensor.expand, x)
    yield expand(size=[2, -1, 2, 3])
    yield expand.refuses(size=[4, 1, 3])
    reshape = torch_op("reshape", ANY, input=x)
    yield reshape(shape=[3, -1])
    yield reshape(input=floats([]), shape=[2, 0, 3])
    yield reshape.refuses(shape=[4, -1])
    yield torch_op("flatten", ANY)(input=x, start_dim=1, end_dim=-1)
    yield torch_op("flatten", ANY)(input=floats(2), start_dim=0, end_dim=-1)
    unflatten = torch_op("unflatten", ANY, input=x, dim=-1)
    yield unflatten(sizes=[-1, 1])
    yield unflatten.refuses(sizes=[2, 2])
    yield torch_op("movedim", ANY)(input=x, source=[0, 1], destination=[-1, 0])
    yield torch_op("permute", ANY)(input=x, dims=[2, 0, 1])
    yield torch_op("permute", ANY).refuses(input=x, dims=[0, 0, 1])
    yield torch_op("transpose", ANY)(input=x, dim0=0, dim1=-1)
    narrow = torch_op("narrow", ANY, input=x, dim=2)
    yield narrow(start=-2, length=2)
    yield narrow.refuses(start=2, length=2)
    yield torch_op("select", ANY)(input=x, dim=2, index=-1)
    yield torch_op("select", ANY).refuses(input=x, dim=0, index=2)
    yield torch_op("squeeze", ANY)(input=x, dim=[0, 1])
    yield torch_op("unsqueeze", ANY)(input=x, dim=-1)
    yield torch_op("unsqueeze", ANY).refuses(input=x, dim=4)
    unfold = method("unfold", Tensor.unfold, x)
    yield unfold(dimension=2, size=2, step=1)
    yield unfold.refuses(dimension=2, size=4, step=1)


def copies(x: Tensor) -> Iterator[Call]:
    yield torch_op("flip", ANY)(input=x, dims=[0, -1])
    yield method("repeat", Tensor.repeat, x)(repeats=[1, 1, 2, 1])
    yield method("repeat", Tensor.repeat, x).refuses(repeats=[2])
    yield torch_op("tile", ANY)(input=x, dims=[2])
    yield torch_op("repeat_interleave", ANY)(input=x, repeats=2, dim=0)
    yield torch_op("repeat_interleave", ANY)(input=x, repeats=2, dim=None)
    counted = torch_op("repeat_interleave.tensor", ANY, input=x, dim=2)
    yield counted(repeats=torch.tensor([2, 0, 1]))
    yield counted.refuses(repeats=torch.tensor([2, 1]))
    yield torch_op("roll", ANY)(input=x, shifts=[1, -4], dims=[0, 2])
    yield Op("roll", lambda input, shifts, dims: input.roll(shifts))(input=x, shifts=[2], dims=None)


def joins_and_splits(draw: Draws, x: Tensor) -> Iterator[Call]:
    other = draw.real(2, 1, 3)
    for name in ["cat", "stack"]:
        yield torch_op(name, ANY)(tensors=[x, other], dim=-2)
        yield torch_op(name, ANY).refuses(tensors=[x, draw.real(2, 1, 2)], dim=0)
    yield torch_op("cat")(tensors=[draw.real(2), draw.indices(2, size=9)], dim=0)
    grid = Op("meshgrid", lambda tensors, indexing: torch.meshgrid(*tensors, indexing=indexing))
    axes = [draw.real(2), draw.real(3)]
    yield grid(tensors=axes, indexing="ij")
    yield grid(tensors=axes, indexing="xy")
    line = draw.real(5)
    yield torch_op("chunk", ANY)(input=line, chunks=4, dim=0)
    yield method("split", Tensor.split, x)(split_size=2, dim=2)
    sized = method("split.sizes", Tensor.split, line)
    yield sized(split_sizes=[1, 0, 4], dim=0)
    yield sized.refuses(split_sizes=[1, 1], dim=0)
    yield torch_op("unbind", ANY)(input=x, dim=0)
