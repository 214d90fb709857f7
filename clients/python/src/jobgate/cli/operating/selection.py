"""Choosing jobs by options, listing them and changing them in bulk."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer
from typer import Option

from jobgate.cli.calls import call, given, pages
from jobgate.cli.output import Column, Format, counted, listing, progress, report, safe, say
from jobgate.transport.raw_json import loads

Filter = dict[str, Any]
Ids = Annotated[list[str] | None, typer.Argument(help="Job ids.")]
All = Annotated[bool, Option("--all", help="Needed when nothing narrows the choice.")]
DryRun = Annotated[bool, Option("--dry-run", help="Count the jobs and change nothing.")]
FromStart = Annotated[bool, Option("--from-start", help="Forget checkpoints and signals.")]
Limit = Annotated[int, Option(min=0, help="Most to show; 0 for all.")]
States = Annotated[list[str] | None, Option(help="May be repeated.")]
WithPayloads = Annotated[bool, Option("--payloads", help="Include payloads and results.")]
_PANEL = "Filter"
_TEXT = Annotated[str | None, Option(rich_help_panel=_PANEL)]
_TIME = Annotated[str | None, Option(metavar="TIME", rich_help_panel=_PANEL)]
_OPTIONS: dict[str, Any] = {
    **dict.fromkeys(("queue", "type"), _TEXT),
    "version": Annotated[int | None, Option(rich_help_panel=_PANEL)],
    **dict.fromkeys(("error_code", "error_line", "tag", "group", "workflow", "step", "worker_id"), _TEXT),
    "waiting_for": Annotated[
        str | None, Option(metavar="SIGNAL", help="Only jobs that wait for this signal.", rich_help_panel=_PANEL)
    ],
    "retrying": Annotated[
        bool | None, Option("--retrying", help="Only jobs that await another attempt.", rich_help_panel=_PANEL)
    ],
    "metadata": Annotated[list[str] | None, Option(metavar="KEY=VALUE", rich_help_panel=_PANEL)],
    **dict.fromkeys(("created_before", "created_after", "finished_before", "finished_after"), _TIME),
}


def filtered(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the filter's options, gathered into its first parameter."""

    @wraps(command)
    def run(**options: Any) -> None:
        chosen = given({name: options.pop(name) for name in _OPTIONS})
        if "metadata" in chosen:
            chosen["metadata"] = dict(map(_pair, chosen["metadata"]))
        command(chosen, **options)

    keyword = inspect.Parameter.KEYWORD_ONLY
    own = list(inspect.signature(command).parameters.values())[1:]
    parameters = own + [inspect.Parameter(n, keyword, default=None, annotation=kind) for n, kind in _OPTIONS.items()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _pair(text: str) -> tuple[str, Any]:
    """A number or a boolean is meant as one, unless it is in double quotes."""
    key, found, value = text.partition("=")
    if not (key and found):
        raise typer.BadParameter(f"--metadata must be KEY=VALUE; got {text!r}.")
    try:
        parsed = loads(value)
    except (ValueError, RecursionError):
        return key, value
    return key, parsed if isinstance(parsed, str | int) or str(parsed) == value not in ("[]", "{}") else value


def as_query(chosen: Filter) -> dict[str, Any]:
    metadata = {f"metadata.{key}": value for key, value in chosen.get("metadata", {}).items()}
    return {name: value for name, value in chosen.items() if name != "metadata"} | metadata


def list_jobs(chosen: Filter, limit: int, payloads: bool, format: Format, columns: list[Column]) -> None:
    jobs = list(pages("jobs", as_query(chosen) | {"include": "payload" if payloads else None}, limit or None))
    listing(format, "jobs", jobs, [*columns, "payload"] if payloads else columns)
    note_if_cut_short(len(jobs), limit)


def note_if_cut_short(shown: int, limit: int) -> None:
    if limit and shown == limit:
        say(f"These are the newest {limit:,}. Use --limit 0 for all.", err=True)


def bulk_body(chosen: Filter, ids: list[str] | None, everything: bool) -> dict[str, Any]:
    chosen = chosen | ({"ids": ids} if ids else {})
    if not everything and chosen.keys() <= {"state"}:
        raise typer.BadParameter("Give job ids or a filter such as --queue, or --all to mean every job.")
    return {"filter": chosen, "all": everything}


def count_matching(verb: str, body: dict[str, Any]) -> int:
    matched: int = call("POST", f"/v1/jobs/{verb}", body | {"dry_run": True}, repeatable=True)["matched"]
    return matched


def report_dry_run(format: Format, matched: int) -> None:
    report(format, {"matched": matched}, f"{counted(matched)} matched. Nothing was changed.")


def run_bulk(verb: str, done: str, body: dict[str, Any], dry_run: bool, format: Format) -> None:
    matched = count_matching(verb, body)
    if dry_run:
        report_dry_run(format, matched)
        return
    affected, running, skipped, cursor = 0, 0, [], None
    with progress(done, matched) as advance:
        while True:
            reply = call("POST", f"/v1/jobs/{verb}", body | given({"cursor": cursor}), "idempotency_key" in body)
            affected += reply["affected"]
            running += reply.get("asked_to_stop", 0)
            skipped += reply["skipped"]
            advance(reply["affected"] + len(reply["skipped"]))
            if (cursor := reply["next_cursor"]) is None:
                break
    if running:
        say(f"Asked {counted(running, 'running job')} to stop. Add --force to cancel at once.", err=True)
    report_bulk(format, done, affected, skipped, len(set(body["filter"].get("ids", ()))))


def report_bulk(format: Format, done: str, affected: int, skipped: list[dict[str, str]], named: int) -> None:
    """Exits with 1 unless every chosen job was changed."""
    report(format, {"affected": affected, "skipped": skipped}, f"{done} {counted(affected)}.")
    report_skipped(format, skipped)
    if (unmatched := named - affected - len(skipped)) > 0:
        say(f"{unmatched:,} of the ids matched no job in a state that allows this.", err=True)
    if skipped or unmatched > 0:
        raise typer.Exit(1)


def report_skipped(format: Format, skipped: list[dict[str, str]]) -> None:
    if format is Format.table:
        for job in skipped:
            say(safe(f"Skipped {job['id']}: {job['code']}"), err=True)
        for advice in sorted({job["advice"] for job in skipped if "advice" in job}):
            say(safe(advice), err=True)
