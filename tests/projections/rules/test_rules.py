"""The checks, tasks and revocation, through the service."""

import json

import pytest

from counterfoil.api.settings import Settings
from counterfoil.ledger.errors import Conflict, InvalidInput, NotFound
from counterfoil.projections.state.rebuild import rebuild
from tests.support import forgery
from tests.support.harness import FakeClock, Log

WRONG = {"action": "repo.delete", "resource": "repo:acme/other"}


@pytest.fixture
def log(tmp_path):
    with Log.create(Settings(tmp_path / "home"), FakeClock()) as made:
        made.key = made.populate()
        made.agent("other")
        yield made
        verdict = made.verify(deep=True)
        assert verdict.status == "intact", verdict.problem


def ruling(log, key=None, **fields):
    answer = log.ask(key, **fields)
    data = json.loads(answer["entry"])["event"]["data"]
    assert log.entries()[answer["seq"]] == answer["entry"].encode()
    assert [data[name] for name in ("decision", "code", "reason")] == [
        answer[name] for name in ("decision", "code", "reason")
    ]
    return answer["decision"], answer["code"], answer["reason"]


def test_each_check_comes_before_the_next(log):
    """Every step breaks one more check, and that one must be the reason."""
    assert ruling(log) == ("ALLOW", "allowed", "Action within task scope and not expired")
    assert ruling(log, resource="repo:acme/other") == ("DENY", "resource_out_of_scope", "Resource outside task scope")
    assert ruling(log, **WRONG) == ("DENY", "action_not_permitted", "Action not permitted for this task")
    log.clock.advance(3601)
    assert ruling(log, **WRONG) == ("DENY", "task_expired", "Task has expired")
    log.call("revoke_task", task_id="job", reason="done")
    assert ruling(log, **WRONG) == ("DENY", "task_not_active", "Task is not active")
    assert ruling(log, agent_id="other", **WRONG) == ("DENY", "task_not_owned", "Task does not belong to this agent")
    log.call("revoke_agent", agent_id="other", reason="rogue")
    assert ruling(log, agent_id="other", **WRONG) == ("DENY", "agent_revoked", "Agent is revoked")


def test_strangers_are_recorded_denials(log):
    assert ruling(log, agent_id="nobody")[1:] == ("agent_unknown", "Agent is not registered")
    assert ruling(log, task_id="nothing \N{SNOWMAN}")[1:] == ("task_unknown", "Task does not exist")
    assert ruling(log, agent_id="other")[1] == "task_not_owned"


def test_an_agent_asks_only_as_itself(log):
    log.task("theirs", agent_id="other")
    assert ruling(log, log.key, agent_id="other", task_id="theirs")[:2] == ("DENY", "caller_mismatch")
    assert log.events()[-1]["actor"] == "agent:bot"
    log.call("revoke_agent", agent_id="bot", reason="rogue")
    assert ruling(log, log.key)[1] == ruling(log, log.key, agent_id="other", task_id="theirs")[1] == "agent_revoked"


def test_a_task_holds_to_the_microsecond_and_then_leaves_memory(log):
    log.clock.advance(3600)
    assert ruling(log)[0] == "ALLOW"
    log.clock.advance(0.000001)
    assert ruling(log)[1] == "task_expired"
    assert log.service.sequencer.writer.follower.state.tasks == {}
    log.close()
    assert ruling(log)[1] == "task_expired"


@pytest.mark.parametrize(
    ("action", "decision"),
    [
        ("repo.read", "ALLOW"),
        ("repo.a.b", "ALLOW"),
        *((one, "DENY") for one in ("repo", "repo.", "repo.*", "repos.a", "Repo.a")),
    ],
)
def test_a_namespace_grants_the_names_in_it(log, action, decision):
    log.task("wide", allowed_actions=["repo.*"])
    assert ruling(log, task_id="wide", action=action)[0] == decision


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"ttl_seconds": None}, "must expire"),
        ({"expires_at": "2999-01-01T00:00:00Z"}, "not both"),
        ({"ttl_seconds": 86_401}, "at most 86400"),
        ({"ttl_seconds": 1e300}, "at most 86400"),
        ({"ttl_seconds": 0}, "ttl_seconds"),
        ({"ttl_seconds": None, "expires_at": "2001-01-01T00:00:00Z"}, "has passed"),
        ({"ttl_seconds": None, "expires_at": "2999-01-01T00:00:00"}, "with a zone"),
        ({"allowed_actions": []}, "allowed_actions"),
        ({"allowed_actions": ["*"]}, "every action"),
        ({"allowed_actions": ["repo.re*"]}, "dotted name"),
        ({"scope": {}}, "either"),
        ({"scope": {"resources": ["**"]}}, "everything"),
        ({"scope": {"resources": ["*:**"]}}, "everything"),
        ({"scope": {"repo": "*/*"}}, "everything"),
        ({"scope": {"repo": "a/b", "resources": ["c"]}}, "not both"),
        ({"scope": {"resources": ["a"], "branch": "main"}}, "needs a `repo`"),
        ({"scope": {"repo": "a/b@main"}}, "goes in `branch`"),
        ({"scope": {"repo": "a/b", "exclude": ["main"]}}, "exclude nothing"),
        ({"scope": {"resources": ["repo:a/*"], "exclude": ["a/secret"]}}, "exclude nothing"),
        ({"scope": {"repo": "a/b", "exlude": ["x"]}}, "`scope.exlude` is an unknown field"),
        ({"scope": {"resources": ["a/../b"]}}, "segment"),
        ({"scope": {"resources": ["a\0"]}}, "NUL"),
        ({"agent_id": "nobody"}, "no agent"),
    ],
)
def test_a_bad_task_is_refused_with_its_cause(log, fields, words):
    size = len(log.entries())
    with pytest.raises(InvalidInput, match=words):
        log.task("bad", **fields)
    assert len(log.entries()) == size


def test_a_grant_names_who_delegated(log):
    assert log.task("a", delegator="user:lead@example.com")["delegator"] == "user:lead@example.com"
    assert log.task("b")["delegator"] == "admin:initial"
    assert log.task("c", agent_id="other", parent_task_id="a")["delegator"] == "agent:bot"


def test_no_id_is_used_twice_and_revocation_is_final(log):
    with pytest.raises(Conflict):
        log.task()
    first = log.call("revoke_task", task_id="job", reason="done")
    assert log.call("complete_task", task_id="job") == {**first, "changed": False}
    with pytest.raises(Conflict):
        log.task()
    first = log.call("revoke_agent", agent_id="bot", reason="rogue")
    assert log.call("revoke_agent", agent_id="bot", reason="again") == {**first, "changed": False}
    for again in (log.agent, lambda: log.task("new"), lambda: log.call("issue_key", role="agent", name="bot")):
        with pytest.raises(Conflict, match="final"):
            again()


class TestSubTasks:
    @pytest.mark.parametrize(
        "wider",
        [
            {"allowed_actions": ["repo.*"]},
            {"allowed_actions": ["repo.read", "repo.write"]},
            {"scope": {"repo": "acme/*"}},
            {"scope": {"resources": ["repo:acme/api*"]}},
            {"ttl_seconds": None, "expires_at": "later"},
        ],
    )
    def test_cannot_widen(self, log, wider):
        if "expires_at" in wider:
            wider = {**wider, "expires_at": log.task("long", ttl_seconds=3601)["expires_at"]}
        with pytest.raises(InvalidInput, match="its parent"):
            log.task("child", parent_task_id="job", **wider)

    def test_inherit_exclusions_and_the_parents_end(self, log):
        parent = log.task("parent", scope={"repo": "acme/*", "exclude": ["repo:acme/api@main"]}, ttl_seconds=60)
        child = log.task("child", parent_task_id="parent")
        assert (child["expires_at"], child["scope"]["exclude"]) == (parent["expires_at"], ["repo:acme/api@main"])
        assert ruling(log, task_id="child")[1] == "resource_out_of_scope"
        assert ruling(log, task_id="child", resource="repo:acme/api@dev")[0] == "ALLOW"

    @pytest.mark.parametrize(
        ("operation", "fields"),
        [
            ("revoke_task", {"task_id": "job", "reason": "r"}),
            ("complete_task", {"task_id": "job"}),
            ("revoke_agent", {"agent_id": "bot", "reason": "r"}),
        ],
    )
    def test_end_with_any_ancestor(self, log, operation, fields):
        log.task("child", agent_id="other", parent_task_id="job")
        log.task("grandchild", agent_id="other", parent_task_id="child")
        assert ruling(log, agent_id="other", task_id="grandchild")[0] == "ALLOW"
        log.call(operation, **fields)
        assert ruling(log, agent_id="other", task_id="grandchild")[1] == "task_not_active"
        with pytest.raises(Conflict, match="has ended"):
            log.task("late", agent_id="other", parent_task_id="child")

    def test_leave_their_parent_standing(self, log):
        log.task("child", parent_task_id="job")
        log.call("revoke_task", task_id="child", reason="r")
        assert ruling(log)[0] == "ALLOW"

    def test_nest_only_so_deep(self, log):
        for depth in range(7):
            log.task(f"t{depth}", parent_task_id=f"t{depth - 1}" if depth else "job")
        with pytest.raises(Conflict, match="at most 8"):
            log.task("t7", parent_task_id="t6")

    def test_are_no_wider_for_being_written_wider(self, log):
        log.task("child", parent_task_id="job")
        wide = {"task_id": "wide", "allowed_actions": ["repo.*"], "scope": {"repo": "acme/*"}}
        forgery.append_signed(log, {"data": {**log.events()[-1]["data"], **wide}})
        assert ruling(log, task_id="wide", action="repo.write")[1] == "action_not_permitted"
        assert ruling(log, task_id="wide", resource="repo:acme/web")[1] == "resource_out_of_scope"


class TestBulkRevocation:
    @pytest.fixture(autouse=True)
    def more_tasks(self, log):
        log.task("child", agent_id="other", parent_task_id="job")
        log.task("web", agent_id="other", scope={"repo": "acme/web", "branch": "main"}, delegator="user:leaver")

    @pytest.mark.parametrize(
        ("selector", "agents", "tasks", "also"),
        [
            ({"agents": ["b*"]}, ["bot"], [], ["child", "job"]),
            ({"resource": "repo:acme/web"}, [], ["web"], []),
            ({"resource": "repo:*/w*"}, [], ["web"], []),
            ({"resource": "repo:acme/web@other"}, [], [], []),
            ({"delegator": "user:leaver"}, [], ["web"], []),
            ({"resource": "repo:acme/api@main"}, [], ["job"], ["child"]),
            ({"agents": ["bot"], "tasks": ["child", "web"]}, ["bot"], ["web"], ["child", "job"]),
        ],
    )
    def test_does_what_its_preview_says(self, log, selector, agents, tasks, also):
        size = len(log.entries())
        preview = log.call("revoke_many", reason="r", preview=True, **selector)
        assert (preview["agents"], preview["tasks"], preview["also_ends"]) == (agents, tasks, also)
        assert len(log.entries()) == size
        done = log.call("revoke_many", reason="r", preview=False, **selector)
        assert (done["agents"], done["tasks"], len(done["seqs"])) == (agents, tasks, len(agents + tasks))
        assert {task["task_id"] for task in log.call("list_tasks")["tasks"]} == {"job", "child", "web"} - {
            *tasks,
            *also,
        }

    def test_revokes_nothing_if_a_name_is_wrong_or_none_is_given(self, log):
        with pytest.raises(NotFound):
            log.call("revoke_many", reason="r", preview=False, agents=["bot", "tpyo"])
        with pytest.raises(InvalidInput):
            log.call("revoke_many", reason="r", preview=False)
        assert ruling(log)[0] == "ALLOW"


class TestLookups:
    @pytest.fixture(autouse=True)
    def revoked(self, log):
        log.call("revoke_task", task_id="job", reason="done")

    @pytest.mark.parametrize("value", [b'["bot","active",null]', b'["bot","expired",null]', b"junk"])
    def test_editing_one_grants_nothing_and_shows_in_a_deep_check(self, log, value):
        log.sql("UPDATE lookups SET value = ?", [value])
        assert ruling(log)[0] == "DENY"
        assert "lookups table" in log.verify(deep=True).warnings[-1]

    def test_an_emptied_table_is_filled_at_the_next_start(self, log):
        log.close()
        log.sql("DELETE FROM lookups")
        assert ruling(log)[1] == "task_not_active"


def test_rebuilding_brings_back_proofs_and_lookups(settings):
    with Log.create(settings) as log:
        log.populate(300)
        log.call("revoke_task", task_id="job", reason="done")
        proof = log.call("proof", seq=7)
        log.sql("DELETE FROM tree_hashes WHERE start > 5")
        log.sql("DELETE FROM lookups")
        assert log.verify().status == "tampered"
        rebuild(log.service.store, log.service.home, lambda *_: None)
        assert log.verify().status == "intact"
        assert log.call("proof", seq=7) == proof
        assert log.ask()["code"] == "task_not_active"
