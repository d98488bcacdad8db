"""The calls that PyTorch is asked, with a file for each family of the tables in ../src."""

from collections.abc import Callable, Iterator

from . import (
    distributions,
    elementwise,
    fourier,
    indexing,
    layers,
    linalg,
    losses,
    matrices,
    optimizers,
    reductions,
    schedules,
    shapes,
    special,
    vision,
)
from .call import Call
from .draws import Draws

FAMILIES: dict[str, Callable[[Draws], Iterator[Call]]] = {
    "layers/layers": layers.calls,
    "ops/distributions": distributions.calls,
    "ops/elementwise": elementwise.calls,
    "ops/fourier": fourier.calls,
    "ops/indexing": indexing.calls,
    "ops/linalg": linalg.calls,
    "ops/losses": losses.calls,
    "ops/matrices": matrices.calls,
    "ops/reductions": reductions.calls,
    "ops/shapes": shapes.calls,
    "ops/special": special.calls,
    "ops/vision": vision.calls,
    "optim/optimizers": optimizers.calls,
    "optim/schedules": schedules.calls,
}
