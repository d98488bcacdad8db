"""Compares `rushlight train` with scikit-learn on held-out rows of real tables.

    python bench/tables.py FOLDER penguins.csv=species abalone.csv=9 ... [--peer-cache scores.json]

Each argument names a table of FOLDER and its target. A target that is a number is a column of a
file with no header. Each fifth of a table is held out in turn. The command gets the rest as it
stands, with only `--target`. The peer is the better of a linear model and HistGradientBoosting,
which get text one-hot, a date as a day and a season, and no text that seldom repeats.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

# The command's own rule: up to this many whole numbers are classes.
FEW = 12


@dataclass
class Table:
    """A file's lines for the command, and its cells for the peer."""

    target: str
    header: list[str]
    lines: list[str]
    inputs: Any
    truth: Any

    @classmethod
    def read(cls, path: Path, target: str) -> "Table":
        named = not target.isdigit()
        lines = [line for line in path.read_text().splitlines() if line.strip()]
        frame = pd.read_csv(path, header=0 if named else None, na_values=["?"])
        truth = frame.pop(target if named else int(target) - 1)
        return cls(target, lines[: int(named)], lines[int(named) :], frame, truth)

    @property
    def classifies(self) -> bool:
        if not pd.api.types.is_numeric_dtype(self.truth):
            return True
        return bool(self.truth.nunique() <= FEW and (self.truth % 1 == 0).all())

    def folds(self) -> list[tuple[Any, Any]]:
        return list(KFold(5, shuffle=True, random_state=0).split(self.lines))

    def score(self, predictions: Any) -> float:
        """Accuracy in percent, or RMSE."""
        truth = self.truth.to_numpy()
        if self.classifies:
            return 100 * float(np.mean(predictions == truth))
        return float(np.sqrt(np.mean((predictions.astype(float) - truth) ** 2)))


def peer_features(frame: Any) -> Any:
    parts = []
    for column in (frame[name] for name in frame.columns):
        if pd.api.types.is_numeric_dtype(column):
            parts.append(column)
        elif column.str.fullmatch(r"\d{4}-\d\d-\d\d").all():
            days = (pd.to_datetime(column) - pd.Timestamp(0)).dt.days
            angle = 2 * np.pi * days / 365.2425
            parts += [days, np.sin(angle), np.cos(angle)]
        elif column.nunique() <= len(column) / 2:
            parts.append(pd.get_dummies(column))
    return pd.concat(parts, axis=1).to_numpy(dtype=float)


def peer_scores(table: Table) -> list[float]:
    """Of the linear model, and of the boosted trees."""
    x, y = peer_features(table.inputs), table.truth.to_numpy()
    if table.classifies:
        linear, trees = LogisticRegression(max_iter=2000), HistGradientBoostingClassifier()
    else:
        linear, trees = Ridge(), HistGradientBoostingRegressor()
    scores = []
    for model in [make_pipeline(SimpleImputer(), StandardScaler(), linear), trees]:
        predictions: Any = np.empty(len(y), dtype=object)
        for kept, held in table.folds():
            predictions[held] = model.fit(x[kept], y[kept]).predict(x[held])
        scores.append(table.score(predictions))
    return scores


def own_score(table: Table, command: Path) -> float:
    predictions: Any = np.empty(len(table.lines), dtype=object)
    for kept, held in table.folds():
        with tempfile.TemporaryDirectory() as folder:
            for name, rows in [("kept.csv", kept), ("held.csv", held)]:
                lines = table.header + [table.lines[row] for row in rows]
                Path(folder, name).write_text("\n".join(lines) + "\n")
            run(command, folder, "train", "kept.csv", "--target", table.target)
            found = run(command, folder, "predict", "run", "held.csv")
        predictions[held] = [line["prediction"] for line in found]
    return table.score(predictions)


def run(command: Path, folder: str, *arguments: str) -> list[Any]:
    line = [str(command.resolve()), *arguments, "--json", "--device", "cpu", "--threads", "1"]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return [json.loads(line) for line in done.stdout.splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="+", metavar="FILE=TARGET")
    parser.add_argument("--command", type=Path, default=Path("target/release/rushlight"))
    parser.add_argument("--peer-cache", type=Path, help="keeps the peer's scores between runs")
    arguments = parser.parse_args()
    cache = arguments.peer_cache
    peers = json.loads(cache.read_text()) if cache and cache.exists() else {}

    gaps: dict[str, list[float]] = {"points of accuracy": [], "% of RMSE": []}
    print("| Table | Rushlight | Linear | Trees | Behind by |\n|---|---|---|---|---|")
    for pair in arguments.tables:
        name, target = pair.split("=")
        table = Table.read(arguments.folder / name, target)
        if pair not in peers:
            peers[pair] = peer_scores(table)
            if cache:
                cache.write_text(json.dumps(peers))
        own, (linear, trees) = own_score(table, arguments.command), peers[pair]
        if table.classifies:
            unit, gap = "points of accuracy", max(linear, trees) - own
        else:
            unit, gap = "% of RMSE", 100 * (own / min(linear, trees) - 1)
        gaps[unit].append(gap)
        print(f"| {name} | {own:.4g} | {linear:.4g} | {trees:.4g} | {gap:.1f} {unit} |", flush=True)
    for unit, found in gaps.items():
        if found:
            median, worst = statistics.median(found), max(found)
            print(f"Behind by, in {unit}: median {median:.1f}, worst {worst:.1f}")


if __name__ == "__main__":
    main()
