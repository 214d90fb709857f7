"""Reading and checking the TOML file of `jobgate apply`."""

import tomllib
from collections.abc import Iterator
from decimal import Decimal
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError

from jobgate.cli.files import json_argument, read_text
from jobgate.cli.output import CommandError
from jobgate.transport.calls import path_of
from jobgate.transport.keys import with_keys_as_text
from jobgate.transport.raw_json import RawJson, dumps
from jobgate.wire.access import TenantChange
from jobgate.wire.fields import PATTERN_MEANINGS, Key, Name, TypeName, Version
from jobgate.wire.groups import GroupSettings
from jobgate.wire.limits import NewLimit
from jobgate.wire.queues import QueueChange
from jobgate.wire.schedules import NewSchedule
from jobgate.wire.topology import NewProducer
from jobgate.wire.types import TypeChange, VersionChange

# In the order of applying: a schedule's job needs its queue's settings and its type's version.
_SECTIONS: dict[str, type[BaseModel]] = {
    "tenants": TenantChange,
    "limits": NewLimit,
    "queues": QueueChange,
    "types": TypeChange,
    "producers": NewProducer,
    "schedules": NewSchedule,
}


class Wanted(NamedTuple):
    section: str
    name: str
    body: dict[str, Any]
    version: int | None = None
    queue: str | None = None  # of a group

    @property
    def label(self) -> str:
        if self.queue:
            return f"queue {self.queue} group {self.name}"
        return f"{self.section[:-1]} {self.name}" + (f" version {self.version}" if self.version else "")

    @property
    def path(self) -> str:
        if self.queue:
            return path_of("queues", self.queue, "groups", self.name)
        return path_of(self.section, self.name, *(("versions", self.version) if self.version else ()))


def read_manifest(file: Path, prune: bool) -> list[Wanted]:
    try:
        document = tomllib.loads(read_text(file), parse_float=Decimal)
    except (ValueError, RecursionError) as error:
        raise CommandError(f"{file} is not valid TOML: {error}.") from None
    if prune and not document:  # as a step that failed to write it leaves it
        raise CommandError(
            f"{file} is empty, so --prune would delete every schedule and producer. If you mean that, "
            "put the line [schedules] in it."
        )
    try:
        if unknown := document.keys() - _SECTIONS.keys():
            raise ValueError(f"[{min(unknown)}] is unknown. The sections are {', '.join(_SECTIONS)}.")
        return [
            wanted
            for section in _SECTIONS
            for name, fields in _tables(document.get(section, {}), section)
            for wanted in _resources(file, section, name, fields)
        ]
    except ValueError as error:
        raise CommandError(f"{file}: {error} Nothing was changed.") from None


def _tables(value: object, place: str) -> list[tuple[str, dict[str, Any]]]:
    if not isinstance(value, dict) or not all(isinstance(fields, dict) for fields in value.values()):
        raise ValueError(f"{place} must hold one table for each name, as in [{place}.NAME].")
    return list(value.items())


def _resources(file: Path, section: str, name: str, fields: dict[str, Any]) -> Iterator[Wanted]:
    place = f'{section}."{name}"' if "." in name else f"{section}.{name}"
    _validated(TypeName if section == "types" else Name, name, f"the name in [{place}]")
    versions = fields.pop("versions", {}) if section == "types" else {}
    groups = fields.pop("groups", {}) if section == "queues" else {}
    if section in ("tenants", "queues"):
        fields = _with_defaults(fields)
    if isinstance(job := fields.get("job"), dict):
        job |= with_keys_as_text(job)
        job |= {key: RawJson(_json(job[key], place)) for key in ("payload", "metadata") if key in job}
    read = _validated(_SECTIONS[section], _as_the_gateway_reads(fields), place)
    # As the gateway will store it, or "5" would differ from 5 at every run.
    yield Wanted(section, name, read.model_dump(exclude_unset=True) | ({"job": job} if job else {}))
    for group, settings in _tables(groups, f"{place}.groups"):
        inner = f'{place}.groups."{group}"'
        _validated(Key, group, f"the name in [{inner}]")
        read = _validated(GroupSettings, _with_defaults(settings), inner)
        yield Wanted("groups", group, read.model_dump(exclude_unset=True), queue=name)
    for number, version in _tables(versions, f"{place}.versions"):
        inner = f"{place}.versions.{number}"
        if "schema_file" in version and "schema" not in version:
            version["schema"] = json_argument(f"@{file.parent / str(version.pop('schema_file'))}", "schema_file")
        elif "schema" in version:
            if not isinstance(version["schema"], dict | bool):
                raise ValueError(f"{inner}.schema must be a table. For a JSON file, use schema_file.")
            version["schema"] = RawJson(_json(version["schema"], inner))
        _validated(VersionChange, _as_the_gateway_reads(version), inner)
        yield Wanted(section, name, version, _validated(Version, number, inner))


def _json(value: object, place: str) -> str:
    try:
        return dumps(value)
    except ValueError as error:
        raise ValueError(f"{place}: {error}.") from None


def _with_defaults(value: Any) -> Any:
    """TOML has no null."""
    if isinstance(value, dict):
        return {name: _with_defaults(inner) for name, inner in value.items()}
    return None if value == "default" else value


def _as_the_gateway_reads(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_the_gateway_reads(inner) for name, inner in value.items()}
    return value.text if isinstance(value, RawJson) else value


def _validated(kind: Any, value: Any, place: str) -> Any:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as errors:
        unknown = [error for error in errors.errors() if error["type"] == "extra_forbidden"]
        error = (unknown or errors.errors())[0]
    where = ".".join(map(str, (place, *error["loc"])))
    if not unknown:
        meaning = PATTERN_MEANINGS.get(error.get("ctx", {}).get("pattern", ""))
        raise ValueError(f"{where}: {meaning or error['msg']}.")
    if close := get_close_matches(str(error["loc"][-1]), list(kind.model_fields) if len(error["loc"]) == 1 else []):
        raise ValueError(f"{where} is unknown. Did you mean {close[0]}?")
    hint = ' A name with dots needs quotes, as in [types."email.send"].' if isinstance(error["input"], dict) else ""
    raise ValueError(f"{where} is unknown.{hint}")
