"""An mdBook preprocessor. A link that leaves docs/ works on a git host, but the book has no such
file, so there it becomes the file's path. It fails if the repository has no such file either."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

LEAVING = re.compile(r"\[([^\[\]]+)\]\(\.\./([^)#]+)[^)]*\)")


def chapters(items: list[Any]) -> Iterator[dict[str, Any]]:
    for item in items:
        if isinstance(item, dict) and "Chapter" in item:
            yield item["Chapter"]
            yield from chapters(item["Chapter"]["sub_items"])


def as_path(link: re.Match[str]) -> str:
    text, path = link.groups()
    if not Path(path).exists():
        sys.exit(f"{link[0]} leads to no file")
    names_the_file = text.startswith("`") and text.strip("`") in path
    return f"`{path}`" if names_the_file else f"{text} (`{path}`)"


def main() -> None:
    if sys.argv[1:2] == ["supports"]:
        return
    _context, book = json.load(sys.stdin.buffer)
    for chapter in chapters(book["items"]):
        chapter["content"] = LEAVING.sub(as_path, chapter["content"])
    json.dump(book, sys.stdout)


if __name__ == "__main__":
    main()
