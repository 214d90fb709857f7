"""The `jobgate` command. Only the module of the command that was asked for is loaded."""

import sys
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup, TyperOption

from jobgate.installation import NotInstalled, gateway_elsewhere, has_gateway, no_gateway
from jobgate.version import __version__

_GATEWAY = "..server.commands"  # which jobgate-client lacks
# Each command's module. The module has a function or a group of commands by the command's name.
_COMMANDS = {
    "serve": _GATEWAY,
    "demo": ".demo.command",
    "work": ".working.work",
    "enqueue": ".producing.enqueue",
    "topology": ".operating.monitoring",
    "events": ".operating.monitoring",
    "workers": ".operating.monitoring",
    "apply": ".operating.apply",
    "relay": ".producing.relay",
    "queues": ".operating.queues",
    "limits": ".operating.limits",
    "groups": ".operating.groups",
    "jobs": ".operating.jobs",
    "failed": ".operating.failed",
    "workflows": ".operating.workflows",
    "types": ".operating.job_types",
    "schedules": ".operating.schedules",
    "tenants": ".operating.access",
    "keys": ".operating.access",
    "db": _GATEWAY,
}


def build(wanted: str | None = None) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, add_completion=False)
    app.callback()(_root)
    for name in [wanted] if wanted in _COMMANDS else _COMMANDS:
        if _COMMANDS[name] == _GATEWAY and not has_gateway():
            anything = {"allow_extra_args": True, "ignore_unknown_options": True}
            app.command(name, add_help_option=False, context_settings=anything)(_without_gateway)
            continue
        command = getattr(import_module(_COMMANDS[name], "jobgate.cli"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _without_gateway() -> None:
    """Needs the gateway, which is not installed here."""
    raise NotInstalled(no_gateway(gateway_elsewhere()))


def _show_flags_bare(command: Any) -> None:
    """Typer's help would put `<bool>` beside each flag, as if it took a value."""
    for parameter in command.get_params(typer.Context(command)):
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    for inner in command.commands.values() if isinstance(command, TyperGroup) else ():
        _show_flags_bare(inner)


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"jobgate {__version__}")
        raise typer.Exit


def _root(
    version: bool = typer.Option(False, "--version", is_eager=True, callback=_version),
) -> None:
    """An HTTP job-queue gateway. Commands that call one read JOBGATE_URL, JOBGATE_KEY and JOBGATE_TENANT."""


def main() -> None:
    # httpx loads its own command line if it can, and with it Rich and Pygments, which takes longer than all the rest.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    try:
        command = typer.main.get_command(build(sys.argv[1] if len(sys.argv) > 1 else None))
        _show_flags_bare(command)
        command(prog_name="jobgate")
    except Exception as error:
        from jobgate.cli.output import complain
        from jobgate.transport.errors import JobgateError

        if not isinstance(error, JobgateError):
            raise
        complain(error)
        sys.exit(1)
