"""Graph convolutions, against PyTorch's CSR form. Each side prepares its matrix once, untimed."""

import warnings
from functools import partial
from typing import Any

import torch
from row import Row
from torch import Tensor

EDGES = 500_000
# Nodes, and features for each.
GRAPHS = [(50_000, 64), (10_000, 16), (100_000, 128)]


def graph(nodes: int, width: int) -> list[Tensor]:
    edges = torch.randint(nodes, [2, EDGES])
    return [edges, torch.rand(EDGES), torch.randn(nodes, width), torch.randn(width, width)]


def compressed(matrix: Tensor) -> Tensor:
    """With 32-bit indices, which MKL takes as they are."""
    csr = matrix.coalesce().to_sparse_csr()
    indices = csr.crow_indices().int(), csr.col_indices().int()
    return torch.sparse_csr_tensor(*indices, csr.values(), csr.shape)


def prepare(edges: Tensor, values: Tensor, features: Tensor, weight: Tensor) -> list[Tensor]:
    with warnings.catch_warnings(action="ignore"):
        matrix = torch.sparse_coo_tensor(edges, values, [len(features)] * 2)
        return [compressed(matrix), compressed(matrix.t()), features, weight]


class Product(torch.autograd.Function):
    """PyTorch's own backward transposes the matrix at each call, which takes most of its time."""

    @staticmethod
    def forward(context: Any, matrix: Tensor, transpose: Tensor, dense: Tensor) -> Tensor:
        context.transpose = transpose
        return matrix @ dense

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> tuple[None, None, Tensor]:
        return None, None, context.transpose @ grads[0].contiguous()


def convolution(matrix: Tensor, transpose: Tensor, features: Tensor, weight: Tensor) -> Tensor:
    return Product.apply(matrix, transpose, features @ weight)


ROWS = [
    Row(
        "graph_convolution",
        f"{EDGES} edges, {nodes}x{width}",
        partial(graph, nodes, width),
        convolution,
        grads=grads,
        prepare=prepare,
    )
    for nodes, width in GRAPHS
    for grads in ([], [2, 3])
]
