"""Deciding whether a JSON Schema may be registered, and how costly a check against it can be."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

import jsonschema_rs
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import UnknownDialect, specification_with

from jobgate.rules import schemas
from jobgate.rules.errors import pointer_to, quoted

_MOST_WEIGHT = 100_000
_MOST_COMPILE_SECONDS = 0.1  # of CPU, for a schema that the gateway's own process is to compile
_DEFAULT_DRAFT = "https://json-schema.org/draft/2020-12/schema"
_SAME_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_SAME_PLACE_BY_NAME = ("dependentSchemas", "dependencies")
_DEEPER = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)
_DEEPER_BY_NAME = ("properties", "patternProperties")
_NOT_APPLIED_BY_NAME = ("$defs", "definitions")
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")


class UnfitSchema(Exception):
    pass


@dataclass
class _Node:
    schema: dict[str, Any]
    same_place: list[int] = field(default_factory=list)  # subschemas applied to the same part of the payload
    deeper: list[int] = field(default_factory=list)
    unbounded: bool = False


def vet(text: str) -> int | None:
    """Returns the schema's weight, or raises UnfitSchema."""
    schema = schemas.read_any_number(text)
    if not isinstance(schema, dict | bool):
        raise UnfitSchema("a schema is an object, true or false")
    schemas.validator("{}")  # the library's own first-use work is not this schema's
    started = time.process_time()
    try:
        schemas.validator.__wrapped__(text)
    except jsonschema_rs.ValidationError as error:
        raise UnfitSchema(_why_invalid(error)) from None
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise UnfitSchema(str(error).partition("\n")[0][:300]) from None
    slow = time.process_time() - started > _MOST_COMPILE_SECONDS
    if isinstance(schema, bool):
        return 1
    nodes = _graph(schema)
    try:
        TopologicalSorter({key: node.same_place for key, node in nodes.items()}).prepare()
    except CycleError:
        raise UnfitSchema("its references form a loop that never descends into the payload") from None
    return None if slow else _weight(nodes, id(schema))


def _why_invalid(error: jsonschema_rs.ValidationError) -> str:
    message = error.message.partition("\n")[0][:300]
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Referencing):
        return f"it may refer only to itself or its draft's metaschema, and nothing is fetched ({message})"
    hint = "; patterns have no look-around or back-references" if "regex" in message else ""
    return f"at {pointer_to(error.instance_path) or 'the top'}, {message}{hint}"


def _below(schema: dict[str, Any], direct: tuple[str, ...], by_name: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    values = [schema.get(keyword) for keyword in direct]
    values += [list(named.values()) for keyword in by_name if isinstance(named := schema.get(keyword), dict)]
    for value in values:
        yield from (item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict))


def _specification(uri: object) -> Any:
    try:
        return specification_with(str(uri))
    except UnknownDialect:
        raise UnfitSchema(f"$schema is {quoted(str(uri))}, and must name a draft, such as {_DEFAULT_DRAFT}") from None


def _graph(root: dict[str, Any]) -> dict[int, _Node]:
    draft = root.get("$schema", _DEFAULT_DRAFT)
    specification = _specification(draft)
    own_metaschemas = draft.rstrip("#").removesuffix("schema")
    nodes: dict[int, _Node] = {}
    pending = [(root, Registry().resolver_with_root(specification.create_resource(root)))]
    while pending:
        schema, resolver = pending.pop()
        if id(schema) in nodes:
            continue
        node = nodes[id(schema)] = _Node(schema)
        _specification(schema.get("$schema", draft))
        for edges, children in (
            (node.same_place, _below(schema, _SAME_PLACE, _SAME_PLACE_BY_NAME)),
            (node.deeper, _below(schema, _DEEPER, _DEEPER_BY_NAME)),
            ([], _below(schema, (), _NOT_APPLIED_BY_NAME)),
        ):
            for child in children:
                edges.append(id(child))
                pending.append((child, resolver.in_subresource(specification.create_resource(child))))
        for reference in (schema[k] for k in _REFERENCES if isinstance(schema.get(k), str)):
            try:
                target = resolver.lookup(reference)
            except (Unresolvable, ValueError):
                if not reference.startswith(own_metaschemas):
                    raise UnfitSchema(
                        f"{quoted(reference)} is neither in the schema nor its draft's metaschema"
                    ) from None
                node.unbounded = True
                continue
            if isinstance(target.contents, dict):
                node.same_place.append(id(target.contents))
                pending.append((target.contents, target.resolver))
    _add_dynamic_edges(nodes)
    return nodes


def _add_dynamic_edges(nodes: dict[int, _Node]) -> None:
    """Where a dynamic reference leads depends on the payload, so it counts as leading to every anchor of its name."""
    anchors = defaultdict(list)
    for key, node in nodes.items():
        if isinstance(name := node.schema.get("$dynamicAnchor"), str):
            anchors[name].append(key)
    for node in nodes.values():
        node.same_place += anchors.get(str(node.schema.get("$dynamicRef", "")).partition("#")[2], ())
        node.unbounded |= "$recursiveRef" in node.schema


def _weight(nodes: dict[int, _Node], root: int) -> int | None:
    """The size of the schema with its references written out. A recursive one has none."""
    weights: dict[int, float] = {}
    try:
        for key in TopologicalSorter({k: [*n.same_place, *n.deeper] for k, n in nodes.items()}).static_order():
            node = nodes[key]
            weight = _own_weight(node) + sum(weights[child] for child in (*node.same_place, *node.deeper))
            # These two evaluate the subschemas beside them again.
            weights[key] = weight * (4 if {"unevaluatedProperties", "unevaluatedItems"} & node.schema.keys() else 1)
    except CycleError:
        return None
    return int(weights[root]) if weights[root] <= _MOST_WEIGHT else None


def _own_weight(node: _Node) -> float:
    if node.unbounded:
        return math.inf
    schema = node.schema
    weight = 1.0 + sum(len(listed) for k in ("enum", "required") if isinstance(listed := schema.get(k), list))
    named = schema.get("patternProperties")
    for pattern in (schema.get("pattern"), *(named if isinstance(named, dict) else ())):
        if isinstance(pattern, str):
            repeats = (max(1.0, float(count)) for count in re.findall(r"(\d{1,9})\}", pattern))
            weight += len(pattern) * math.prod(repeats)
    return weight
