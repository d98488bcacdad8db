#!/usr/bin/env python3
"""The perplexity of a GGUF model on a text, by Rushlight and by llama.cpp. It fails past 2%.

Each side tokenises for itself, and scores separate windows of 512 tokens. Needs
`llama-cpp-python`, and Rushlight's example `perplexity`.
"""

import argparse
import subprocess
from pathlib import Path

import llama_cpp
import numpy as np

WINDOW = 512
TOLERANCE = 0.02


def by_llama_cpp(path: str, text: str) -> tuple[float, int]:
    model = llama_cpp.Llama(path, n_ctx=WINDOW, logits_all=True, verbose=False)
    tokens = model.tokenize(text.encode(), special=True)
    losses: list[float] = []
    for start in range(0, len(tokens) - 1, WINDOW):
        window = tokens[start : start + WINDOW]
        model.reset()
        model.eval(window)
        for logits, token in zip(model.scores, window[1:], strict=False):
            shifted = logits.astype(np.float64) - logits.max()
            losses.append(np.log(np.exp(shifted).sum()) - shifted[token])
    return float(np.exp(np.mean(losses))), len(losses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--example", default="target/release/examples/perplexity")
    options = parser.parse_args()
    words = subprocess.check_output([options.example, options.model, options.text]).split()
    ours, count = float(words[0]), int(words[2])
    theirs, expected = by_llama_cpp(options.model, options.text.read_text(encoding="utf-8"))
    print(f"Rushlight {ours:.4f}, llama.cpp {theirs:.4f}: {ours / theirs - 1:+.2%}, {count} tokens")
    if count != expected:
        raise SystemExit(f"llama.cpp scored {expected} tokens")
    if abs(ours / theirs - 1) > TOLERANCE:
        raise SystemExit("they are too far apart")


if __name__ == "__main__":
    main()
