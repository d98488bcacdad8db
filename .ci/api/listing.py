"""Compares the stable interfaces with their listings in api/, and records removals."""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from crates import STABLE, Crates, Listing, document

ROOT = Path(__file__).resolve().parents[2]
UPDATE = "python3 .ci/api/listing.py --update"
REMOVED = ROOT / "api/removed.txt"


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def header() -> Listing:
    """The C header's declarations, less the names of arguments."""
    text = re.sub(r"//.*", "", (ROOT / "crates/capi/include/rushlight.h").read_text())
    facts = set(re.findall(r"#define \w+ .+", text))
    text = re.sub(r"(?s)#if(def __cplusplus).*?#endif", "", text)
    text = " ".join(re.sub(r"#.*", "", text).split())
    enum = r"enum (\w+) \{(.*?)\};"
    for name, constants in re.findall(enum, text):
        facts |= {f"enum {name}: {x.strip()}" for x in constants.split(",") if x.strip()}
    for declaration in re.findall(r"(?:\{.*?\}|[^;{])+", re.sub(enum, "", text)):
        facts.add(re.sub(r"(?: |(?<=\*))\w+(?=[,)])", "", declaration.strip()))
    return {"rushlight.h": facts - {""}}


def command(binary: Path, words: list[str], inherited: set[str]) -> Listing:
    """The arguments of a subcommand and of those under it, as its short help gives them."""
    text = output(binary, *words, "-h")
    usage = re.findall(r"Usage: rushlight(.*)", text)[0]
    facts = {"usage: rushlight" + usage.replace(" [OPTIONS]", "")}
    line = r"(?m)^ +(?:(-\w), )?(--[\w-]+|[<\[][\w.]+[>\]])( \[?<\S+)?(.*(?:\n {10}.*)*)"
    for short, name, value, about in re.findall(line, text):
        facts.add(name + " VALUE" * bool(value))
        facts |= {f"{short} for {name}"} if short else set()
        for choices in re.findall(r"\[possible values: (.*?)\]", about):
            facts |= {f"{name} takes {choice}" for choice in choices.split(", ")}
    listing = {" ".join(["rushlight", *words]): facts - inherited}
    for section in re.findall(r"(?s)\nCommands:(.*?)\n\n", text):
        for word in set(re.findall(r"\n  (\w\S*)", section)) - {"help"}:
            listing |= command(binary, [*words, word], inherited if words else facts)
    return listing


def current() -> dict[str, Listing]:
    metadata = json.loads(output("cargo", "metadata", "--no-deps", "--format-version=1"))
    target = Path(metadata["target_directory"])
    extras = re.findall(r"RUSHLIGHT_EXTRAS=(\S+)", (ROOT / ".ci/run").read_text())[0]
    crates = Crates(document(target, extras))
    # As the tests build it, so that it is not built twice.
    output("cargo", "test", "--quiet", "--workspace", "--test", "command", "--no-run")
    return {name.replace("_", "-"): crates.listing(name) for name in STABLE} | {
        "c": header(),
        "command": command(target / "debug/rushlight", [], set()),
    }


def write(file: Path, listing: Listing) -> None:
    lines = [f"# Written by `{UPDATE}`."]
    for path, facts in sorted(listing.items()):
        traits = sorted(fact[3:] for fact in facts if fact.startswith("is "))
        rest = [fact for fact in facts if not fact.startswith("is ")]
        rest.sort(key=lambda fact: (not re.match(r"(struct|enum|trait|usage)\b", fact), fact))
        rest += ["is " + ", ".join(traits)] * bool(traits)
        lines += [path, *(f"  {fact}" for fact in rest)]
    file.write_text("\n".join(lines) + "\n")


def read(file: Path) -> set[tuple[str, str]]:
    facts, path = set(), ""
    for line in file.read_text().splitlines():
        if line.startswith("  is "):
            facts |= {(path, f"is {name}") for name in line[5:].split(", ")}
        elif line.startswith("  "):
            facts.add((path, line[2:]))
        else:
            path = line
    return facts


def name_of(removal: str) -> str:
    """What the changelog must mention: the method, flag or function, or else the item."""
    path, fact = removal.split(": ", 1)
    own = re.search(r"(?:\bfn |\bconst |\btype )(\w+)|(--[\w-]+)|\b(rush_\w+|RUSH_\w+)", fact)
    return next(filter(None, own.groups())) if own else re.split(r"::| ", path)[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update", action="store_true", help="rewrite the listings")
    arguments = parser.parse_args()
    os.chdir(ROOT)

    listings = {ROOT / "api" / f"{name}.txt": listing for name, listing in current().items()}
    gone, new, present = [], [], set()
    for file, listing in listings.items():
        before = {f"{path}: {fact}" for path, fact in read(file)}
        now = {f"{path}: {fact}" for path, facts in listing.items() for fact in facts}
        gone += sorted(before - now)
        new += sorted(now - before)
        present |= now
    print(*(f"- {line}" for line in gone), *(f"+ {line}" for line in new), sep="\n")

    heading, *removals = REMOVED.read_text().splitlines()
    if arguments.update:
        removals = sorted({*removals, *gone} - present)
        REMOVED.write_text("\n".join([heading, *removals]) + "\n")
        for file, listing in listings.items():
            write(file, listing)
    elif gone or new:
        sys.exit(f"If these changes are meant, run `{UPDATE}`.")

    changelog = (ROOT / "CHANGELOG.md").read_text()
    for removal in removals:
        if not re.search(rf"`[^`\n]*(?<![\w-]){re.escape(name_of(removal))}\b", changelog):
            sys.exit(f"CHANGELOG.md has no upgrade step that names what is gone: {removal}")


if __name__ == "__main__":
    main()
