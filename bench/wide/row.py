"""A row of the wide benchmark.

To add a family, write a module here with a list of `ROWS`, and name it in `report.py`. Each `op`
needs a line in a table of `crates/rushlight/examples/bench_wide`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class Row:
    # Rushlight's side.
    op: str
    # What tells this row from the op's others, such as its sizes.
    variant: str
    # Both sides get these. The generator has been seeded.
    inputs: Callable[[], Sequence[Tensor]]
    # PyTorch's side, which gives a tensor or several.
    call: Callable[..., Any]
    # The inputs whose gradients are timed too: those of the sum of the results.
    grads: Sequence[int] = ()
    # Turns the inputs into what a PyTorch program would keep, such as a CSR matrix. Not timed.
    prepare: Callable[..., Sequence[Any]] | None = None
    # Turns results that are not unique, such as eigenvectors, into ones that are.
    unique: Callable[..., Sequence[Tensor]] | None = None
    # How far the sides may differ in a result, as a part of its greatest magnitude.
    tolerance: float = 1e-3

    @property
    def name(self) -> str:
        return f"{self.op} {self.variant}" + (" +grad" if self.grads else "")


def sizes(*shape: int) -> str:
    return "x".join(map(str, shape))
