"""Calls under a task that has left memory do not each ask the database, and still get the latest reason."""

from counterfoil.ledger.store.base import Store


def test_the_reason_is_read_once_and_follows_what_any_server_records(postgres, tmp_path, monkeypatch):
    reads, lookup = [], Store.lookup
    monkeypatch.setattr(Store, "lookup", lambda store, name: reads.append(name) or lookup(store, name))
    monkeypatch.setattr("counterfoil.api.service.recent_lookups.FORGET_SECONDS", 3600)
    key = postgres.populate()
    postgres.call("revoke_task", task_id="job", reason="Done")
    reads.clear()
    codes = [postgres.ask(key, task_id=task_id)["code"] for task_id in ("job", "later") * 5]
    assert codes == ["task_not_active", "task_unknown"] * 5
    assert [name for name in reads if name.startswith("task:")] == ["task:job", "task:later"]
    with postgres.elsewhere(tmp_path / "other") as other:
        other.task("later")
        other.call("complete_task", task_id="later")
    assert postgres.ask(key, task_id="later")["code"] == "task_not_active"
    assert postgres.verify(deep=True).status == "intact"
