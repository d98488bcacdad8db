"""Runs real ONNX models in Rushlight and ONNX Runtime, in turns, and compares results and speed.

    onnx_models.py target/release/rushlight FOLDER [WORKLOAD...] [--rounds 5]

Models and requests are written into FOLDER once. In each round, each runtime loads the model afresh
and serves the whole stream of requests. It fails if the results differ.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from onnx_workloads import WORKLOADS, Feed

# The greatest difference in any element, for a float model.
TOLERANCE = 1e-3
# In a quantised model, a float's last bit can decide a rounding, and all that follows then differs
# by the noise of quantisation. So there it is the difference's norm, over the result's. On MiniLM,
# most requests agree to 3e-7, but ONNX Runtime's own levels of optimisation differ by up to 0.16.
QUANTIZED_TOLERANCE = 0.25
# Enough to check results both before and after the weights have been packed.
FEW_REQUESTS = 4
IN_MEMORY = Path("/dev/shm")


def read_requests(folder: Path, names: list[str]) -> list[Feed]:
    def read(case: Path) -> Feed:
        return {name: np.load(case / f"input_{at}.npy") for at, name in enumerate(names)}

    return [read(case) for case in sorted(folder.iterdir(), key=lambda case: int(case.name))]


def write_requests(folder: Path, feeds: list[Feed]) -> None:
    for number, feed in enumerate(feeds):
        (folder / str(number)).mkdir(parents=True)
        for at, value in enumerate(feed.values()):
            np.save(folder / str(number) / f"input_{at}.npy", value)


def peak_megabytes(process: int) -> float:
    """0 where it cannot be read: off Linux, or once the process has ended."""
    try:
        lines = Path(f"/proc/{process}/status").read_text().splitlines()
    except OSError:
        return 0
    return sum(int(line.split()[1]) * 1024 / 1e6 for line in lines if line.startswith("VmHWM"))


def watch_ours(command: list[str | Path], out: Path) -> float:
    """Leaves the results in `out`, and gives the process's peak of resident memory."""
    with subprocess.Popen([*command, "--out", out], stdout=subprocess.PIPE) as process:
        peak = max((peak_megabytes(process.pid) for _ in process.stdout or []), default=0)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak


def time_ours(command: list[str | Path]) -> list[float]:
    """Each request's milliseconds. As with the peer, no disk or other process works meanwhile."""
    with tempfile.TemporaryDirectory(dir=IN_MEMORY if IN_MEMORY.is_dir() else None) as folder:
        log = Path(folder, "log")
        with log.open("w") as stdout:
            subprocess.run([*command, "--out", Path(folder, "out")], stdout=stdout, check=True)
        return [json.loads(line)["ms"] for line in log.read_text().splitlines()]


def run_peer(
    path: Path, requests: Path, threads: int
) -> tuple[list[float], list[list[np.ndarray]]]:
    """Each request's milliseconds, and its results. The session's threads end with it."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, settings)
    times, results = [], []
    for feed in read_requests(requests, [port.name for port in session.get_inputs()]):
        started = time.perf_counter()
        outputs = session.run(None, feed)
        times.append(1e3 * (time.perf_counter() - started))
        # Holding its own arrays would keep it from using their memory again.
        results.append([output.copy() for output in outputs])
    return times, results


def difference(out: Path, wanted: list[list[np.ndarray]], relative: bool) -> float:
    worst = 0.0
    for case, results in enumerate(wanted):
        for at, result in enumerate(results):
            gap = np.load(out / str(case) / f"output_{at}.npy") - result
            size = np.linalg.norm(gap) / np.linalg.norm(result) if relative else abs(gap).max()
            worst = max(worst, float(np.nan_to_num(size, nan=np.inf)))
    return worst


def compare(name: str, options: argparse.Namespace) -> bool:
    """Prints one workload's figures, and says whether its results agree."""
    path = options.folder / f"{name}.onnx"
    requests, out = path.with_suffix(".in" if options.rounds else ".few"), path.with_suffix(".out")
    if not requests.exists():
        feeds = WORKLOADS[name](path)
        write_requests(requests, feeds if options.rounds else feeds[:FEW_REQUESTS])
    command = [options.command, "run", path, "--inputs-from", requests, "--json"]
    command += ["--device", "cpu", "--threads", str(options.threads)]
    shutil.rmtree(out, ignore_errors=True)
    peak = watch_ours(command, out)
    ours, theirs = [], []
    for _ in range(max(options.rounds, 1)):
        if options.rounds:
            ours.append(time_ours(command))
        times, wanted = run_peer(path, requests, options.threads)
        theirs.append(times)

    is_quantized = name.endswith("int8")
    error = difference(out, wanted, is_quantized)
    shutil.rmtree(out)
    line = f"{name}: {'relative' if is_quantized else 'greatest'} difference {error:.1e}"
    if options.rounds:
        for summary in (statistics.mean, statistics.median):
            mine, peer = (statistics.median(map(summary, rounds)) for rounds in (ours, theirs))
            line += f"; {summary.__name__} {mine:.2f} ms against {peer:.2f}, {peer / mine:.2f}x"
        line += f"; peak {peak:.0f} MB"
    print(line, flush=True)
    return error <= (QUANTIZED_TOLERANCE if is_quantized else TOLERANCE)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=5, help="0 compares only the results")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    agreed = [compare(name, options) for name in options.workloads]
    return int(not all(agreed))


if __name__ == "__main__":
    raise SystemExit(main())
