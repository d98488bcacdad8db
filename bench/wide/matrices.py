"""Linear algebra, from batches of 3 x 3 to one 2,000 x 2,000."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from row import Row, sizes
from torch import Tensor, linalg

Shape = tuple[int, ...]
TINY, SMALL, MEDIUM = (10_000, 3, 3), (500, 16, 16), (50, 64, 64)
LARGE, HUGE = (500, 500), (2000, 2000)
SQUARES = [TINY, SMALL, MEDIUM, LARGE, HUGE]
TALL = (20_000, 50)


def regular(shape: Shape) -> Tensor:
    """Well conditioned, with rows in an order that needs pivoting."""
    rows, columns = shape[-2:]
    spread = torch.randn(shape) / (4 * max(rows, columns) ** 0.5)
    return (spread + torch.eye(rows, columns))[..., torch.randperm(rows), :]


def positive(shape: Shape) -> Tensor:
    root = regular(shape)
    return root @ root.mT


def matrix(shape: Shape) -> list[Tensor]:
    return [regular(shape)]


def gaussian(shape: Shape) -> list[Tensor]:
    return [torch.randn(shape)]


def symmetric(shape: Shape) -> list[Tensor]:
    return [positive(shape)]


def with_vector(shape: Shape) -> list[Tensor]:
    return [regular(shape), torch.randn(*shape[:-1], 1)]


def triangle_with_matrix(shape: Shape) -> list[Tensor]:
    return [positive(shape).tril(), torch.randn(shape)]


def from_eigh(values: Tensor, vectors: Tensor) -> list[Tensor]:
    return [values, vectors * values.unsqueeze(-2) @ vectors.mT]


def from_svd(u: Tensor, s: Tensor, vh: Tensor) -> list[Tensor]:
    return [s, u * s.unsqueeze(-2) @ vh]


def in_dtype(make: Callable[[Shape], list[Tensor]], shape: Shape, double: bool) -> list[Tensor]:
    return [x.double() if double else x for x in make(shape)]


def rows(
    op: str,
    call: Callable[..., Any],
    make: Callable[[Shape], list[Tensor]],
    shapes: Sequence[Shape],
    double: bool = False,
    **more: Any,
) -> list[Row]:
    suffix = " f64" if double else ""
    return [
        Row(op, sizes(*shape) + suffix, partial(in_dtype, make, shape, double), call, **more)
        for shape in shapes
    ]


substitute = partial(linalg.solve_triangular, upper=False)
thin_svd = partial(linalg.svd, full_matrices=False)
ROWS = [
    *rows("solve", linalg.solve, with_vector, SQUARES),
    *rows("solve", linalg.solve, with_vector, [(1000, 1000)], double=True),
    *rows("solve", linalg.solve, with_vector, [TINY, LARGE], grads=[0, 1]),
    *rows("inverse", linalg.inv, matrix, SQUARES),
    *rows("det", linalg.det, matrix, [TINY, SMALL]),
    *rows("slogdet", linalg.slogdet, gaussian, [MEDIUM, HUGE]),
    *rows("cholesky", linalg.cholesky, symmetric, SQUARES),
    *rows("cholesky", linalg.cholesky, symmetric, [(1000, 1000)], double=True),
    *rows("cholesky", linalg.cholesky, symmetric, [LARGE], grads=[0]),
    *rows("solve_triangular", substitute, triangle_with_matrix, SQUARES),
    *rows("qr", linalg.qr, gaussian, [*SQUARES, TALL], unique=lambda q, r: [q @ r, r.abs()]),
    *rows("lstsq", lambda a, b: linalg.lstsq(a, b).solution, with_vector, [TINY, LARGE, TALL]),
    *rows("eigh", linalg.eigh, symmetric, SQUARES, unique=from_eigh),
    *rows("eigvalsh", linalg.eigvalsh, symmetric, [TINY, LARGE]),
    *rows("svd", thin_svd, gaussian, [*SQUARES, TALL], unique=from_svd),
    *rows("svdvals", linalg.svdvals, gaussian, [TINY, LARGE]),
    *rows("pinv", linalg.pinv, matrix, [TINY, LARGE]),
    *rows("matrix_exp", linalg.matrix_exp, matrix, [TINY, MEDIUM, LARGE]),
]
