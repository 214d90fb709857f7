"""`jobgate keys` and `jobgate tenants`."""

from typing import Annotated

import typer

from jobgate.cli.calls import call, given, pages, post_once
from jobgate.cli.output import Format, FormatOption, listing, record, report, safe, say
from jobgate.transport.calls import path_of

keys = typer.Typer(help="Make, list and revoke keys.", no_args_is_help=True)
_VARIABLES = {"JOBGATE_KEY": "key", "AWS_ACCESS_KEY_ID": "access_key_id", "AWS_SECRET_ACCESS_KEY": "secret_access_key"}


@keys.command("list")
def list_keys(format: FormatOption = Format.table) -> None:
    """List the tenant's keys."""
    listing(
        format,
        "keys",
        pages("keys"),
        ["id", "name", "scopes", "queues", "created_at", "expires_at", "last_used_at", "sqs"],
    )


@keys.command()
def create(
    name: str,
    scope: Annotated[list[str], typer.Option(help="produce, consume, observe, operate or admin. May be repeated.")],
    queue: Annotated[list[str] | None, typer.Option(help="A glob that its queues must match. May be repeated.")] = None,
    sqs: Annotated[bool, typer.Option("--sqs", help="Print it with SQS credentials, as NAME=VALUE lines.")] = False,
    expires_at: Annotated[str | None, typer.Option(metavar="TIME", help="When it stops working.")] = None,
    format: FormatOption = Format.table,
) -> None:
    """Make a key, and print its secret alone on standard output."""
    scopes = [one.strip() for some in scope for one in some.split(",")]
    body = {"name": name, "scopes": scopes, "queues": queue, "sqs": sqs or None, "expires_at": expires_at}
    made = post_once("/v1/keys", given(body))
    if sqs and format is Format.table:
        for variable, field in _VARIABLES.items():
            say(safe(f"{variable}={made[field]}"))
    else:
        report(format, made, made["key"])
    say(f"Made the key {made['id']}. Its secret is not shown again.", err=True)


@keys.command()
def revoke(id: str, format: FormatOption = Format.table) -> None:
    """Revoke a key, on every gateway within 2 seconds."""
    call("DELETE", path_of("keys", id))
    report(format, {"revoked": id}, f"Revoked {id}.")


tenants = typer.Typer(help="See tenants and set their quotas. It needs the root key.", no_args_is_help=True)
_Quota = Annotated[str | None, typer.Option(metavar="N", help="A number, or `default` for no quota.")]


@tenants.command("list")
def list_tenants(format: FormatOption = Format.table) -> None:
    """List the tenants that have stored anything, with their quotas."""
    listing(format, "tenants", pages("tenants"), ["name", "max_waiting", "max_queues"])


@tenants.command()
def show(tenant: str, format: FormatOption = Format.table) -> None:
    """Show a tenant's quotas, and what it has used of them."""
    record(format, call("GET", path_of("tenants", tenant)))


@tenants.command("set")
def set_(
    tenant: str, max_waiting: _Quota = None, max_queues: _Quota = None, format: FormatOption = Format.table
) -> None:
    """Change a tenant's quotas."""
    if not (change := given({"max_waiting": max_waiting, "max_queues": max_queues})):
        raise typer.BadParameter("Give --max-waiting or --max-queues.")
    body = {name: None if text == "default" else text for name, text in change.items()}
    record(format, call("PATCH", path_of("tenants", tenant), body))
