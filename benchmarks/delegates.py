"""Questions with delegates against the same questions without, on a million events."""

import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.common import Figure, interleaved, seconds
from counterfoil.api.cli.backends import LocalBackend
from counterfoil.api.demo import player
from counterfoil.api.demo.story import CULPRIT
from counterfoil.api.service.forensics.operations import History, Incident, Replay, Report, UpdateArchive
from counterfoil.api.settings import Settings
from infra.postgres import Cluster

EVENTS = 1_000_000
PERSON = "user:api-lead@example.com"  # behind a quarter of the calls
QUESTIONS = {
    "`history`": History,
    "`replay`": Replay,
    "`report denial-bursts`": partial(Report, name="denial-bursts"),
}


def run(cluster: Cluster) -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        player.play(settings := Settings(Path(folder, "home"), cluster.new_database()), EVENTS)
        with closing(LocalBackend(settings)) as backend:
            backend.call(UpdateArchive())
            asked = {"incident": Incident(agent_id=CULPRIT), "incident for": Incident(on_behalf_of=PERSON)}
            for name, question in QUESTIONS.items():
                asked[name], asked[f"{name} for"] = question(agent_id=CULPRIT), question(on_behalf_of=PERSON)
                asked[f"{name} with"] = question(agent_id=CULPRIT, with_delegates=True)
            times = interleaved({name: partial(seconds, partial(backend.call, one)) for name, one in asked.items()})
    figures = [
        Figure.ratio(f"{name} with `{flag}`, against plain", times[f"{name} {way}"], times[name], " s", at_most=1.5)
        for name in QUESTIONS
        for way, flag in (("with", "--with-delegates"), ("for", "--for"))
    ]
    return [
        *figures,
        Figure.ratio(
            "`incident --for`, against `--agent`", times["incident for"], times["incident"], " s", at_most=1.5
        ),
    ]
