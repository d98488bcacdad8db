"""Checks that the manual's two reading paths name real files, and are as short as it says."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

PAGE = Path("docs/architecture.md")

# The heading of each path, and the number of lines that it stays under.
LIMITS = {"Tensors, dispatch and gradients": 4500, "From a trace to a plan": 4000}


def files_under(heading: str) -> Iterator[Path]:
    """Each row of the heading's table gives a crate, and then some of its files."""
    section = PAGE.read_text().split(f"### {heading}\n")[1].split("\n#")[0]
    for crate, names in re.findall(r"^\| `(\w+)` \|([^|]*)\|", section, re.MULTILINE):
        for name in re.findall(r"`([^`]+)`", names):
            yield Path("crates", crate, "src", name)


def faults() -> Iterator[str]:
    for heading, limit in LIMITS.items():
        files = list(files_under(heading))
        yield from (f"{PAGE}: there is no {file}" for file in files if not file.exists())
        lines = sum(len(file.read_text().splitlines()) for file in files if file.exists())
        print(f"{heading}: {lines} lines in {len(files)} files")
        if not 0 < lines < limit:
            yield f"{PAGE}: `{heading}` has {lines} lines, and must have 1 to {limit - 1}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
