"""Reading and writing by position, range or mask."""

from collections.abc import Iterator

import torch
from torch import Tensor, tensor

from .call import F32, SIGNED, Call, Op, torch_op
from .draws import Draws, floats


def calls(draw: Draws) -> Iterator[Call]:
    x = draw.real(3, 3)
    yield from reads(draw, x)
    yield from writes(draw, x)
    yield from scatters(draw, x)


def reads(draw: Draws, x: Tensor) -> Iterator[Call]:
    gather = torch_op("gather", input=x, dim=1)
    yield gather(index=tensor([[2, 2], [0, 1]]))
    yield gather.refuses(index=tensor([[3]]))
    select = torch_op("index_select", input=x, dim=0)
    yield select(index=tensor([2, 0, 2]))
    yield select(index=draw.indices(0, size=3))
    yield select.refuses(index=tensor([5]))
    index = Op("index", lambda input, indices: input[tuple(indices)], input=x)
    yield index(indices=[tensor([[0], [-1]]), tensor([1, 1, 2])])
    yield index(indices=[tensor([True, False, True])])
    yield index.refuses(indices=[tensor([-4])])
    along = torch_op("take_along_dim", input=x)
    yield along(indices=draw.indices(1, 2, size=3), dim=1)
    yield along(indices=tensor([8, 0, 4]), dim=None)
    yield torch_op("masked_select")(input=x, mask=draw.mask(3))
    yield torch_op("nonzero")(input=floats([[0, 2, 0], [-1, 0, 0.5]]))
    sliced = Op("slice", lambda **args: torch.ops.aten.slice(*args.values()), input=x, dim=1)
    yield sliced(start=None, end=None, step=2)
    yield sliced(start=-2, end=99, step=1)
    yield sliced(start=2, end=1, step=1)

    one_hot = Op("one_hot", lambda **args: torch.nn.functional.one_hot(*args.values()), F32)
    yield one_hot(input=tensor([[0, 2]]), num_classes=4)
    yield one_hot(input=tensor([1, 2]), num_classes=-1)
    yield one_hot.refuses(input=tensor([3]), num_classes=3)
    bincount = torch_op("bincount", SIGNED)
    yield bincount(input=floats([1, 3, 1]), minlength=6)
    yield bincount.refuses(input=floats([-1]), minlength=0)


def writes(draw: Draws, x: Tensor) -> Iterator[Call]:
    rows = draw.real(2, 3)
    yield torch_op("index_add")(input=x, dim=0, index=tensor([1, 1]), source=rows, alpha=-2.0)
    yield torch_op("index_copy")(input=x, dim=0, index=tensor([2, 0]), source=rows)
    yield torch_op("index_copy").refuses(input=x, dim=1, index=tensor([2, 0]), source=rows)
    yield torch_op("index_fill")(input=x, dim=1, index=tensor([0, 2]), value=7.5)
    put = torch_op("index_put", input=x, accumulate=False)
    yield put(indices=[tensor([2, 0])], values=draw.real(3))
    yield put(indices=[tensor([1, 1]), tensor([-1, 2])], values=draw.real(2), accumulate=True)
    yield put(indices=[draw.mask(3, 3)], values=draw.real())
    fill = torch_op("masked_scatter", input=x, mask=tensor([True, False, True]))
    yield fill(source=draw.real(7))
    yield fill.refuses(source=draw.real(5))
    yield torch_op("slice_scatter")(input=x, src=rows, dim=0, start=0, end=None, step=2)


def scatters(draw: Draws, x: Tensor) -> Iterator[Call]:
    source = draw.real(2, 3)
    distinct, repeated = tensor([[2, 0, 1], [0, 1, 2]]), tensor([[2, 0, 1], [2, 0, 0]])
    yield torch_op("scatter")(input=x, dim=0, index=distinct, src=source)
    yield torch_op("scatter").refuses(input=x, dim=0, index=distinct + 1, src=source)
    yield torch_op("scatter.value")(input=x, dim=1, index=repeated, value=-1.5)
    yield torch_op("scatter_add")(input=x, dim=0, index=repeated, src=source)
    combine = torch_op("scatter_reduce", input=x, dim=0, index=repeated, src=source)
    for reduce in ["sum", "prod", "mean", "amax", "amin"]:
        yield combine(reduce=reduce, include_self=True)
        yield combine(reduce=reduce, include_self=False)
