"""Compares the stable interfaces with their listings in api/, which may only grow."""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from crates import STABLE, Crates, Listing, document

ROOT = Path(__file__).resolve().parents[2]
UPDATE = "python3 .ci/api/listing.py --add"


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
    lines = [f"# Only ever added to, by `{UPDATE}`."]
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--add", action="store_true", help="list what is new, if nothing is gone")
    parser.add_argument("--replace", action="store_true", help="also drop what was never released")
    arguments = parser.parse_args()
    os.chdir(ROOT)

    listings = {ROOT / "api" / f"{name}.txt": listing for name, listing in current().items()}
    if not arguments.replace:
        gone, new = [], []
        for file, listing in listings.items():
            before = read(file)
            now = {(path, fact) for path, facts in listing.items() for fact in facts}
            gone += sorted(before - now)
            new += sorted(now - before)
        for sign, facts in (("-", gone), ("+", new)):
            for path, fact in facts:
                print(f"{sign} {path}: {fact}")
        if gone:
            sys.exit("Programs may use what is marked -, so it must stay as it was.")
        if new and not arguments.add:
            sys.exit(f"If what is marked + is to be kept for good, run `{UPDATE}`.")
    if arguments.add or arguments.replace:
        for file, listing in listings.items():
            write(file, listing)


if __name__ == "__main__":
    main()
