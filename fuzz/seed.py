"""Makes valid files into the fuzz targets' first inputs: `python3 fuzz/seed.py FILE..`.

A target puts its format's first bytes in front of its input, so here they are taken off.
"""

import hashlib
import pickletools
import sys
from io import BytesIO
from pathlib import Path


def as_input(path: Path) -> tuple[str, bytes]:
    """The target that reads such a file, and the file as that target takes it."""
    data = path.read_bytes()
    if path.suffix in (".onnx", ".csv"):
        return path.suffix[1:], data
    if data[8:9] == b"{":
        end = 8 + int.from_bytes(data[:8], "little")
        target = "plan" if path.suffix == ".plan" else "safetensors"
        return target, data[8:end] + b"\0" + data[end:]
    if data.startswith(b"\x93NUMPY"):
        start = 10 if data[6] == 1 else 12
        return "npy", data[start : start + int.from_bytes(data[8:start], "little")]
    if data.startswith(b"\x80"):
        stream = BytesIO(data)
        for _ in ("magic number", "version", "system"):
            list(pickletools.genops(stream))
        return "torch", stream.read()
    for target, mark in (("gguf", b"GGUF"), ("zip", b"PK"), ("idx", b"\0\0")):
        if data.startswith(mark):
            return target, data[len(mark) :]
    sys.exit(f"no target reads {path}")


for name in sys.argv[1:]:
    target, data = as_input(Path(name))
    folder = Path(__file__).parent / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    (folder / hashlib.sha1(data).hexdigest()).write_bytes(data)
