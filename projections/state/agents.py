"""Agents and API keys. Both stay in memory after they are revoked."""

import msgspec
from msgspec.structs import replace

from counterfoil.ledger.format.entry import Event
from counterfoil.projections.events.authority import AgentRegistered, ApiKeyIssued, ApiKeyRevoked, require_understood
from counterfoil.projections.events.base import data_of, require
from counterfoil.projections.roles import Role
from counterfoil.projections.state.journal import Journal


class Agent(msgspec.Struct, frozen=True, gc=False):
    agent_id: str
    registered_seq: int
    revoked_seq: int | None = None


class ApiKey(msgspec.Struct, frozen=True, gc=False):
    key_id: str
    role: Role
    name: str  # the agent's id, for an agent's key
    sha256: str
    issued_seq: int
    revoked_seq: int | None = None

    @property
    def actor(self) -> str:
        return f"{self.role}:{self.name}"


class Agents(dict[str, Agent]):
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def is_active(self, agent_id: str) -> bool:
        return agent_id in self and self[agent_id].revoked_seq is None

    def register(self, event: Event) -> None:
        agent_id = data_of(event, AgentRegistered).agent_id
        require(agent_id not in self, event, "registers an agent a second time")
        self._journal.set(self, agent_id, Agent(agent_id, event.seq))

    def revoke(self, agent_id: str, event: Event) -> None:
        require(self.is_active(agent_id), event, "revokes an agent that is not active")
        self._journal.set(self, agent_id, replace(self[agent_id], revoked_seq=event.seq))


class ApiKeys(dict[str, ApiKey]):
    def __init__(self, journal: Journal, agents: Agents) -> None:
        self._journal, self._agents = journal, agents

    def issue(self, event: Event) -> None:
        require_understood(event)
        data = data_of(event, ApiKeyIssued)
        require(data.key_id not in self, event, "issues an API key a second time")
        require(data.role != "agent" or self._agents.is_active(data.name), event, "gives a key to no active agent")
        self._journal.set(self, data.key_id, ApiKey(data.key_id, data.role, data.name, data.sha256, event.seq))

    def revoke(self, event: Event) -> None:
        key_id = data_of(event, ApiKeyRevoked).key_id
        require(key_id in self, event, "revokes an API key that was never issued")
        self._journal.set(self, key_id, replace(self[key_id], revoked_seq=event.seq))
