"""Times single ops against PyTorch, checks that both give the same values, and lists the worst gap
first. The two sides take turns, and each time is the median of its turns' medians."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import fourier
import graphs
import matrices
import torch
from row import Row
from safetensors.torch import load_file, save_file
from torch import Tensor

ROWS = [
    *fourier.ROWS,
    *graphs.ROWS,
    *matrices.ROWS,
]
BUILT = Path(__file__).parents[2] / "target/release/examples/bench_wide"
# Each side's idle threads spin for a moment, and must not take time from the other's turn.
PAUSE_SECONDS = 0.02


class Rushlight:
    """The process that holds our side."""

    def __init__(self, program: Path, threads: int) -> None:
        environment = {**os.environ, "RUSHLIGHT_THREADS": str(threads)}
        self.process = subprocess.Popen(
            [program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )

    def ask(self, **request: object) -> Any:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline() or sys.exit("Rushlight's side failed"))

    def ready(self, row: Row, inputs: Sequence[Tensor], compiled: bool) -> list[Tensor]:
        """Readies a row for timing, and gives its results."""
        with tempfile.TemporaryDirectory() as folder:
            given, taken = (f"{folder}/{name}.safetensors" for name in ("inputs", "results"))
            save_file({str(i): x.contiguous().clone() for i, x in enumerate(inputs)}, given)
            self.ask(op=row.op, inputs=given, results=taken, grads=row.grads, compiled=compiled)
            results = load_file(taken)
            return [results[str(i)].clone() for i in range(len(results))]

    def close(self) -> None:
        self.process.communicate()


def peer_call(row: Row, inputs: Sequence[Tensor]) -> Callable[[], list[Tensor]]:
    leaves = [x.contiguous().requires_grad_(i in row.grads) for i, x in enumerate(inputs)]
    arguments = row.prepare(*leaves) if row.prepare else leaves

    def call() -> list[Tensor]:
        given = row.call(*arguments)
        results = [given] if isinstance(given, Tensor) else list(given)
        if row.grads:
            sums = [result.sum() for result in results if result.requires_grad]
            results += torch.autograd.grad(sums, [leaves[i] for i in row.grads])
        return results

    return call


def milliseconds(call: Callable[[], object], seconds: float) -> float:
    """The median of as many calls as fit, and of at least one."""
    start = time.perf_counter()
    times: list[float] = []
    while not times or time.perf_counter() - start < seconds:
        before = time.perf_counter()
        call()
        times.append(time.perf_counter() - before)
    return 1e3 * statistics.median_high(times)


@torch.no_grad()
def mismatch(row: Row, ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> str | None:
    if [(x.shape, x.dtype) for x in ours] != [(x.shape, x.dtype) for x in theirs]:
        return "the shapes or dtypes differ"
    if row.unique:
        ours, theirs = row.unique(*ours), row.unique(*theirs)
    for number, (found, wanted) in enumerate(zip(ours, theirs, strict=True)):
        error = (found.double() - wanted.double()).abs().max().item()
        greatest = wanted.double().abs().max().item()
        if not error <= row.tolerance * greatest:
            return f"result {number} is off by {error:.2g}, among values up to {greatest:.2g}"
    return None


def compare(row: Row, ours: Rushlight, options: argparse.Namespace) -> tuple[float, float] | str:
    """Our time and PyTorch's, or else what is wrong with the values."""
    torch.manual_seed(0)
    inputs = row.inputs()
    results = ours.ready(row, inputs, options.compiled)
    call = peer_call(row, inputs)
    if wrong := mismatch(row, results, call()):
        return wrong
    own, peer = [], []
    for _ in range(options.rounds):
        time.sleep(PAUSE_SECONDS)
        own.append(ours.ask(seconds=options.seconds))
        time.sleep(PAUSE_SECONDS)
        peer.append(milliseconds(call, options.seconds))
    return statistics.median(own), statistics.median(peer)


def report(times: dict[str, tuple[float, float]]) -> None:
    speeds = {name: peer / own for name, (own, peer) in times.items()}
    print("| Row | Rushlight, ms | PyTorch, ms | Speed |\n|---|---|---|---|")
    for name in sorted(speeds, key=speeds.__getitem__):
        own, peer = times[name]
        print(f"| {name} | {own:.3f} | {peer:.3f} | {speeds[name]:.2f}x |")
    mean = statistics.geometric_mean(speeds.values())
    print(f"\nGeometric mean of {len(speeds)} rows: {mean:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="patterns, of which a row's name must match one")
    parser.add_argument("--list", action="store_true", help="print the names, and run nothing")
    parser.add_argument("--compiled", action="store_true", help="compile Rushlight's side")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="the turns that each side takes")
    parser.add_argument("--seconds", type=float, default=0.05, help="the length of a turn")
    parser.add_argument("--program", type=Path, default=BUILT, help="Rushlight's side")
    options = parser.parse_args()
    rows = [row for row in ROWS if re.search("|".join(options.only), row.name)]
    if not rows:
        parser.error("no row has such a name")
    if options.list:
        print(*(row.name for row in rows), sep="\n")
        return

    torch.set_num_threads(options.threads)
    ours = Rushlight(options.program, options.threads)
    outcomes = {}
    for row in rows:
        outcomes[row.name] = compare(row, ours, options)
        print(row.name, outcomes[row.name], file=sys.stderr)
    ours.close()
    times = {name: pair for name, pair in outcomes.items() if not isinstance(pair, str)}
    if times:
        report(times)
    if len(times) < len(outcomes):
        sys.exit("\n".join(f"{name}: {why}" for name, why in outcomes.items() if name not in times))


if __name__ == "__main__":
    main()
