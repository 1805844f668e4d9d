"""`hedgerow deploy`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hedgerow.cli.process import reporting
from hedgerow.cli.run import Assignments, Out, Resume, Source, keys_of
from hedgerow.errors import HedgerowError
from hedgerow.experiments.stopping import Stop, on_stop, raise_stop

if TYPE_CHECKING:
    from hedgerow.deploy.server import Server
    from hedgerow.deploy.site import Site

app = typer.Typer(
    help="Run real sites, or write an app for `flwr run`.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_Server = Annotated[Path, typer.Argument(metavar="SERVER", help="The server's bundle.")]
_Site = Annotated[Path, typer.Argument(metavar="SITE", help="A site's bundle.")]
_Bundle = Annotated[Path, typer.Argument(metavar="BUNDLE", help="A server's or a site's bundle.")]
_Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")]
_Name = Annotated[str, typer.Argument(metavar="NAME", help="The site's name.")]


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        with reporting(), on_stop(raise_stop):
            yield
    except Stop as stop:
        raise typer.Exit(stop.exit_code) from stop


@app.command()
@_reporting()
def init(
    folder: _Folder,
    address: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where sites find the server.")],
    sites: Annotated[
        list[str] | None,
        typer.Option(
            "--site", metavar="NAME[=HOST:PORT]", help="A site, and where gossip peers find it."
        ),
    ] = None,
) -> None:
    """Write bundles for a server and its sites: DIR/server and DIR/sites/NAME."""
    from hedgerow.deploy.server import found

    found(folder, address, sites or [])
    typer.echo(f"wrote {folder / 'server'}" + (f" and {folder / 'sites'}" if sites else ""))


@app.command()
@_reporting()
def add(
    server: _Server,
    name: _Name,
    out: Annotated[Path, typer.Option(help="Its bundle, or with --request its invitation.")],
    request: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The public keys that the site sent.")
    ] = None,
    peer: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where gossip peers find it.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Give a site new keys.")] = False,
) -> None:
    """Admit a site. A running server takes it at once."""
    if request is None:
        _server(server).add(name, out, peer, replace)
    else:
        _server(server).invite(name, request, out, peer, replace)
    typer.echo(f"wrote {out}: send it to {name}")


@app.command()
@_reporting()
def revoke(server: _Server, name: _Name) -> None:
    """Shut a site out, even of a run that is going."""
    _server(server).revoke(name)
    typer.echo(f"revoked {name}")


@app.command()
@_reporting()
def request(site: _Site) -> None:
    """At a site: make keys that never leave it, and a file of their public halves."""
    from hedgerow.deploy import enrolment

    typer.echo(f"send {enrolment.request(site)} to the server's operator")


@app.command()
@_reporting()
def join(site: _Site, invitation: Annotated[Path, typer.Argument(metavar="INVITATION")]) -> None:
    """At a site: take up the invitation that answers its request."""
    from hedgerow.deploy import enrolment
    from hedgerow.deploy.files import read_settings

    offer = read_settings(enrolment.Invitation, invitation)
    enrolment.join(site, offer)
    typer.echo(f"{site} is now {offer.name}, of the server at {offer.server}")
    if offer.listen and (kept := _site(site).settings.listen) != offer.listen:
        typer.echo(f"note: it keeps listen = {kept}, where the invitation has {offer.listen}")


@app.command("set")
@_reporting()
def set_keys(
    site: _Site, assignments: Annotated[list[str], typer.Argument(metavar="KEY=VALUE...")]
) -> None:
    """At a site: name its data, and say what runs may ask of it."""
    from hedgerow.deploy.site_keys import assign

    assign(_site(site), assignments)


@app.command()
@_reporting()
def renew(server: _Server) -> None:
    """Give the server a new TLS key and certificate, for its next start."""
    _server(server).renew()
    typer.echo("renewed: restart the server")


@app.command()
@_reporting()
def start(bundle: _Bundle) -> None:
    """Run a server or a site until it is stopped, restarting whatever fails."""
    from hedgerow.deploy import server_service, site_service
    from hedgerow.deploy.server import Server

    opened = _open(bundle)
    opened.check_private()
    with suppress(Stop):
        if isinstance(opened, Server):
            server_service.serve(opened)
        site_service.serve(opened)


@app.command()
@_reporting()
def status(bundle: _Bundle) -> None:
    """Exit with 0 if a server or a site is up. A server lists its sites."""
    from hedgerow.deploy import server_service, site_service
    from hedgerow.deploy.server import Server

    opened = _open(bundle)
    if isinstance(opened, Server):
        for name, state in server_service.site_states(opened).items():
            typer.echo(f"{name}: {state}")
    else:
        site_service.check_up(opened)
    typer.echo(f"{bundle} is up")


@app.command()
@_reporting()
def check(bundle: _Bundle, source: Source = None, assignments: Assignments = None) -> None:
    """Check the connection, versions and data: of one site, or at the server of all, for a run."""
    from hedgerow.deploy import runs, site_keys, site_service
    from hedgerow.deploy.server import Server

    opened = _open(bundle)
    if isinstance(opened, Server):
        completed = runs.run(opened, keys_of(source, assignments, None, False), check_only=True)
        raise typer.Exit(0 if completed else 1)
    if source or assignments:
        raise HedgerowError("a run's config is checked at the server")
    os.chdir(opened.folder)
    typer.echo(f"data: {site_keys.read_data(opened.settings)}")
    site_service.knock(opened)
    typer.echo(f"server: {opened.settings.server} accepts {opened.settings.name}")


@app.command()
@_reporting()
def run(
    server: _Server,
    source: Source = None,
    assignments: Assignments = None,
    out: Out = None,
    resume: Resume = False,
) -> None:
    """On the server's machine: train on the sites."""
    from hedgerow.deploy import runs

    if not runs.run(_server(server), keys_of(source, assignments, out, resume)):
        raise typer.Exit(1)


@app.command("app")
@_reporting()
def write_app(folder: _Folder) -> None:
    """Write a Flower app, with which `flwr run` simulates the installed Hedgerow."""
    from hedgerow.deploy import flower_app

    flower_app.write_app(folder)
    typer.echo(f"wrote {folder}: start it with `flwr run {folder} --stream`")


def _open(folder: Path) -> "Server | Site":
    from hedgerow.deploy.processes import bypass_web_proxy
    from hedgerow.deploy.server import Server
    from hedgerow.deploy.site import Site

    bypass_web_proxy()
    for bundle in (Server(folder.absolute()), Site(folder.absolute())):
        if bundle.exists():
            return bundle
    raise HedgerowError(f"{folder} is not a bundle: it has no server.toml or site.toml")


def _server(folder: Path) -> "Server":
    from hedgerow.deploy.server import Server

    if not isinstance(bundle := _open(folder), Server):
        raise HedgerowError(f"{folder} is a site's bundle, and this needs the server's")
    return bundle


def _site(folder: Path) -> "Site":
    from hedgerow.deploy.site import Site

    if not isinstance(bundle := _open(folder), Site):
        raise HedgerowError(f"{folder} is the server's bundle, and this needs a site's")
    return bundle
