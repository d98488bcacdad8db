"""Changes one setting of a model's folder at a time, and records what the reference then gives."""

import json
import shutil
import tempfile
from pathlib import Path

import torch


def merged(old, change):
    """A key with a dot is one in a section."""
    new = dict(old)
    for key, value in change.items():
        section, dot, inner = key.partition(".")
        new[section] = merged(new.get(section) or {}, {inner: value}) if dot else value
    return new


def each(values):
    return [{key: one} for key in values for one in values[key]]


def sweep(folder, run, changes):
    """`changes` has a list for each file, in which `None` deletes it. `run` gives tensors by name.

    A change that the reference refuses is left out. The result is for `peers.expect`.
    """
    tensors, done = {}, []
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        copy = Path(scratch) / "model"
        shutil.copytree(folder, copy)
        for name, some in changes.items():
            path = copy / name
            original = path.read_text() if path.exists() else None
            for change in some:
                text = change
                if change is not None:
                    text = json.dumps(merged(json.loads(original or "{}"), change))
                put(path, text)
                try:
                    found = run(copy)
                except Exception:
                    if change == {}:
                        raise
                    continue
                if not any(value.isnan().any() for value in found.values()):
                    tensors |= {f"{len(done)}.{key}": value for key, value in found.items()}
                    done.append({"file": name, "text": text, "change": json.dumps(change)})
            put(path, original)
    return tensors, done


def put(path, text):
    if text is None:
        path.unlink(missing_ok=True)
    else:
        path.write_text(text)


def spelt(text):
    return torch.tensor([0, *text.encode()])
