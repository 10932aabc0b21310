"""Commands that set up, run and maintain a log."""

import os
import sys
import threading
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
from click.core import ParameterSource

from counterfoil.api.cli import describe, terminal
from counterfoil.api.cli.connections import hsm_of_environment, kafka_of, kafka_options, webhook_of, webhook_option
from counterfoil.api.cli.invocation import (
    PORT,
    Duration,
    Invocation,
    host_option,
    invoked,
    max_task_ttl_option,
    pseudonyms_option,
    server_role_option,
    setting,
    tls_options,
)
from counterfoil.api.logs import log_with_times
from counterfoil.api.service.authority import issuing
from counterfoil.api.service.core import Service
from counterfoil.api.service.forensics.operations import UpdateArchive
from counterfoil.api.settings import DEFAULT_PORT, DEFAULT_RETAIN_SECONDS, DEFAULT_STAMP_SECONDS, DEFAULT_VERIFY_SECONDS
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.home import Home
from counterfoil.ledger.store import open_store
from counterfoil.projections.state import rebuild as rebuilding

MAX_WORKERS = 64


@click.command()
@click.option("--origin", required=True, metavar="NAME", help="The log's name, such as ledger.example.com/prod.")
@click.option("--passphrase", "ask", is_flag=True, help="Ask for a passphrase to keep the signing key under.")
@pseudonyms_option
@server_role_option
@invoked
def init(run: Invocation, origin: str, ask: bool, pseudonyms: bool, server_role: str | None) -> None:
    """Create a log, its signing key and a first admin key."""
    run.require_direct_access()
    settings = run.settings
    if ask:
        passphrase = click.prompt("Passphrase", hide_input=True, confirmation_prompt=True, err=True)
        settings = replace(settings, key_passphrase=passphrase)
    made = issuing.init(settings, origin, server_role, pseudonyms=pseudonyms)
    show_created(run, made)


def show_created(run: Invocation, made: issuing.Created, *remarks: str) -> None:
    run.show(
        made,
        f"Created {made['origin']} in {made['store']}.",
        *terminal.indented(terminal.fields({"verifier key": made["verifier_key"], "admin key": made["admin_key"]})),
        "Give the verifier key to whoever will check the log. The admin key is shown only this once.",
        f"Back up {made['home']}/keys: without it, nothing more can be added to the log.",
        "To be alerted to incidents, switch on the recommended rules: counterfoil alert rule recommended",
        *remarks,
    )


@click.command()
@host_option
@click.option("--port", type=PORT, default=DEFAULT_PORT, show_default=True, help="0 picks a free one.")
@setting(
    "--workers",
    type=click.IntRange(0, MAX_WORKERS),
    metavar="N",
    help="Hold connections in N other processes, and sign in N more. For four cores or more. Default: 0",
)
@tls_options
@max_task_ttl_option
@kafka_options
@click.option(
    "--witness",
    "witnesses",
    multiple=True,
    metavar="VKEY@URL",
    envvar="COUNTERFOIL_WITNESSES",
    show_envvar=True,
    help="Collect this witness's cosignatures.",
)
@click.option(
    "--stamp-with",
    "authorities",
    multiple=True,
    metavar="URL",
    envvar="COUNTERFOIL_STAMP_WITH",
    show_envvar=True,
    help="Have checkpoints stamped by this RFC 3161 authority.",
)
@setting("--stamp-every", type=Duration(), help="The pause between stamps, and recorded cosignatures. Default: 10m")
@setting("--verify-every", type=Duration(), help="The pause between scheduled checks of the log. Default: 1h")
@setting("--retain-every", type=Duration(), help="The pause between applying the retention periods. Default: 10m")
@setting(
    "--quorum", type=click.IntRange(0), metavar="K", help="Offload what this many witnesses cosigned. Default: all"
)
@webhook_option
@invoked
def serve(
    run: Invocation,
    host: str,
    port: int,
    workers: int | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    tls_client_ca: Path | None,
    kafka: str | None,
    kafka_topic: str | None,
    witnesses: tuple[str, ...],
    authorities: tuple[str, ...],
    stamp_every: float | None,
    verify_every: float | None,
    retain_every: float | None,
    quorum: int | None,
    webhook_url: str | None,
) -> None:
    """Serve the API and the console, and relay to Kafka if it is set."""
    from counterfoil.api.background.cosignatures import parse_witnesses
    from counterfoil.api.background.duties import FIRST_LOOK_SECONDS, Duties, in_background
    from counterfoil.api.background.notifying import channels_of
    from counterfoil.api.background.own_witness import hsm_witness
    from counterfoil.api.background.retaining import retaining
    from counterfoil.api.background.stamping import stamping
    from counterfoil.api.background.watching import watching
    from counterfoil.api.console.app import Console
    from counterfoil.api.console.settings import console_settings
    from counterfoil.api.http import listening, server
    from counterfoil.api.service.oversight.attesting import parse_authorities
    from counterfoil.api.tls import ClientTls, server_tls

    duties = Duties(
        kafka_of(kafka, kafka_topic),
        parse_witnesses(witnesses),
        verify_every or DEFAULT_VERIFY_SECONDS,
        webhook_of(webhook_url),
    )
    tls = server_tls(tls_cert, tls_key, tls_client_ca)
    channels = channels_of(os.environ, duties.webhook)
    log_with_times()
    if Home(run.settings.home).is_mirror:
        raise InvalidInput(f"{run.settings.home} is a mirror's home. To serve it, run `counterfoil mirror --port`.")
    looked, stampers, token = threading.Event(), parse_authorities(authorities), hsm_of_environment()
    ClientTls()  # so that a file which cannot be used is named now
    with ExitStack() as running:
        on_return = partial(looked.wait, FIRST_LOOK_SECONDS)
        service = running.enter_context(Service(run.settings, ask_passphrase=run.ask_passphrase, on_return=on_return))
        listener = running.enter_context(listening.listen(host, port))
        url = listening.url_of(listener, bool(tls))
        console = console_settings(url, os.environ)
        keys = [str(one.key) for one in duties.witnesses]
        duties = replace(duties, witnesses=[*duties.witnesses, *([hsm_witness(service, token)] if token else [])])

        def ready() -> None:
            origin, size = service.sequencer.writer.follower.checkpoint[:2]
            state = "denying all until the database answers" if service.sequencer.writer.reopen else f"{size:,} entries"
            run.show({"url": url, "origin": origin, "size": size}, f"Serving {origin} ({state}) on {url}")

        running.enter_context(in_background(run.settings, duties, looked))
        running.enter_context(watching(service, channels, console.url))
        running.enter_context(retaining(service, retain_every or DEFAULT_RETAIN_SECONDS, keys, quorum))
        running.enter_context(stamping(service, stampers, stamp_every or DEFAULT_STAMP_SECONDS, bool(duties.witnesses)))
        server.serve(service, listener, Console(service, console).extras(tls=tls), ready, workers or 0)


@click.command()
@click.option("--events", type=click.IntRange(1), default=5_000, show_default=True, help="How long a log to write.")
@click.option("--no-serve", is_flag=True, help="Stop at the end, and leave no server running.")
@click.option("--port", type=PORT, help=f"Default: {DEFAULT_PORT}, or a free one if that is taken.")
@invoked
def demo(run: Invocation, events: int, no_serve: bool, port: int | None) -> None:
    """Play a synthetic incident, then verify, replay and query it.

    A configured home and database are used if they are empty. Otherwise the demo takes a new
    folder under ./counterfoil-demo, and never writes into an existing log.
    """
    from counterfoil.api.cli.tour import run_demo

    home_given = click.get_current_context().get_parameter_source("home") != ParameterSource.DEFAULT
    run_demo(run, home_given, events, not no_serve, port)


@click.command()
@server_role_option
@invoked
def migrate(run: Invocation, server_role: str | None) -> None:
    """Bring the database's schema up to date, as its owner."""
    from counterfoil.ledger.store import schema

    run.require_direct_access()
    with closing(open_store(run.settings.database_url, Home(run.settings.home).embedded_store_path)) as store:
        if store.revision() is None:
            store.require_current_schema()
        schema.migrate(store, server_role)
        run.show({"revision": store.revision()}, f"The schema of {store.label} is at revision {store.revision()}.")


@click.command()
@invoked
def rebuild(run: Invocation) -> None:
    """Make the tree hashes and lookups again from the entries.

    Run it as the database's owner. Servers deny until it ends.
    """
    run.require_direct_access()
    with Service(run.settings) as service, terminal.progress_bar() as progress:
        size = rebuilding.rebuild(service.store, service.home, progress)
    run.show({"size": size}, f"Rebuilt from {size:,} verified entries.")


@click.command()
@invoked
def archive(run: Invocation) -> None:
    """Bring the Parquet archive up to date, so that no query waits."""
    if sys.stderr.isatty():
        terminal.note("Archiving…")
    done = run.call(UpdateArchive)
    run.show(
        done,
        f"{done['archived']:,} of {done['size']:,} entries are in {describe.count(done['segments'], 'segment')}.",
    )
