"""Asks PyTorch for the results of the calls in calls/, and writes them as conformance cases.

With no arguments it writes the sample that `cargo test` runs.
"""

import argparse
import json
import math
import sys
import warnings
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from calls import FAMILIES
from calls.call import Call
from calls.draws import Draws
from oracle import Case, make_case
from safetensors.torch import load_file, save_file
from torch import Tensor

SAMPLE = Path(__file__).parent / "sample"
DTYPE_NAMES = {
    torch.bool: "bool",
    torch.uint8: "u8",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}


def cases_of(calls: Iterable[Call], every_dtype: bool) -> Iterator[Case]:
    """Each call in its first dtype. An op's first call also comes in another, on strided views."""
    counts: Counter[str] = Counter()
    for call in calls:
        number = counts[call.name]
        counts[call.name] += 1
        first, *others = call.dtypes
        if call.refused or not others:
            dtypes = [first]
        elif every_dtype:
            dtypes = [first, *others]
        elif number == 0:
            # The name picks it, so that adding an op changes no other's.
            dtypes = [first, others[zlib.crc32(call.name.encode()) % len(others)]]
        else:
            dtypes = [first]
        for dtype in dtypes:
            case = make_case(call, dtype, strided=dtype != first)
            yield {"id": f"{call.name}-{number}-{DTYPE_NAMES[dtype]}", "name": call.name} | case


class TensorPool:
    """The tensors of one file. Equal ones are stored once, which keeps the sample small."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.keys: dict[str, str] = {}

    def add(self, tensor: Tensor) -> str:
        content = repr((tensor.dtype, tensor.shape, tensor.tolist()))
        key = self.keys.setdefault(content, str(len(self.keys)))
        self.tensors[key] = tensor.detach().clone(memory_format=torch.contiguous_format)
        return key

    def encode(self, value: Any) -> Any:
        """`value` as JSON, with each tensor replaced by its key."""
        if isinstance(value, Tensor):
            return self.add(value)
        if isinstance(value, dict):
            return {name: self.encode(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.encode(item) for item in value]
        if isinstance(value, torch.dtype):
            return DTYPE_NAMES[value]
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)
        return value


def write(folder: Path, seed: int, every_dtype: bool) -> None:
    for family, calls in FAMILIES.items():
        pool = TensorPool()
        cases = cases_of(calls(Draws(f"{family} {seed}")), every_dtype)
        lines = [json.dumps(pool.encode(case), separators=(",", ":")) for case in cases]
        path = folder / family
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
        save_file(pool.tensors, path.with_suffix(".safetensors"))
    release = torch.__version__.partition("+")[0]
    (folder / "origin.txt").write_text(f"PyTorch {release}, seed {seed}\n")


def same_results(stored: Tensor, fresh: Tensor) -> bool:
    """Another processor may round PyTorch's last digits in another way."""
    if stored.dtype != fresh.dtype or stored.shape != fresh.shape:
        return False
    if not stored.is_floating_point():
        return torch.equal(stored, fresh)
    tolerance = max(4 * torch.finfo(stored.dtype).eps, 1e-11)
    return torch.allclose(stored, fresh, rtol=tolerance, atol=tolerance, equal_nan=True)


def read(path: Path) -> Iterator[tuple[str, Any]]:
    """Every leaf of a file's cases, with its place. A tensor's key gives way to the tensor."""
    tensors = load_file(path.with_suffix(".safetensors"))

    def leaves(place: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, dict):
            for name, item in value.items():
                # `dot` has an argument that is called `tensor`, and holds a reference.
                is_key = (name == "tensor" and isinstance(item, str)) or place.endswith(" results")
                yield from leaves(f"{place} {name}", tensors[item] if is_key else item)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                yield from leaves(f"{place} {index}", item)
        else:
            yield place, value

    for case in json.loads(path.read_text()):
        yield from leaves(case["id"], case)


def differences(stored_folder: Path, fresh_folder: Path) -> Iterator[str]:
    if (stored_folder / "origin.txt").read_text() != (fresh_folder / "origin.txt").read_text():
        yield "the version of PyTorch, or the seed"
    stored, fresh = (
        {place: leaf for path in folder.glob("*/*.json") for place, leaf in read(path)}
        for folder in (stored_folder, fresh_folder)
    )
    yield from sorted(stored.keys() ^ fresh.keys())
    for place in sorted(stored.keys() & fresh.keys()):
        old, new = stored[place], fresh[place]
        are_tensors = isinstance(old, Tensor) and isinstance(new, Tensor)
        if not (same_results(old, new) if are_tensors else old == new):
            yield place


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=SAMPLE)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--every-dtype", action="store_true", help="make each call in each dtype")
    parser.add_argument("--check", action="store_true", help="fail if the folder would change")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    # Many calls are odd on purpose, and PyTorch warns of them.
    warnings.simplefilter("ignore")

    if not arguments.check:
        write(arguments.folder, arguments.seed, arguments.every_dtype)
        return
    with TemporaryDirectory() as fresh:
        write(Path(fresh), arguments.seed, arguments.every_dtype)
        found = list(differences(arguments.folder, Path(fresh)))
    if found:
        sys.exit(f"{arguments.folder} is out of date in {len(found)} places, first in: {found[0]}")


if __name__ == "__main__":
    main()
