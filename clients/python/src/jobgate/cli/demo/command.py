"""`jobgate demo`: a throw-away gateway with a shop's traffic, and a few problems to find in the dashboard."""

import asyncio
import json
import signal
import subprocess
import tempfile
import threading
from typing import Annotated

import typer

from jobgate.installation import throwaway_gateway


class _Stop:
    """A signal only kills the gateway, whose data is thrown away anyhow, and the shop ends for want of it.

    Raising KeyboardInterrupt instead would break into whatever is running, such as a task or the cleaning up.
    """

    asked = False
    gateway: "subprocess.Popen[str] | None" = None

    def ask(self, *_: object) -> None:
        self.asked = True
        if self.gateway:
            self.gateway.kill()


def demo(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1; 0 takes a free one.")] = 7471,
) -> None:
    """Try the dashboard on a throw-away gateway, with lifelike traffic and a few problems to find."""
    serve, environment = throwaway_gateway()
    stop = _Stop()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop.ask)
    with tempfile.TemporaryDirectory(prefix="jobgate-demo-") as folder:
        environment["JOBGATE_DATABASE_URL"] = f"sqlite:///{folder}/demo.db"
        command = [*serve, "--port", str(port)]
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as gateway:
            stop.gateway = gateway
            try:
                if not stop.asked and (url := _url_when_ready(gateway, stop)):
                    _run_shop(url, stop)
            finally:
                gateway.kill()
    if not stop.asked:
        raise typer.Exit(1)


def _url_when_ready(gateway: "subprocess.Popen[str]", stop: _Stop) -> str | None:
    """None if the gateway ends first."""
    assert gateway.stderr
    for line in gateway.stderr:
        if stop.asked:
            break
        if not line.startswith("{"):
            typer.echo(line, err=True, nl=False)
        elif (entry := json.loads(line))["event"] == "Jobgate is ready":
            threading.Thread(target=gateway.stderr.read, daemon=True).start()  # a full pipe would stall the gateway
            return str(entry["url"])
    return None


def _run_shop(url: str, stop: _Stop) -> None:
    """Returns when the gateway has ended."""
    import httpx

    from jobgate.cli.demo import shop

    def announce() -> None:
        typer.echo(f"The dashboard is at {url}/ui/\n\n{shop.PROBLEMS}\n\nCtrl+C stops it and deletes it all.")

    try:
        asyncio.run(shop.run(url, announce))
    except* httpx.TransportError:
        if not stop.asked:
            typer.echo("jobgate: The demo's gateway has stopped.", err=True)
