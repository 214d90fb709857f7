"""`jobgate apply`: makes the gateway match a TOML file."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from jobgate.cli.calls import call, pages
from jobgate.cli.output import CommandError, Format, FormatOption, counted, report, safe, say
from jobgate.transport.errors import ApiError
from jobgate.transport.raw_json import dumps

if TYPE_CHECKING:
    from jobgate.cli.operating.manifest import Wanted

# These are replaced whole, so what their table leaves out goes back to these.
_REPLACED: dict[str, dict[str, Any]] = {
    "limits": {"concurrency": None, "rate_limit": None},
    "groups": {"group_running": None, "group_concurrency": None, "group_rate_limit": None},
    "producers": {"queue": "default", "types": [], "active": True, "link": None},
    "schedules": {"timezone": "UTC", "missed": "latest"},
}
_JOB_DEFAULTS = {
    "version": 1,
    "priority": 0,
    "cost": 1,
    "unique_while": "unfinished",
    "on_duplicate": "keep",
    "require_worker": False,
    "metadata": {},
}


class _Change(NamedTuple):
    action: str
    wanted: "Wanted"  # with the body that is to be sent
    fields: list[str]

    @property
    def method(self) -> str:
        return "DELETE" if self.action == "delete" else "PUT" if self.wanted.section in _REPLACED else "PATCH"


def apply(
    file: Path,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and show what would change.")] = False,
    check: Annotated[bool, typer.Option("--check", help="A dry run that exits with 1 if anything differs.")] = False,
    prune: Annotated[bool, typer.Option("--prune", help="Delete schedules and producers not in the file.")] = False,
    format: FormatOption = Format.table,
) -> None:
    """Make quotas, limits, queues, groups, types, producers and schedules match a TOML file.

    Groups that the file leaves out keep their limits. Tenants' quotas are set
    before anything else, and need the root key.

    The check of all the changes together needs a key with the scope admin, and
    takes up to 1,000 changes of each kind. Otherwise the command says that it was
    skipped. --check does not compare a schedule's payload that the key may not
    read. --prune refuses an empty file.
    """
    from jobgate.cli.operating.manifest import read_manifest

    dry_run, changes = dry_run or check, list(_changes(read_manifest(file, prune), prune, only_what_shows=check))
    if of_the_catalog := [change for change in changes if not change.wanted.queue]:  # a valid group is not refused
        _have_the_gateway_check(file, of_the_catalog)
    for made, change in enumerate(changes):
        wanted = change.wanted
        if not dry_run:
            try:
                call(change.method, wanted.path, None if change.action == "delete" else wanted.body)
            except ApiError as error:
                before = counted(made, "change")
                raise CommandError(f"{file}: {wanted.label}: {error} Stopped there, after {before}.") from None
        if format is Format.table:
            say(safe(f"{change.action} {wanted.label}" + (f": {', '.join(change.fields)}" if change.fields else "")))
    listed = [{"action": action, "resource": wanted.label, "fields": fields} for action, wanted, fields in changes]
    sentence = f"{'Would make' if dry_run else 'Made'} {counted(len(changes), 'change')}."
    report(format, {"dry_run": dry_run, "changes": listed}, sentence if changes else "Nothing to change.")
    if check and changes:
        raise typer.Exit(1)


def _changes(manifest: list["Wanted"], prune: bool, only_what_shows: bool) -> Iterator[_Change]:
    """Deletions come first, since a schedule that is going may keep its version from being retired."""
    from jobgate.cli.operating.manifest import Wanted

    pruned = ("schedules", "producers") if prune else ()
    existing = {
        section: {found["type" if section == "types" else "name"]: found for found in pages(section)}
        for section in {*pruned, *(wanted.section for wanted in manifest if not wanted.queue)}
    }
    for section in pruned:
        for name in sorted(existing[section].keys() - {one.name for one in manifest if one.section == section}):
            yield _Change("delete", Wanted(section, name, {}), [])
    for wanted in manifest:
        if wanted.queue:  # a queue may have too many groups to list
            current = call("GET", wanted.path) if wanted.queue in existing["queues"] else None
        else:
            current = _current(wanted, existing[wanted.section].get(wanted.name))
        body = _REPLACED.get(wanted.section, {}) | wanted.body
        if wanted.section == "schedules" and current and only_what_shows:
            # The gateway hides a sensitive payload, and one that cannot be seen is no drift.
            current["job"].setdefault("payload", body["job"].get("payload"))
        meant = _with_queue_defaults(body) if wanted.section == "queues" else body
        fields = [name for name, value in meant.items() if current and _differs(name, value, current.get(name))]
        if fields or not current:
            yield _Change("change" if current else "create", wanted._replace(body=body), fields)


def _with_queue_defaults(body: dict[str, Any], defaults: Any = None) -> dict[str, Any]:
    """Null restores a setting's default, and the gateway shows the default itself."""
    from jobgate.wire.queues import QUEUE_DEFAULTS

    defaults = defaults or QUEUE_DEFAULTS
    meant = {name: defaults.get(name) if value is None else value for name, value in body.items()}
    return meant | ({"retry": _with_queue_defaults(body["retry"], defaults["retry"])} if body.get("retry") else {})


def _have_the_gateway_check(file: Path, changes: list[_Change]) -> None:
    from jobgate.wire.config import MAX_CHANGES

    lists: dict[str, list[Wanted]] = {}
    for action, wanted, _ in changes:
        name = f"delete_{wanted.section}" if action == "delete" else "versions" if wanted.version else wanted.section
        lists.setdefault(name, []).append(wanted)
    if "admin" not in call("GET", "/v1/whoami")["scopes"]:
        say("The gateway has not checked these changes, because that needs a key with the scope admin.", err=True)
    elif max(map(len, lists.values())) > MAX_CHANGES:
        say(f"The gateway has not checked these changes, because over {MAX_CHANGES} are of one kind.", err=True)
    else:
        body = {name: [_planned(name, wanted) for wanted in some] for name, some in lists.items()}
        try:
            call("POST", "/v1/config/check", body, repeatable=True)
        except ApiError as error:
            if not (error.errors and (place := re.match(r"/(\w+)/(\d+)", error.errors[0]["pointer"]))):
                raise
            label, detail = lists[place[1]][int(place[2])].label, error.errors[0]["detail"]
            field = error.errors[0]["pointer"].partition("/body")[2]
            raise CommandError(
                f"{file}: {label}{field and f' at {field}'}: {detail} ({error.code}) Nothing was changed."
            ) from None


def _planned(list_name: str, wanted: "Wanted") -> object:
    if list_name.startswith("delete_"):
        return wanted.name
    return {"name": wanted.name, "body": wanted.body} | ({"version": wanted.version} if wanted.version else {})


def _current(wanted: "Wanted", found: dict[str, Any] | None) -> dict[str, Any] | None:
    if wanted.section == "tenants":  # one that has stored nothing is not listed, and has no quotas
        return found or {"name": wanted.name}
    if found is None or not found.get("registered", True):
        return None
    if wanted.version is None:
        return found
    return next(
        (v for v in found["versions"] if v["version"] == wanted.version and v["status"] != "unregistered"), None
    )


def _differs(name: str, wanted: Any, current: Any) -> bool:
    wanted, current = (json.loads(dumps(value), parse_float=Decimal) for value in (wanted, current))
    if name == "retry" and wanted:
        current = {part: current.get(part) for part in wanted}
    if name == "job":
        wanted, current = (_JOB_DEFAULTS | {k: v for k, v in j.items() if v is not None} for j in (wanted, current))
    return bool(_typed(wanted) != _typed(current))


def _typed(value: Any) -> Any:
    """In Python true equals 1, and in a payload it does not."""
    if isinstance(value, dict):
        return {name: _typed(inner) for name, inner in value.items()}
    return [_typed(inner) for inner in value] if isinstance(value, list) else (isinstance(value, bool), value)
