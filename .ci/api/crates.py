"""The public items of the stable crates, from rustdoc's JSON.

Re-exports are followed into the unstable crates, which cargo-public-api and cargo-semver-checks do
not do. An addition that would break users, such as a variant of an exhaustive enum or a trait's
required method, is written into its item's declaration, and so shows as a change.
"""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from signatures import Json, Signatures, listed, variant

STABLE = ["rushlight_shape", "rushlight", "rushlight_models", "rushlight_onnx"]
# Of the traits that the compiler implements, those that are promised.
AUTOMATIC = {"Send", "Sync"}
# What stands for a type or trait that users cannot name.
UNNAMED = re.compile(r"(?<!')\b_\b")

# A crate, and an item's number in it.
Key = tuple[str, int]
# Facts, under the paths that they are about.
Listing = dict[str, set[str]]


def document(target: Path, features: str) -> dict[str, Json]:
    """Runs rustdoc as the lint check does, so that the two share their dependencies."""
    flags = {
        "RUSTDOC": str(Path(__file__).resolve().with_name("rustdoc")),
        "RUSTDOCFLAGS": "-Zunstable-options --output-format=json --cap-lints=allow",
    }
    command = ["cargo", "doc", "--quiet", "--workspace", "--no-deps", "--features", features]
    subprocess.run(command, env=os.environ | flags, check=True)
    files = (target / "doc").glob("rushlight*.json")
    return {file.stem: json.loads(file.read_bytes()) for file in files}


def bare(generics: Json) -> Json:
    """A type's parameters as an impl writes them, without their defaults."""
    kinds = [variant(parameter["kind"]) for parameter in generics["params"]]
    return {
        "params": [
            parameter | {"kind": {kind: of | {"default": None}}}
            for parameter, (kind, of) in zip(generics["params"], kinds)
        ]
    }


class Crates:
    def __init__(self, crates: dict[str, Json]) -> None:
        self.crates = crates
        self.defined = {
            (entry["kind"], *entry["path"]): (crate, int(number))
            for crate, found in crates.items()
            for number, entry in found["paths"].items()
            if entry["crate_id"] == 0
        }
        # A procedural macro has one number among the paths, and another as an item.
        for crate, found in crates.items():
            for item in found["index"].values():
                if of := item["inner"].get("proc_macro"):
                    kind = "proc_derive" if of["kind"] == "derive" else "macro"
                    self.defined[kind, crate, item["name"]] = (crate, item["id"])
        self.exports = {
            crate: sorted(
                self.walk((crate, crates[crate]["root"]), crate),
                key=lambda export: ("::prelude::" in export[0], export[0].count("::"), export[0]),
            )
            for crate in STABLE
        }
        # An item with several paths is described under its first.
        self.homes: dict[Key, str] = {}
        for exports in self.exports.values():
            for path, key in exports:
                self.homes.setdefault(key, path)

    def item(self, key: Key) -> Json:
        return self.crates[key[0]]["index"][str(key[1])]

    def resolve(self, crate: str, number: int) -> Key | None:
        """Where an item is defined, if that is in the workspace and not hidden."""
        entry = self.crates[crate]["paths"].get(str(number))
        key = self.defined.get((entry["kind"], *entry["path"])) if entry else (crate, number)
        return key if key and str(key[1]) in self.crates[key[0]]["index"] else None

    def walk(self, module: Key, path: str) -> Iterator[tuple[str, Key]]:
        crate = module[0]
        for number in self.item(module)["inner"]["module"]["items"]:
            item = self.item((crate, number))
            use = item["inner"].get("use")
            key = self.resolve(crate, use["id"]) if use else (crate, number)
            if key is None:
                raise ValueError(f"{path} re-exports {use['source']}, which is foreign or hidden")
            if use and use["is_glob"]:
                yield from self.walk(key, path)
                continue
            inner = f"{path}::{(use or item)['name']}"
            yield inner, key
            if "module" in self.item(key)["inner"] and not path.endswith("::prelude"):
                yield from self.walk(key, inner)

    def signatures(self, crate: str) -> Signatures:
        def name_of(path: Json) -> str:
            if not self.is_public(crate, path):
                return "_"
            key = self.resolve(crate, path["id"])
            if key in self.homes:
                return self.homes[key].split("::")[-1]
            return self.crates[crate]["paths"][str(path["id"])]["path"][-1]

        return Signatures(name_of)

    def listing(self, crate: str) -> Listing:
        listing: Listing = {}
        for path, key in self.exports[crate]:
            parent, name = path.rsplit("::", 1)
            kind, _ = variant(self.item(key)["inner"])
            if kind == "proc_macro" and self.homes[key] == path:
                helpers = self.item(key)["inner"][kind]["helpers"]
                listing.setdefault(parent, set()).update(f"macro {name} reads {x}" for x in helpers)
            if self.homes[key] != path:
                listing.setdefault(parent, set()).add(f"{name} = {self.homes[key]}")
            elif kind in ("struct", "enum", "trait"):
                listing.setdefault(path, set()).update(self.declaration(key), self.impls(key))
            elif kind in ("macro", "proc_macro"):
                listing.setdefault(parent, set()).add(f"macro {name}")
            elif kind == "variant":
                listing.setdefault(parent, set()).add(f"variant {name}")
            elif kind != "module":
                fact = self.signatures(key[0]).member(name, self.item(key))
                listing.setdefault(parent, set()).add(fact)
        return listing

    def fields(self, crate: str, shape: Json) -> tuple[list[str], bool]:
        """The public fields of a struct or variant, and whether there are others."""
        kind, of = variant(shape)
        numbers = of if kind == "tuple" else of["fields"] if of else []
        hidden = None in numbers or (isinstance(of, dict) and of["has_stripped_fields"])
        items = [self.item((crate, number)) for number in numbers if number is not None]
        write = self.signatures(crate).type
        return [f"{x['name']}: {write(x['inner']['struct_field'])}" for x in items], hidden

    def declaration(self, key: Key) -> Iterator[str]:
        crate, item, write = key[0], self.item(key), self.signatures(key[0])
        kind, of = variant(item["inner"])
        head = kind + write.parameters(of["generics"]) + write.bounds(of.get("bounds"), ": ")
        head += write.where(of["generics"])
        if kind == "trait":
            required = []
            for member in (self.item((crate, number)) for number in of["items"]):
                yield write.member(member["name"], member)
                form, inner = variant(member["inner"])
                default = {"function": "has_body", "assoc_const": "value", "assoc_type": "type"}
                if not inner[default[form]]:
                    required.append(member["name"])
            yield head + listed(" requiring ", sorted(required))
            yield from ["dyn compatible"] * of["is_dyn_compatible"]
            return
        if kind == "struct":
            parts, hidden = self.fields(crate, of["kind"])
        else:
            parts, hidden = [], of["has_stripped_variants"]
            for case in (self.item((crate, number)) for number in of["variants"]):
                fields, _ = self.fields(crate, case["inner"]["variant"]["kind"])
                parts.append(case["name"] + listed(" { ", fields, " }"))
        if hidden or "non_exhaustive" in item["attrs"]:
            yield head
            yield from (f"has {part}" for part in parts)
        else:
            yield f"{head} {{ {', '.join(parts)} }}"

    def is_public(self, crate: str, path: Json) -> bool:
        """Whether users can name the type or trait."""
        entry = self.crates[crate]["paths"].get(str(path["id"]))
        foreign = entry and entry["path"][0] not in self.crates
        return foreign or self.resolve(crate, path["id"]) in self.homes

    def impls(self, key: Key) -> Iterator[str]:
        crate, write = key[0], self.signatures(key[0])
        kind, of = variant(self.item(key)["inner"])
        for number in of["implementations" if kind == "trait" else "impls"]:
            block = self.item((crate, number))["inner"]["impl"]
            trait, target = block["trait"], block["for"].get("resolved_path")
            if block["blanket_impl"] or block["is_negative"]:
                continue
            if not all(self.is_public(crate, path) for path in (trait, target) if path):
                continue
            # An impl for one of our types is listed under that type, and not under its trait too.
            owner = target and self.resolve(crate, target["id"])
            if kind == "trait" and owner and owner[0] == crate:
                continue
            generics = write.parameters(block["generics"]), write.where(block["generics"])
            members = [self.item((crate, member)) for member in block["items"]]
            # Most impls hold whatever the type's parameters are, and need not repeat them.
            general = owner == key and generics == (write.parameters(bare(of["generics"])), "")
            if trait is None:
                within = f"impl{generics[0]} {write.type(block['for'])}{generics[1]}: "
                within *= not general
                yield from (within + write.member(member["name"], member) for member in members)
                continue
            name = write.path(trait)
            if name == "StructuralPartialEq" or (block["is_synthetic"] and name not in AUTOMATIC):
                continue
            types = [write.member(x["name"], x) for x in members if "assoc_type" in x["inner"]]
            if general and name.isidentifier() and not types:
                yield f"is {name}"
            else:
                head = f"impl{generics[0]} {name} for {write.type(block['for'])}{generics[1]}"
                text = head + listed(" { ", types, " }")
                # Bounds that users cannot name are the impl's workings, which may change.
                yield (
                    f"impl {name} for {write.type(block['for'])}" if UNNAMED.search(text) else text
                )
