"""The async client sends calls that wait together as one request, and each gets what it would have got alone."""

import asyncio
import copy
import json

import httpx2
import pytest

from counterfoil import AsyncClient
from infra.receiver import as_json
from tests.support.harness import CALL

ONE, MANY = "/v1/authorize", "/v1/authorize/batch"


@pytest.fixture
def proxy(embedded, serve, receiver):
    """Passes requests to a real server, but for those whose path is in ``refuses``."""
    receiver.key, server, receiver.refuses = embedded.populate(), serve(embedded), {}

    def answer(request):
        if request.path in receiver.refuses:
            return receiver.refuses[request.path]
        headers = {"authorization": request.headers["authorization"]}
        reply = httpx2.post(server.url + request.path, content=request.body, headers=headers, trust_env=False)
        return as_json(reply.status_code, reply.json())

    receiver.answer = answer
    return receiver


def together(proxy, *rounds, **options):
    async def ask():
        async with AsyncClient(proxy.url, proxy.key, timeout=30, **options) as client:
            return [await asyncio.gather(*(client.authorize(**CALL | one) for one in calls)) for calls in rounds]

    return asyncio.run(ask())


def sent(proxy):
    return sorted((one.path, len(json.loads(one.body).get("requests", [0]))) for one in proxy.requests)


def test_calls_go_together_and_a_lone_one_alone(proxy, embedded):
    calls = [{"resource": f"repo:acme/{'api' if n % 2 else 'web'}@b{n}"} for n in range(300)]
    many, (lone,) = together(proxy, calls, [{}], verifier_key=embedded.vkey)
    assert [(one.allowed, one.verified) for one in many] == [(n % 2 == 1, True) for n in range(300)]
    assert [json.loads(one.entry)["event"]["data"]["resource"] for one in many] == [one["resource"] for one in calls]
    assert lone.allowed
    assert sent(proxy) == [(ONE, 1), (MANY, 44), (MANY, 256)]


def test_a_bad_or_large_call_costs_the_others_nothing(proxy, embedded):
    (made,) = together(proxy, [{}, {"action": ""}, {"context": {"a": object()}}, {"context": {"a": "x" * 9_000}}, {}])
    assert [one.code for one in made] == ["allowed", "invalid_input", "invalid_input", "allowed", "allowed"]
    assert len(embedded.events("decision.made")) == 3


@pytest.mark.parametrize(
    "refusal", [as_json(404, {"code": "not_found", "detail": "There is no such route."}), (403, b"<h1>No</h1>")]
)
def test_an_older_server_or_a_strict_proxy_is_asked_once(proxy, refusal):
    proxy.refuses[MANY] = refusal
    assert all(one.allowed for made in together(proxy, [{}] * 2, [{}] * 2) for one in made)
    assert sent(proxy) == [*[(ONE, 1)] * 4, (MANY, 2)]


@pytest.mark.parametrize("reply", [(502, b"Bad gateway"), as_json(200, {"decisions": []}), as_json(200, {})])
def test_a_batch_that_may_have_been_decided_is_denied_and_not_sent_again(proxy, reply):
    proxy.refuses[MANY] = reply
    assert [one.code for one in together(proxy, [{}] * 2)[0]] == ["unavailable"] * 2
    assert sent(proxy) == [(MANY, 2)]


def test_answers_out_of_order_allow_nothing(proxy):
    honest = proxy.answer
    proxy.answer = lambda request: as_json(200, {"decisions": json.loads(honest(request)[1])["decisions"][::-1]})
    assert [one.code for one in together(proxy, [{}, {"action": "repo.write"}])[0]] == ["tampered"] * 2


def test_a_cancelled_call_is_not_sent_and_other_keys_or_traces_do_not_share(proxy, embedded):
    async def ask():
        async with AsyncClient(proxy.url, proxy.key, timeout=30) as client:
            await client.authorize(**CALL)
            admin, traced = copy.copy(client), copy.copy(client)  # as the gateway makes them
            admin._api_key, traced._traceparent = embedded.admin_key, f"00-{'1' * 32}-{'2' * 16}-01"
            tasks = [asyncio.create_task(one.authorize(**CALL)) for one in (client, client, client, admin, traced)]
            await asyncio.sleep(0)
            tasks[0].cancel()
            return await asyncio.gather(*tasks[1:])

    actors = [json.loads(one.entry)["event"]["actor"].partition(":")[0] for one in asyncio.run(ask())]
    assert actors == ["agent", "agent", "admin", "agent"]
    assert sent(proxy) == [*[(ONE, 1)] * 3, (MANY, 2)]
