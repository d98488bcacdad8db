"""Times `SentenceEncoder` and sentence-transformers in turns, in f32, and prints medians.

Needs `cargo build --release -p rushlight-models --features tokenizer --example bench_embed` and
`pip install sentence-transformers`. Times run from the texts to the embeddings, with both sides
warm. The peer runs at each of several batch sizes, and the ratio is to the fastest.
"""

import argparse
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import torch
from compare import BUILT, header, row
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer

WORDS = (Path(__file__).parents[1] / "LICENSE-APACHE").read_text().split()
FILES = ["*.json", "*.txt", "model.safetensors"]


def sentences(count: int) -> list[str]:
    """Runs of English words. Half have under 17 words, and a few have over 100."""
    draws = random.Random(0)
    lengths = [min(1 + int(draws.lognormvariate(2.8, 0.75)), 200) for _ in range(count)]
    starts = [draws.randrange(len(WORDS) - length) for length in lengths]
    return [" ".join(WORDS[start : start + length]) for start, length in zip(starts, lengths)]


def compare(options: argparse.Namespace, name: str, scratch: Path) -> None:
    folder = snapshot_download(name, allow_patterns=FILES)
    texts = sentences(options.sentences)
    lines, saved = scratch / "sentences.txt", scratch / "embeddings.safetensors"
    lines.write_text("\n".join(texts))
    peer = SentenceTransformer(folder, device="cpu")
    peer.encode(texts[:32])
    command = [options.binary, folder, lines, saved, str(options.threads)]
    ours: list[float] = []
    theirs: dict[int, list[float]] = {size: [] for size in options.batch_sizes}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        assert run.stdin and run.stdout
        for _ in range(options.rounds):
            print(file=run.stdin, flush=True)
            ours.append(float(run.stdout.readline()))
            for size, times in theirs.items():
                started = time.perf_counter()
                expected = peer.encode(texts, batch_size=size, convert_to_tensor=True)
                times.append(1000 * (time.perf_counter() - started))
    torch.testing.assert_close(load_file(saved)["embeddings"], expected, rtol=0, atol=1e-4)
    medians = {size: statistics.median(times) for size, times in theirs.items()}
    mine = statistics.median(ours)
    peers = ", ".join(f"{median:.0f} at {size}" for size, median in medians.items())
    row(name.split("/")[-1], peers, f"{mine:.0f}", f"**{min(medians.values()) / mine:.2f}x**")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["sentence-transformers/all-MiniLM-L6-v2"])
    parser.add_argument("--sentences", type=int, default=1000)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[16, 32, 64])
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--binary", type=Path, default=BUILT / "examples/bench_embed")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    header("Model|sentence-transformers, ms, by batch size|Ours, ms|Ratio")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.models:
            compare(options, name, Path(scratch))


if __name__ == "__main__":
    main()
