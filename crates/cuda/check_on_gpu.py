#!/usr/bin/env python3
"""Checks and times the CUDA backend on a machine that has a GPU and PyTorch, but no Rust.

Run `build` from the repository root, carry the bundle over, and `run` it there. Each stage can be
run alone, and the exit status is 1 unless everything that was asked for passed.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

BINARIES = {
    "device": ["test", "--no-run", "-p", "rushlight-cuda", "--test", "device"],
    "library": ["test", "--no-run", "-p", "rushlight", "--test", "library"],
    "conformance": ["build", "-p", "rushlight-conformance"],
    "rushlight": ["build", "-p", "rushlight-cli"],
}
# Each workload's dtype, and how many times faster than PyTorch's best it should be.
TARGETS = {
    "tiny": ("f32", 1.2),
    "mlp": ("f32", 1.2),
    "cnn": ("f32", 1.2),
    "gpt-mini": ("f32", 1.2),
    "resnet18-large": ("bf16", 1.05),
    "gpt2": ("bf16", 1.10),
}
# Eager mode counts as level with PyTorch's at this ratio.
LEVEL = 0.95
FIRST_STEP_SECONDS = 10.0


def build(bundle: Path) -> None:
    bundle.mkdir(parents=True, exist_ok=True)
    for name, arguments in BINARIES.items():
        command = ["cargo", *arguments, "--release", "--message-format=json-render-diagnostics"]
        built = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
        paths = [json.loads(line).get("executable") for line in built.stdout.splitlines()]
        subprocess.run(["strip", "-o", bundle / name, [p for p in paths if p][-1]], check=True)
    shutil.copy(__file__, bundle)


@dataclass
class Checker:
    options: argparse.Namespace
    results: list[tuple[bool, str]] = field(default_factory=list)

    def note(self, passed: bool, text: str) -> None:
        self.results.append((passed, text))
        print("ok  " if passed else "FAIL", text, flush=True)

    def run(self, name: str, *command: str | Path, **variables: str) -> str | None:
        """Standard output, unless the command failed. All of its output goes to a log."""
        log, started = self.options.logs / f"{name}.log", time.monotonic()
        try:
            done = subprocess.run(
                command, check=False, capture_output=True, text=True, env=os.environ | variables
            )
        except OSError as error:
            self.note(False, f"{name}: {error}")
            return None
        log.write_text(done.stdout + done.stderr)
        self.note(done.returncode == 0, f"{name}, {time.monotonic() - started:.0f} s, see {log}")
        return done.stdout if done.returncode == 0 else None

    def figures(self, name: str, *command: str | Path, **variables: str) -> dict[str, float] | None:
        output = self.run(name, *command, **variables)
        return json.loads(output.splitlines()[-1]) if output else None


def suite(checker: Checker) -> None:
    bundle = checker.options.bundle
    checker.run("devices", bundle / "rushlight", "devices")
    checker.run("suite", bundle / "device", "--ignored", RUSHLIGHT_CASES="96")
    checker.run("training", bundle / "library", "--ignored", "cuda::")


def conformance(checker: Checker) -> None:
    script, runner = checker.options.conformance, checker.options.bundle / "conformance"
    for mode, flags in [("eager", []), ("compiled", ["--compile"])]:
        command = [sys.executable, script, "--", runner, "--device", "cuda", *flags]
        checker.run(f"conformance-{mode}", *command)


def sanitizer(checker: Checker) -> None:
    # The suite asks for an impossible allocation, which is not the kind of error sought here.
    flags = ["--error-exitcode", "1", "--report-api-errors", "no"]
    tests = [checker.options.bundle / "device", "--ignored", "--test-threads", "1"]
    tests += ["usual::", "flash_attention", "--skip", "opcodes", "--skip", "casts"]
    for tool in ["memcheck", "racecheck", "synccheck"]:
        command = ["compute-sanitizer", "--tool", tool, *flags, *tests]
        checker.run(tool, *command, RUSHLIGHT_CASES="8")


def speed(checker: Checker) -> None:
    for workload in checker.options.workloads:
        dtype, target = TARGETS[workload]
        common = [workload, "--device", "cuda", "--dtype", dtype]
        bench = [checker.options.bundle / "rushlight", "bench", *common, "--json"]
        with tempfile.TemporaryDirectory() as cold:
            ours = checker.figures(workload, *bench, RUSHLIGHT_CACHE=cold)
            eager = checker.figures(f"{workload}-eager", *bench, "--eager", RUSHLIGHT_CACHE=cold)
        peer = [sys.executable, checker.options.peer, *common]
        modes = {"eager": [], "compile": ["--compile"], "graph": ["--graph"]}
        theirs = {
            mode: figures
            for mode, flags in modes.items()
            if (figures := checker.figures(f"{workload}-torch-{mode}", *peer, *flags))
        }
        if eager and "eager" in theirs:
            ratio = theirs["eager"]["ms"] / eager["ms"]
            checker.note(ratio >= LEVEL, f"{workload} eager: {ratio:.2f}x PyTorch's eager")
        if not ours or not theirs:
            continue
        mode, best = min(theirs.items(), key=lambda entry: entry[1]["ms"])
        ratio = best["ms"] / ours["ms"]
        text = f"{ours['ms']:.3f} ms, {ratio:.2f}x PyTorch's {mode} (target {target}x)"
        checker.note(ratio >= target, f"{workload}: {text}")
        if workload == "gpt2":
            peak, first = ours["peak_mib"], ours["first_step_s"]
            checker.note(peak <= best["peak_mib"], f"gpt2: {peak} MiB to {best['peak_mib']}")
            checker.note(first <= FIRST_STEP_SECONDS, f"gpt2: first step in {first:.1f} s")


STAGES: dict[str, Callable[[Checker], None]] = {
    stage.__name__: stage for stage in [suite, conformance, sanitizer, speed]
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["build", "run"])
    parser.add_argument("bundle", type=lambda name: Path(name).resolve())
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--workloads", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--conformance", type=Path, help="the corpus's check.py")
    parser.add_argument("--peer", type=Path, help="torch_peer.py, which defines the workloads")
    parser.add_argument("--logs", type=Path, default=Path("runs/gpu"))
    options = parser.parse_args()
    if options.action == "build":
        build(options.bundle)
        return
    for stage, option in [("conformance", "conformance"), ("speed", "peer")]:
        if stage in options.stages and not getattr(options, option):
            parser.error(f"the {stage} stage needs --{option}")

    # The backend then finds the libraries that this Python's PyTorch uses.
    os.environ.setdefault("VIRTUAL_ENV", sys.prefix)
    options.logs.mkdir(parents=True, exist_ok=True)
    checker = Checker(options)
    for stage in options.stages:
        STAGES[stage](checker)
    failed = [text for passed, text in checker.results if not passed]
    print(f"\n{len(failed)} of {len(checker.results)} checks failed", *failed, sep="\n")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
