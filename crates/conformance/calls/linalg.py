"""Linear algebra. Where a result is not unique, a call gives expressions of it that are."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, linalg

from .call import FULL, Call, Op, torch_op
from .draws import INF, Draws, floats, tracked


def linalg_op(name: str, /, **defaults: Any) -> Op:
    """The function of that name in `torch.linalg`, which takes the matrix `A` first."""
    function = getattr(linalg, name.partition(".")[0])
    return Op(name, lambda A, **rest: function(A, **rest), FULL, **defaults)


def calls(draw: Draws) -> Iterator[Call]:
    yield from solving(draw)
    yield from functions(draw)
    yield from decompositions(draw)


def solving(draw: Draws) -> Iterator[Call]:
    definite, square, sides = draw.definite(3, 3), draw.invertible(3, 3), draw.real(3, 2)
    cholesky = linalg_op("cholesky", upper=False)
    yield cholesky(A=draw.definite(2, 2, 2))
    yield cholesky(A=definite, upper=True)
    yield cholesky.refuses(A=floats([[1, 2], [2, 1]]))
    yield cholesky.refuses(A=sides)
    solve = Op("cholesky_solve", lambda B, L, upper: torch.cholesky_solve(B, L, upper), FULL)
    yield solve(B=sides, L=square.detach().tril(), upper=False)
    yield solve(B=draw.real(2, 3, 1), L=square.detach().triu(), upper=True)
    triangular = linalg_op("solve_triangular", A=square, left=True, unitriangular=False)
    yield triangular(B=sides, upper=False)
    yield triangular(B=draw.real(2, 3), upper=True, left=False, unitriangular=True)
    yield triangular.refuses(B=draw.real(2, 3), upper=True)
    least_squares = Op("lstsq", lambda A, B: linalg.lstsq(A, B, driver="gelsd").solution, FULL)
    yield least_squares(A=tracked(square[:, :2]), B=sides)
    yield least_squares(A=tracked(square[:2]), B=draw.real(2, 1))
    yield linalg_op("pinv")(A=tracked(square[:2]), rtol=None)
    yield linalg_op("pinv")(A=floats([[1, 2], [2, 4], [3, 6]]), rtol=1e-3)


def functions(draw: Draws) -> Iterator[Call]:
    square, wide = draw.invertible(3, 3), draw.real(2, 3)
    yield linalg_op("slogdet")(A=tracked(-square))
    yield linalg_op("slogdet")(A=floats([[1, 2], [2, 4]]))
    yield linalg_op("matrix_exp")(A=draw.real(2, 2, 2))
    for power in [3, 0, -2]:
        yield linalg_op("matrix_power")(A=square, n=power)
    yield linalg_op("matrix_power").refuses(A=wide, n=2)
    for order in [2.0, -2.0, 1.0, -INF]:
        yield linalg_op("matrix_norm")(A=wide, ord=order, dim=[0, 1], keepdim=False)
    for kind in ["nuc", "fro"]:
        yield linalg_op("matrix_norm.named")(A=wide, ord=kind, dim=[-2, -1], keepdim=True)
    cross = Op("cross", linalg.cross, input=wide, other=draw.real(1, 3))
    yield cross(dim=-1)
    yield cross.refuses(dim=0)
    yield torch_op("kron", FULL)(input=draw.real(2, 1), other=wide)
    contract = Op("tensordot", tensordot, a=draw.real(2, 3, 2), b=wide)
    yield contract(dims_a=[1, 2], dims_b=[1, 0])
    yield contract.refuses(dims_a=[0], dims_b=[1])


def decompositions(draw: Draws) -> Iterator[Call]:
    definite = draw.definite(3, 3)
    tall = tracked(draw.definite(3, 3)[:, :2])
    for triangle in ["L", "U"]:
        yield Op("eigh", eigh, FULL)(A=definite, UPLO=triangle)
    yield linalg_op("eigvalsh")(A=draw.real(2, 2, 2), UPLO="L")
    repeated = floats([[2, 1, 1], [1, 2, 1], [1, 1, 2]])
    yield Op("eigh.repeated", eigh_repeated, FULL)(A=repeated, UPLO="L")
    for matrix in [tall, tracked(tall.mT)]:
        yield Op("qr", qr, FULL)(A=matrix)
        yield Op("svd", svd, FULL)(A=matrix)
    yield Op("qr.complete", qr_complete, FULL)(A=tall.detach())
    yield Op("svd.full", svd_full, FULL)(A=tall.detach())
    yield linalg_op("svdvals")(A=draw.real(2, 2, 3))


def tensordot(a: Tensor, b: Tensor, dims_a: list[int], dims_b: list[int]) -> Tensor:
    return torch.tensordot(a, b, [dims_a, dims_b])


def eigh(A: Tensor, UPLO: str) -> list[Tensor]:
    values, vectors = linalg.eigh(A, UPLO)
    return [values, vectors**2, vectors @ values.diag_embed() @ vectors.mT]


def eigh_repeated(A: Tensor, UPLO: str) -> list[Tensor]:
    values, vectors = linalg.eigh(A, UPLO)
    return [values, vectors @ values.diag_embed() @ vectors.mT, vectors.mT @ vectors]


def qr(A: Tensor) -> list[Tensor]:
    q, r = linalg.qr(A)
    signs = linalg.diagonal(r).sign().diag_embed()
    return [q @ signs, signs @ r]


def qr_complete(A: Tensor) -> list[Tensor]:
    q, r = linalg.qr(A, mode="complete")
    return [r.abs(), q @ r, q.mT @ q]


def svd(A: Tensor) -> list[Tensor]:
    u, values, vh = linalg.svd(A, full_matrices=False)
    return [values, u**2, vh**2, u @ values.diag_embed() @ vh]


def svd_full(A: Tensor) -> list[Tensor]:
    u, values, vh = linalg.svd(A)
    count = values.shape[-1]
    return [values, u[..., :count] @ values.diag_embed() @ vh[..., :count, :], u.mT @ u, vh @ vh.mT]
