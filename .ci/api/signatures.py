"""Writes the types and signatures in rustdoc's JSON as Rust, less the names of arguments."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

Json = Any


def variant(value: Json) -> tuple[str, Json]:
    """The name and contents of a serialised enum."""
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def listed(opening: str, parts: Iterable[str], closing: str = "") -> str:
    """The parts between two marks, or nothing if there are none."""
    text = ", ".join(parts)
    return text and opening + text + closing


@dataclass
class Signatures:
    name_of: Callable[[Json], str]

    def type(self, value: Json) -> str:
        match variant(value):
            case "generic" | "primitive", name:
                return "!" if name == "never" else name
            case "resolved_path", path:
                return self.path(path)
            case "borrowed_ref", to:
                lifetime = f"{to['lifetime']} " if to["lifetime"] else ""
                return f"&{lifetime}{'mut ' * to['is_mutable']}{self.type(to['type'])}"
            case "raw_pointer", to:
                return f"*{'mut' if to['is_mutable'] else 'const'} {self.type(to['type'])}"
            case "tuple", parts:
                return f"({', '.join(map(self.type, parts))}{',' * (len(parts) == 1)})"
            case "slice", element:
                return f"[{self.type(element)}]"
            case "array", array:
                return f"[{self.type(array['type'])}; {array['len']}]"
            case "impl_trait", bounds:
                return f"impl {self.bounds(bounds)}"
            case "dyn_trait", dyn:
                parts = [self.path(part["trait"]) for part in dyn["traits"]]
                return "dyn " + " + ".join(filter(None, [*parts, dyn["lifetime"]]))
            case "function_pointer", pointer:
                return "fn" + self.call(pointer["sig"])
            case "qualified_path", path:
                owner = self.type(path["self_type"])
                if path["trait"] and path["trait"]["path"]:
                    owner = f"<{owner} as {self.path(path['trait'])}>"
                return f"{owner}::{path['name']}{self.arguments(path['args'])}"
        raise ValueError(f"unknown type: {value}")

    def path(self, path: Json) -> str:
        return self.name_of(path) + self.arguments(path["args"])

    def arguments(self, value: Json) -> str:
        if value is None:
            return ""
        kind, given = variant(value)
        if kind == "parenthesized":
            return f"({', '.join(map(self.type, given['inputs']))}){self.result(given)}"
        parts = [*map(self.term, given["args"]), *map(self.constraint, given["constraints"])]
        return listed("<", parts, ">")

    def term(self, value: Json) -> str:
        kind, term = variant(value)
        if kind == "type":
            return self.type(term)
        return term if kind == "lifetime" else term["expr"]

    def constraint(self, value: Json) -> str:
        kind, binding = variant(value["binding"])
        rule = f" = {self.term(binding)}" if kind == "equality" else f": {self.bounds(binding)}"
        return value["name"] + self.arguments(value["args"]) + rule

    def bound(self, value: Json) -> str:
        kind, bound = variant(value)
        if kind == "trait_bound":
            return "?" * (bound["modifier"] == "maybe") + self.path(bound["trait"])
        return bound if kind == "outlives" else f"use<{', '.join(variant(x)[1] for x in bound)}>"

    def bounds(self, values: Json, before: str = "") -> str:
        return before + " + ".join(map(self.bound, values)) if values else ""

    def parameters(self, generics: Json) -> str:
        parts = []
        for parameter in generics["params"]:
            name, (kind, of) = parameter["name"], variant(parameter["kind"])
            if kind == "lifetime":
                parts.append(name + listed(": ", of["outlives"]))
            elif kind == "const":
                default = f" = {of['default']}" if of["default"] else ""
                parts.append(f"const {name}: {self.type(of['type'])}{default}")
            elif not of["is_synthetic"]:
                default = f" = {self.type(of['default'])}" if of["default"] else ""
                parts.append(name + self.bounds(of["bounds"], ": ") + default)
        return listed("<", parts, ">")

    def where(self, generics: Json) -> str:
        parts = []
        for kind, rule in map(variant, generics["where_predicates"]):
            if kind == "bound_predicate":
                parts.append(self.type(rule["type"]) + self.bounds(rule["bounds"], ": "))
            else:
                parts.append(rule["lifetime"] + listed(": ", rule["outlives"]))
        return listed(" where ", parts)

    def result(self, signature: Json) -> str:
        return f" -> {self.type(signature['output'])}" if signature["output"] else ""

    def call(self, signature: Json) -> str:
        inputs = [
            self.type(of).replace("Self", "self") if name == "self" else self.type(of)
            for name, of in signature["inputs"]
        ]
        return f"({', '.join(inputs)}){self.result(signature)}"

    def member(self, name: str, item: Json) -> str:
        """A function, constant or type alias, whether free or associated."""
        kind, of = variant(item["inner"])
        if kind in ("constant", "assoc_const", "static"):
            return f"{'static' if kind == 'static' else 'const'} {name}: {self.type(of['type'])}"
        name += self.parameters(of["generics"])
        if kind == "function":
            words = [word for word in ("const", "async", "unsafe") if of["header"][f"is_{word}"]]
            text = " ".join([*words, "fn", name]) + self.call(of["sig"])
        else:
            value = f" = {self.type(of['type'])}" if of["type"] else ""
            text = f"type {name}{self.bounds(of.get('bounds'), ': ')}{value}"
        return text + self.where(of["generics"])
