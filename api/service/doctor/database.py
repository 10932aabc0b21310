"""Checks of the database, as the role that this process uses sees it."""

from collections.abc import Iterator
from typing import NamedTuple

from counterfoil.api.service.core import Service
from counterfoil.api.service.doctor.operations import Result
from counterfoil.ledger.format.times import system_clock
from counterfoil.ledger.store.base import MAX_CLOCK_SKEW_SECONDS, REVISIONS
from counterfoil.ledger.write.roll import LEASE_SECONDS, read_roll, unanswered

NOTABLE_SKEW_SECONDS = 2

_REPLICATION = """
SELECT current_setting('synchronous_standby_names'), current_setting('synchronous_commit'), count(*),
       count(*) FILTER (WHERE sync_state IN ('sync', 'quorum')), count(sync_state)
FROM pg_stat_replication
""".lstrip()
_RIGHTS = """
SELECT current_user::text, pg_has_role(relowner, 'MEMBER'),
       has_table_privilege(oid, 'UPDATE, DELETE, TRUNCATE') OR has_column_privilege(oid, 'entry', 'UPDATE'),
       EXISTS (SELECT FROM pg_trigger WHERE tgrelid = pg_class.oid AND tgname = 'append_only' AND tgenabled ~ '[OA]')
FROM pg_class WHERE oid = 'entries'::regclass
""".lstrip()


class Said(NamedTuple):
    result: Result
    found: str
    advice: str | None = None


def replication(service: Service) -> Iterator[Said]:
    if not service.settings.database_url:
        yield Said("warning", "The log is in the embedded store, on one disk.", "For production, use Postgres.")
        return
    ((named, level, connected, confirming, visible),) = service.store.rows(_REPLICATION)
    if not named:
        found = "No standby confirms commits, so a failover can lose answered decisions and stop the log."
        yield Said("failure", found, "Run a standby, and name it in synchronous_standby_names.")
    elif not connected or (visible and not confirming):
        yield Said("failure", "No synchronous standby is connected, so nothing can commit.", "Bring one back.")
    elif not visible:
        found = "Commits are set to wait for a standby, but this role cannot see whether one is connected."
        yield Said("unknown", found, "Grant it pg_read_all_stats.")
    elif level == "remote_write":
        found = "A standby confirms a commit before it is on its disk."
        yield Said("warning", found, "Set synchronous_commit to on.")
    else:
        yield Said("ok", f"Commits wait for a standby. Standbys connected: {connected}.")
    for name in ("fsync", "full_page_writes"):
        if service.store.rows(f"SELECT current_setting('{name}')")[0][0] == "off":
            yield Said("failure", f"{name} is off, so a power cut can lose or damage entries.", f"Set {name} to on.")


def role_rights(service: Service) -> Iterator[Said]:
    if not service.settings.database_url:
        return
    ((role, is_owner, can_change, is_guarded),) = service.store.rows(_RIGHTS)
    if is_owner or can_change:
        found = f"The role {role} can {'drop or ' * is_owner}change entries."
        yield Said("failure", found, "Serve as another role, made by `counterfoil migrate --server-role ROLE`.")
    else:
        yield Said("ok", f"The role {role} can add entries, and change none.")
    if not is_guarded:
        found = "The trigger that refuses changes to entries is missing or disabled."
        yield Said("failure", found, "Find out who did that, run `counterfoil verify`, and enable it again.")


def connection(service: Service) -> Iterator[Said]:
    if (is_private := service.store.is_private()) is not None:
        advice = "Add ?sslmode=verify-full&sslrootcert=FILE to the database URL."
        yield (
            Said("ok", "The database is on this machine, or reached by TLS with its certificate checked.")
            if is_private
            else Said("warning", "The database is reached without TLS, or its certificate is not checked.", advice)
        )


def schema(service: Service) -> Iterator[Said]:
    if (revision := service.store.revision()) == REVISIONS[-1]:
        yield Said("ok", f"The schema is at revision {revision}.")
    else:
        slower = ", and a long pg_dump slows them" * (revision == REVISIONS[0])
        found = f"The schema is at revision {revision}, on which decisions take more space{slower}."
        yield Said("warning", found, "Upgrade every server, then run `counterfoil migrate` as the owner.")


def clock(service: Service) -> Iterator[Said]:
    before, head, after = system_clock(), service.store.head(), system_clock()
    if head.database_time is None:
        yield Said("unknown", "The embedded store has no clock to compare with.", "Keep this machine's clock by NTP.")
        return
    skew = max((before - head.database_time).total_seconds(), (head.database_time - after).total_seconds(), 0)
    found = f"This clock and the database's differ by {skew:.1f} s. At {MAX_CLOCK_SKEW_SECONDS} s every call is denied."
    if skew < NOTABLE_SKEW_SECONDS:
        yield Said("ok", found)
    else:
        yield Said("failure" if skew > MAX_CLOCK_SKEW_SECONDS else "warning", found, "Keep both clocks by NTP.")


def servers(service: Service) -> Iterator[Said]:
    if not service.settings.database_url:
        return
    roll, own = read_roll(service.store), service.sequencer.writer.attendance.name
    head = service.store.head()
    since = (head.database_time or system_clock()).timestamp() - LEASE_SECONDS
    running = [one for name, one in roll.members.items() if one.seen > since and (name != own or service.is_serving)]
    places = sorted({one.place for one in running})
    if roll.reached > head.size or service.home.entry_ahead():
        found = f"Nothing is signed: the database has {head.size:,} entries, and the log had gone further."
        yield Said("failure", found, "Put them back with `counterfoil restore`.")
    elif any(roll.awaited.values()):
        yield Said("failure", f"Nothing is signed until {', '.join(roll.absent)} answers.", unanswered(roll))
    elif len(places) < 2:
        found = f"Only {places[0]} is running." if places else "No server is running."
        yield Said("warning", found, "Run two servers, each with its own home, so that one can fail.")
    else:
        yield Said("ok", f"Running within the last ten minutes: {', '.join(places)}.")
    if roll.run and roll.lineage is None:
        found = "Postgres does not say which cluster it is, so after any restart all servers wait for one another."
        yield Said("warning", found, "Let this role run pg_control_system, pg_current_wal_lsn and pg_walfile_name.")
    if len({one.secrets for one in running}) > 1:
        found = "The servers' secrets differ, so a sign-in or a retry works on only some of them."
        yield Said("failure", found, "Copy keys/*.secret from one home into the others, and restart those servers.")
