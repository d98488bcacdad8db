"""Times `rushlight transcribe` and CTranslate2 in turns on a Whisper, in f32, and prints medians.

Needs `cargo build --release -p rushlight-cli`, `pip install faster-whisper transformers torch`, and
a folder of 16 kHz WAV files of English speech, such as Debian's `pocketsphinx-testdata` has. Times
run from the samples to the text. Rushlight's are of a new process, and CTranslate2 is warm.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
import wave
from pathlib import Path

import numpy as np
from compare import BUILT, header, row
from ctranslate2.converters import TransformersConverter
from faster_whisper import WhisperModel

RATE = 16_000
WINDOW_SECONDS = 30
SECONDS = [7, 90]
BEAMS = [1, 5]


def speech(folder: Path, seconds: int) -> np.ndarray:
    """All that is in the folder, again and again."""
    clips = []
    for path in sorted(folder.rglob("*.wav"), reverse=True):
        with wave.open(str(path)) as file:
            clips.append(file.readframes(file.getnframes()))
    return np.resize(np.frombuffer(b"".join(clips), np.int16), seconds * RATE)


def by_ctranslate2(model: WhisperModel, samples: np.ndarray, beams: int) -> tuple[float, int]:
    started = time.perf_counter()
    segments, _ = model.transcribe(
        samples.astype(np.float32) / 32768,
        language="en",
        beam_size=beams,
        temperature=0,
        condition_on_previous_text=False,
        without_timestamps=len(samples) <= WINDOW_SECONDS * RATE,
        no_speech_threshold=None,
    )
    words = sum(len(segment.text.split()) for segment in segments)
    return 1000 * (time.perf_counter() - started), words


def by_rushlight(options: argparse.Namespace, file: Path, beams: int) -> tuple[float, int]:
    command = [options.binary, "transcribe", options.model, file, "--language", "en", "--json"]
    command += ["--beams", str(beams), "--threads", str(options.threads), "--device", "cpu"]
    result = json.loads(subprocess.check_output(command))
    return result["ms"], len(result["text"].split())


def compare(options: argparse.Namespace, peer: WhisperModel, file: Path, seconds: int) -> None:
    samples = speech(options.speech, seconds)
    with wave.open(str(file), "wb") as out:
        out.setparams((1, 2, RATE, 0, "NONE", ""))
        out.writeframes(samples.tobytes())
    for beams in BEAMS:
        rounds = [
            (by_ctranslate2(peer, samples, beams), by_rushlight(options, file, beams))
            for _ in range(options.rounds)
        ]
        theirs, ours = (statistics.median(run[side][0] for run in rounds) for side in (0, 1))
        words = f"{rounds[0][0][1]}, {rounds[0][1][1]}"
        times = [f"{theirs:.0f}", f"{ours:.0f}", f"**{theirs / ours:.2f}x**"]
        row(str(seconds), str(beams), words, *times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--binary", type=Path, default=BUILT / "rushlight")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        copied = ["tokenizer.json", "preprocessor_config.json"]
        converter = TransformersConverter(options.model, copy_files=copied)
        converted = converter.convert(f"{folder}/model", quantization="float32")
        peer = WhisperModel(converted, "cpu", compute_type="float32", cpu_threads=options.threads)
        by_ctranslate2(peer, speech(options.speech, 1), 1)
        header("Seconds|Beams|Words: theirs, ours|CTranslate2, ms|Ours, ms|Ratio")
        for seconds in SECONDS:
            compare(options, peer, Path(folder) / "speech.wav", seconds)


if __name__ == "__main__":
    main()
