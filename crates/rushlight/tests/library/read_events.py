"""Prints, as JSON, what TensorBoard reads from each folder given."""

import io
import json
import sys

import numpy as np
from PIL import Image
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.util.tensor_util import make_ndarray


def scalar(value: np.ndarray) -> list[object]:
    return [value.item()]


def image(value: np.ndarray) -> list[object]:
    width, height, png = value
    pixels = np.array(Image.open(io.BytesIO(png)))
    assert pixels.shape[:2] == (int(height), int(width))
    return [pixels.tolist()]


def histogram(buckets: np.ndarray) -> list[object]:
    counts = buckets[:, 2]
    return [buckets[0, 0].item(), buckets[-1, 1].item(), counts[counts > 0].tolist()]


def read(folder: str) -> dict[str, object]:
    everything = {plugin_event_accumulator.TENSORS: 0}
    run = plugin_event_accumulator.EventAccumulator(folder, size_guidance=everything).Reload()
    found: dict[str, object] = {}
    for plugin, convert in [("scalars", scalar), ("images", image), ("histograms", histogram)]:
        tags = run.PluginTagToContent(plugin) if plugin in run.ActivePlugins() else {}
        found[plugin] = {
            tag: [
                [event.step, *convert(make_ndarray(event.tensor_proto))]
                for event in run.Tensors(tag)
            ]
            for tag in tags
        }
    return found


print(json.dumps([read(folder) for folder in sys.argv[1:]]))
