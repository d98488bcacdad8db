"""Runs real ONNX models in Rushlight and ONNX Runtime, in turns, and compares results and speed.

    onnx_models.py target/release/rushlight FOLDER [minilm resnet18 gpt2] [--rounds 5]

Models are fetched or exported into FOLDER once. It fails if any output differs by more than 1e-3.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np
import onnxruntime

TOLERANCE = 1e-3
Feed = dict[str, np.ndarray]


def padded(batch: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Token ids, and a mask that is 0 on their padding."""
    mask = (np.arange(length) < np.linspace(length, length // 4, batch)[:, None]).astype("i8")
    return np.random.default_rng(0).integers(1000, 30000, mask.shape) * mask, mask


def minilm(path: Path) -> Feed:
    if not path.exists():
        from huggingface_hub import hf_hub_download

        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    ids, mask = padded(8, 128)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}


def resnet18(path: Path, batch: int = 1) -> Feed:
    images = np.random.default_rng(0).standard_normal((batch, 3, 224, 224)).astype("f4")
    if not path.exists():
        import timm
        import torch

        model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
        example = (torch.zeros(2, 3, 224, 224),)
        torch.onnx.export(model, example, path, input_names=["x"], dynamic_shapes=[{0: "batch"}])
    return {"x": images}


def gpt2(path: Path) -> Feed:
    ids, mask = padded(2, 64)
    if not path.exists():
        import torch
        import transformers

        class Logits(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.gpt = transformers.AutoModelForCausalLM.from_pretrained(
                    "openai-community/gpt2"
                )

            def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
                return self.gpt(input_ids=ids, attention_mask=mask, use_cache=False).logits

        example = tuple(torch.tensor(each) for each in padded(3, 16))
        dims = {0: "batch", 1: "sequence"}
        torch.onnx.export(Logits().eval(), example, path, dynamic_shapes=[dims, dims])
    return {"ids": ids, "mask": mask}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=["minilm", "resnet18", "gpt2"])
    parser.add_argument("--rounds", type=int, default=5, help="0 compares only the results")
    parser.add_argument("--repeat", type=int, default=15, help="runs in each round")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--images", type=int, default=1, help="the batch size of ResNet-18")
    options = parser.parse_args()
    folder, worst = options.folder, 0.0
    folder.mkdir(parents=True, exist_ok=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    # Otherwise its idle threads would spin into our turn.
    settings.add_session_config_entry("session.force_spinning_stop", "1")

    for name in options.models:
        path = folder / f"{name}.onnx"
        makers = {
            "minilm": minilm,
            "resnet18": lambda it: resnet18(it, options.images),
            "gpt2": gpt2,
        }
        feed = makers[name](path)
        for key, value in feed.items():
            np.save(folder / f"{key}.npy", value)
        call = [options.command, "run", path, *(folder / f"{key}.npy" for key in feed)]
        call += ["--out", folder, "--json", "--device", "cpu", "--threads", str(options.threads)]
        session = onnxruntime.InferenceSession(path, settings)
        wanted, ours, theirs = session.run(None, feed), [], []
        for _ in range(max(options.rounds, 1)):
            repeat = options.repeat if options.rounds else 2
            ours.append(json.loads(subprocess.check_output([*call, f"--repeat={repeat}"]))["ms"])
            times = []
            for _ in range(repeat if options.rounds else 1):
                started = time.perf_counter()
                session.run(None, feed)
                times.append(1e3 * (time.perf_counter() - started))
            theirs.append(statistics.median(times))
        got = (np.load(folder / f"output_{number}.npy") for number in range(len(wanted)))
        errors = [np.nan_to_num(abs(a - b), nan=np.inf).max() for a, b in zip(got, wanted)]
        worst = max(worst, *errors)
        line = f"{name}: greatest difference {max(errors):.1e}"
        if options.rounds:
            mine, peer = statistics.median(ours), statistics.median(theirs)
            line += (
                f"; {mine:.1f} ms against {peer:.1f} ms, {peer / mine:.2f}x ONNX Runtime's speed"
            )
        print(line)
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    raise SystemExit(main())
