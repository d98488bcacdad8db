"""Times decoding and augmenting JPEG files against torchvision, in CPU time on one thread.

Needs torchvision, Pillow, scikit-learn (for its two photos), and
`cargo build --release -p rushlight --features image --example bench_images`.
"""

import argparse
import random
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import pil_loader
from torchvision.io import ImageReadMode, decode_jpeg, read_file
from torchvision.transforms import v2

BUILT = Path(__file__).parents[1] / "target/release/examples/bench_images"
# Width, height, and how many files. ImageNet's are about the second.
SIZES = [(160, 120, 256), (500, 375, 128), (2000, 1500, 16)]


def write_photos(folder: Path, width: int, height: int, count: int) -> None:
    """Mosaics of real photos, so that a large file has as much detail as a small one."""
    photos = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    (folder / "class").mkdir(parents=True)
    draw = random.Random(0)
    for number in range(count):
        mosaic = Image.new("RGB", (width, height))
        for top in range(0, height, 375):
            for left in range(0, width, 500):
                x, y = draw.randrange(140), draw.randrange(52)
                mosaic.paste(draw.choice(photos).crop((x, y, x + 500, y + 375)), (left, top))
        mosaic.save(folder / f"class/{number}.jpg", quality=90)


def recipes() -> dict[str, v2.Compose]:
    """Each works on bytes for as long as it can, as torchvision advises."""
    crop = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
    jitter = [v2.ColorJitter(0.4, 0.4, 0.4, 0.1), v2.RandomRotation(15)]
    finish = [
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        v2.ToPureTensor(),
    ]
    return {
        "train": v2.Compose(crop + finish),
        "jitter": v2.Compose(crop + jitter + finish + [v2.RandomErasing()]),
        "test": v2.Compose([v2.Resize(256), v2.CenterCrop(224), *finish]),
    }


def tensor_loader(path: str) -> torch.Tensor:
    return decode_jpeg(read_file(path), mode=ImageReadMode.RGB)


def by_torchvision(folder: Path, recipe: v2.Compose, read: Callable[[str], Any]) -> float:
    loader = torch.utils.data.DataLoader(ImageFolder(folder, recipe, loader=read), 32, True)
    started = time.process_time()
    count = sum(len(images) for images, _ in loader)
    return 1e3 * (time.process_time() - started) / count


def by_rushlight(folder: Path, recipe: str, form: str) -> float:
    """The time of the whole process, its start included."""

    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    started = spent()
    count = int(subprocess.check_output([str(BUILT), str(folder), recipe, form]))
    return 1e3 * (spent() - started) / count


def compare(folder: Path, label: str, rounds: int) -> None:
    for name, recipe in recipes().items():
        times = [
            (
                by_torchvision(folder, recipe, pil_loader),
                by_torchvision(folder, recipe, tensor_loader),
                by_rushlight(folder, name, "floats"),
                by_rushlight(folder, name, "bytes"),
            )
            for _ in range(rounds)
        ]
        pillow, tensors, *ours = (statistics.median(each) for each in zip(*times, strict=True))
        cells = " | ".join(f"{ms:.2f}, **{min(pillow, tensors) / ms:.2f}x**" for ms in ours)
        print(f"| {label} | {name} | {pillow:.2f} | {tensors:.2f} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="JPEG files of your own, in folders by class")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print("| Files | Recipe | Pillow, ms an image | `decode_jpeg` | Rushlight, floats | Bytes |")
    print("|---|---|---|---|---|---|")
    if arguments.folder:
        compare(arguments.folder, arguments.folder.name, arguments.rounds)
        return
    for width, height, count in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            write_photos(Path(folder), width, height, count)
            compare(Path(folder), f"{width} x {height}", arguments.rounds)


if __name__ == "__main__":
    main()
