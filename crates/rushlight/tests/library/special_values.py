"""Writes, for each special function, its arguments, PyTorch's f64 results, and what errors are
measured against: the result's size, plus a floor where the function crosses zero."""

import sys

import torch
from safetensors.torch import save_file

torch.manual_seed(0)


def between(low: float, high: float) -> torch.Tensor:
    return torch.empty(4000).uniform_(low, high)


wide = 10 ** between(-5, 6)
off_poles = between(0.05, 0.95) - torch.randint(1, 30, (4000,))
near_one = 1 - 10 ** between(-7, 0)
cases = {
    "lgamma": (torch.lgamma, [wide, between(0, 12)], 1e-3),
    "digamma": (torch.digamma, [wide, between(0, 12), off_poles], 3.0),
    "polygamma2": (lambda x: torch.polygamma(2, x), [wide, between(0.01, 12)], 0.0),
    "polygamma5": (lambda x: torch.polygamma(5, x), [between(0.01, 50)], 0.0),
    "erfc": (torch.erfc, [between(-6, 9), between(0, 1)], 0.0),
    "erfinv": (torch.erfinv, [between(-1, 1), near_one, 10 ** between(-30, 0)], 0.0),
    "i0": (torch.i0, [between(-88, 88), between(0, 22)], 0.0),
    "i1": (torch.special.i1, [between(-88, 88), between(0, 22)], 0.0),
    "sinc": (torch.sinc, [between(-50, 50), between(-1, 1)], 1e-2),
    "logit": (torch.logit, [between(0, 1), near_one], 0.1),
}
columns = {}
for name, (function, parts, floor) in cases.items():
    x = torch.cat(parts).double()
    y = function(x)
    columns[name] = torch.stack([x, y, y.abs() + floor])
save_file(columns, sys.argv[1])
