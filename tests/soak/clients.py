"""Callers that keep their own history: what they sent, when, and what they were told."""

import http.client
import json
import random
import threading
import time
from collections import deque
from functools import partial
from itertools import count

ASKERS = 6
AGENTS = 4
# How many calls join one in a batch, and how often. The largest goes to a signing process.
OTHERS = {0: 0.8, 1: 0.12, 9: 0.08}


class Clients:
    def __init__(self, deployment, seed):
        self.history, self.checkpoints, self.pauses = [], set(), []
        self._deployment, self._ids, self._stop = deployment, count(), threading.Event()
        self._grants = deque(maxlen=3 * AGENTS)  # the latest, so that ended ones go on being tried
        works = [self._administer, self._pause, self._watch, *[self._ask] * ASKERS]
        self._threads = [
            threading.Thread(target=work, args=(random.Random(f"{seed} {n}"),)) for n, work in enumerate(works)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def allowed_since(self, moment, server):
        return any(
            one["sent"] > moment and one["server"] == server.name and one["answer"].get("decision") == "ALLOW"
            for one in self.history[-200:]
        )

    def write(self, chance, path, body):
        """Sent to either server, under one idempotency key, until it is answered."""
        headers = {"Authorization": f"Bearer {self._deployment.admin_key}", "Idempotency-Key": str(next(self._ids))}
        while not self._stop.is_set():
            status, answer = self._post(chance.choice(self._deployment.servers), path, body, headers)
            if status < 500:
                return answer if status < 300 else None
        return None

    def _enrol(self, chance, name):
        """Half of the agents are workloads, and trade a token for their key."""
        if chance.random() < 0.5:
            return self.write(chance, "/v1/agents", {"agent_id": name})
        issuer = self._deployment.issuer
        identity = {"name": name, "issuer": issuer.url, "audience": "ledger", "subject": name, "key_seconds": 3600}
        return self.write(chance, "/v1/workloads", identity) and self.write(
            chance, "/v1/workloads/keys", {"token": issuer.token(sub=name)}
        )

    def _administer(self, chance):
        agents = []
        while not self._stop.wait(0.05):
            name, live = f"n{next(self._ids)}", [one for one in self._grants if one[:2] in agents]
            if len(agents) < AGENTS:
                if made := self._enrol(chance, name):
                    agents.append((name, made["api_key"]))
            elif (roll := chance.random()) < 0.6 or not live:
                agent = chance.choice(agents)
                grant = {"agent_id": agent[0], "task_id": name, "allowed_actions": ["doc.read"]}
                grant |= {"scope": {"resources": ["doc:*"]}, "ttl_seconds": chance.choice([0.3, 7200, 7200, 7200])}
                grant |= {"budget": {"calls": chance.choice([2, 5, 30])}} if chance.random() < 0.4 else {}
                if self.write(chance, "/v1/tasks", grant):
                    self._grants.append((*agent, name))
            elif roll < 0.92:
                self.write(chance, f"/v1/tasks/{chance.choice(live)[2]}/revoke", {"reason": "Soak"})
            else:
                self.write(chance, f"/v1/agents/{agents.pop(0)[0]}/revoke", {"reason": "Soak"})

    def _pause(self, chance):
        """Keeps the time from each lock's answer until its lifting was first sent."""
        while not self._stop.wait(0.3):
            agent_id = self._grants[-1][0] if self._grants else "none"
            if placed := self.write(chance, "/v1/locks", {"agent_id": agent_id, "reason": "Soak"}):
                began = time.monotonic()
                self._stop.wait(0.4)
                self.pauses.append({"agent_id": agent_id, "began": began, "ended": time.monotonic()})
                self.write(chance, f"/v1/locks/{placed['lock_id']}/lift", {"reason": "Soak"})

    def _ask(self, chance):
        while not self._stop.wait(0.02):
            if self._grants:
                agent_id, key, task_id = chance.choice(list(self._grants))
                call = {"agent_id": agent_id, "task_id": task_id, "resource": f"doc:{next(self._ids)}"}
                call["action"] = "doc.read" if chance.random() < 0.9 else "doc.delete"
                server = chance.choice(self._deployment.servers)
                others = chance.choices(list(OTHERS), list(OTHERS.values()))[0]
                ask = partial(self._post_with_others, others) if others else self._post
                ask(server, "/v1/authorize", call, {"Authorization": f"Bearer {key}"})

    def _post_with_others(self, others, server, path, call, headers):
        """As a batch, whose answers are kept as if each had come alone. A refusal is one answer."""
        calls, sent = [call, *({**call, "resource": f"doc:{next(self._ids)}"} for _ in range(others))], time.monotonic()
        status, text = _exchange(server, "POST", f"{path}/batch", json.dumps({"requests": calls}).encode(), headers)
        if text:
            when = {"sent": sent, "answered": time.monotonic(), "server": server.name, "path": path, "status": status}
            for one, answer in zip(calls, (whole := json.loads(text)).get("decisions", [whole]), strict=False):
                self.history.append({**when, "request": one, "answer": answer})

    def _watch(self, chance):
        while not self._stop.wait(0.1):
            status, text = _exchange(
                chance.choice([*self._deployment.servers, self._deployment.mirror]), "GET", "/log/checkpoint"
            )
            if status == 200:
                self.checkpoints.add(text)

    def _post(self, server, path, body, headers):
        sent = time.monotonic()
        status, text = _exchange(server, "POST", path, json.dumps(body).encode(), headers)
        if text:
            answer = json.loads(text)
            kept = {name: value for name, value in answer.items() if name != "api_key"}
            when = {"sent": sent, "answered": time.monotonic(), "server": server.name}
            self.history.append({**when, "path": path, "request": body, "status": status, "answer": kept})
            return status, answer
        return status, None


def _exchange(part, method, path, body=None, headers=None):
    kind = partial(http.client.HTTPSConnection, context=part.tls) if part.tls else http.client.HTTPConnection
    connection = kind("127.0.0.1", part.port, timeout=10)
    try:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        status, text = response.status, response.read().decode()
    except (OSError, http.client.HTTPException):
        status, text = 599, ""
    finally:
        connection.close()
    time.sleep(0.05 * (status >= 500))
    return status, text
