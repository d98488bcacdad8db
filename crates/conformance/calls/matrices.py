"""Products, and the parts of matrices."""

from collections.abc import Iterator

import torch

from .call import FULL, SIGNED, Call, Op, torch_op
from .draws import NAN, Draws, floats


def calls(draw: Draws) -> Iterator[Call]:
    left, right, vector = draw.real(2, 3), draw.real(3, 2), draw.real(3)
    lefts, rights = draw.real(2, 2, 3), draw.real(2, 3, 1)

    matmul = torch_op("matmul")
    yield matmul(input=draw.real(2, 1, 1, 3), other=rights)
    yield matmul(input=vector, other=rights)
    yield matmul(input=lefts, other=vector)
    yield matmul(input=draw.whole(2, 3), other=draw.whole(3, 2)).only(SIGNED)
    yield matmul(input=draw.real(2, 0), other=draw.real(0, 3))
    # Past one tile of a vector kernel, with a remainder each way.
    yield matmul(input=draw.weights(7, 9).detach(), other=draw.weights(9, 19).detach())
    yield matmul.refuses(input=left, other=left)
    yield torch_op("mm")(input=left, mat2=right)
    yield torch_op("mm").refuses(input=lefts, mat2=right)
    yield torch_op("bmm")(input=lefts, mat2=rights)
    yield torch_op("bmm").refuses(input=lefts, mat2=draw.real(3, 3, 1))
    yield torch_op("mv")(input=left, vec=vector)
    yield torch_op("dot")(input=vector, tensor=draw.real(3))
    yield torch_op("dot").refuses(input=vector, tensor=draw.real(2))
    yield torch_op("outer")(input=vector, vec2=draw.real(2))
    yield torch_op("linear")(input=lefts, weight=left, bias=draw.real(2))
    yield torch_op("linear")(input=vector, weight=left, bias=None)
    addmm = torch_op("addmm", mat1=left, mat2=right, alpha=-0.5)
    yield addmm(input=draw.real(2), beta=2.0)
    yield addmm(input=floats([NAN, 1]), beta=0.0)
    yield torch_op("baddbmm")(input=draw.real(2, 1), batch1=lefts, batch2=rights, beta=0.5, alpha=2)

    einsum = Op("einsum", lambda equation, operands: torch.einsum(equation, *operands))
    yield einsum(equation="bij,bjk->kib", operands=[lefts, rights])
    yield einsum(equation="...j,j", operands=[lefts, vector])
    yield einsum(equation="iij->j", operands=[lefts])
    yield einsum(equation="ij,jk,k->", operands=[right, left, vector])
    yield einsum.refuses(equation="ij,jk->ik", operands=[left, left])

    yield torch_op("diag")(input=vector, diagonal=1)
    yield torch_op("diag")(input=right, diagonal=-1)
    yield torch_op("diag_embed")(input=draw.real(2, 2), offset=-1, dim1=0, dim2=2)
    yield torch_op("diagonal")(input=lefts, offset=1, dim1=0, dim2=2)
    yield torch_op("diagonal").refuses(input=lefts, offset=0, dim1=1, dim2=1)
    yield torch_op("trace", FULL)(input=left)
    for name in ["tril", "triu"]:
        yield torch_op(name)(input=lefts, diagonal=1)
        yield torch_op(name)(input=right, diagonal=-1)
