"""Takes the lean path's requests to this process's sequencer."""

from collections.abc import Callable
from functools import partial

from counterfoil.api.http import lean, wire
from counterfoil.api.http.admission import claimed, note_status, party_of
from counterfoil.api.service.callers import Caller
from counterfoil.api.service.core import Service
from counterfoil.api.service.deciding import decisions
from counterfoil.ledger.write.writer import Outcome


class OwnDesk:
    def __init__(self, service: Service) -> None:
        self.service = service

    def party(self, headers: wire.Headers) -> str:
        return party_of(self.service, claimed(headers))

    def decide(self, kind: lean.Kind, headers: wire.Headers, body: bytes, respond: lean.Respond) -> None:
        def done(outcome: Outcome) -> None:
            error = outcome.error
            respond(self.refusal(error, partial(claimed, headers)) if error else lean.decided(kind, outcome.value))

        try:
            decisions.submit(self.service, wire.caller_of(headers), partial(lean.read_calls, kind, body), done)
        except Exception as error:
            done(Outcome(None, error))

    def refusal(self, error: Exception, caller: Callable[[], Caller | None]) -> bytes:
        problem = wire.problem_for(error, deny=True)
        note_status(self.service, problem.status_code, caller)
        return lean.response_of(problem.status_code, problem.raw_headers, bytes(problem.body))
