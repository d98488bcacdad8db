"""Fails if a page is left out of the built book or of the README's table, or if a relative link in
either leads to no file or anchor. Usage, from the repository's root: check_links.py BOOK"""

import re
import sys
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Page(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.links: list[str] = []
        self.anchors: set[str] = set()
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.links += [value for key, value in attrs if value and key in ("href", "src")]
        self.anchors |= {value for key, value in attrs if value and key == "id"}


def faults(book: Path) -> Iterator[str]:
    readme = Path("README.md")
    links = {readme: re.findall(r"\]\(([^)\s]+)\)", readme.read_text(encoding="utf-8"))}
    built: dict[Path, Page] = {}
    for source in sorted(set(Path("docs").glob("*.md")) - {Path("docs/SUMMARY.md")}):
        if source.as_posix() not in links[readme] and source.name != "onnx-operators.md":
            yield f"{readme} does not list {source}"
        html = book / f"{source.stem}.html"
        if not html.exists():
            yield f"docs/SUMMARY.md does not list {source}"
            continue
        built[source] = built[html] = Page(html)
        links[html] = built[html].links

    for page, targets in links.items():
        for link in targets:
            url = urlsplit(link)
            if url.scheme or url.netloc:
                continue
            target = page.parent / unquote(url.path) if url.path else page
            if not target.exists():
                yield f"{page}: {link} leads to no file"
            elif target in built and unquote(url.fragment) not in {"", *built[target].anchors}:
                yield f"{page}: {link} leads to no heading"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or None)
