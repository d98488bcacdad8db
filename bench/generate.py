"""Times `rushlight bench generate` and llama.cpp in turns on GGUF files, and prints medians.

Needs `cargo build --release -p rushlight-cli`, and llama.cpp compiled for this processor:
`CMAKE_ARGS=-DGGML_NATIVE=ON pip install --no-binary llama-cpp-python llama-cpp-python`.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import time
from pathlib import Path

import llama_cpp
from compare import BUILT, Figures, header, row

PROMPT, NEW_TOKENS = 512, 128
RATES = ["prefill_tokens_per_s", "decode_tokens_per_s"]


def by_llama_cpp(model: llama_cpp.Llama) -> Figures:
    def rate(calls: int, tokens_each: int) -> float:
        batches = [random.choices(range(model.n_vocab()), k=tokens_each) for _ in range(calls)]
        model.reset()
        started = time.perf_counter()
        for batch in batches:
            model.eval(batch)
        return calls * tokens_each / (time.perf_counter() - started)

    rate(4, 1)
    return dict(zip(RATES, [rate(1, PROMPT), rate(NEW_TOKENS, 1)], strict=True))


def cache_mib(model: llama_cpp.Llama) -> float:
    """The size of Rushlight's cache: keys and values in f32, for the prompt."""
    family = model.metadata["general.architecture"]
    sizes = {key.removeprefix(f"{family}."): value for key, value in model.metadata.items()}
    heads = int(sizes["attention.head_count"])
    width = int(sizes.get("attention.key_length", model.n_embd() // heads))
    width *= int(sizes.get("attention.head_count_kv", heads))
    return 2 * 4 * int(sizes["block_count"]) * width * PROMPT / 2**20


def compare(file: Path, options: argparse.Namespace) -> None:
    count = options.threads
    peers = [
        llama_cpp.Llama(
            str(file),
            n_ctx=2 * PROMPT,
            n_threads=count,
            n_threads_batch=count,
            flash_attn=flash,
            verbose=False,
        )
        for flash in (False, True)
    ]
    command = [options.binary, "bench", "generate", "--model", file, "--device", "cpu", "--json"]
    command += ["--threads", str(count)]
    rounds = [
        [json.loads(subprocess.check_output(command)), *map(by_llama_cpp, peers)]
        for _ in range(options.rounds)
    ]
    ours, *theirs = (
        {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        for runs in zip(*rounds, strict=True)
    )
    cells = [file.name]
    for key in RATES:
        best = max(peer[key] for peer in theirs)
        cells += [f"{best:.0f}", f"{ours[key]:.0f}", f"**{ours[key] / best:.2f}x**"]
    size, cache, peak = file.stat().st_size / 2**20, cache_mib(peers[0]), ours["peak_mib"]
    row(*cells, f"{size:.0f} + {cache:.0f}", f"{peak:.0f}", f"{peak / (size + cache):.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--binary", type=Path, default=BUILT / "rushlight")
    options = parser.parse_args()
    rates = "|".join(f"{name}, llama.cpp|Ours|Ratio" for name in ("Prefill", "Decode"))
    header(f"File|{rates}|File + cache, MiB|Our peak, MiB|Ratio")
    for file in options.files:
        compare(file, options)


if __name__ == "__main__":
    main()
