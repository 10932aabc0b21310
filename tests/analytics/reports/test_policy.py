"""The reports' arithmetic, on cases small enough to check on paper."""

from itertools import count

IDS = count()


def run(log, job, level, *, agent="a", denials=(), status=0, seconds=1, complete=True, solution="attempt", **score):
    name = f"run-{next(IDS)}"
    about = {"level": level, "agent_id": agent, "job": job, "solution": solution, "budget_seconds": 100}
    log.call("start_run", run=name, program="sh", **about)
    for source, axis, target in denials:
        said = {"source": source, "axis": axis, "target": target, "operation": "x", "source_id": str(next(IDS))}
        said |= {"evidence": "transcript" if source == "transcript" else "enforcement_log", "run": name}
        log.call("report_denials", denials=[{**said, "source_time": "2026-01-01T00:00:00Z"}])
    log.call("end_run", run=name, exit_status=status, duration_seconds=seconds, trace_complete=complete)
    if score:
        log.call("score_run", run=name, **score)


def test_blocked_actions(embedded):
    assert embedded.call("report", name="blocked-actions")["rows"] == []
    # Three tries at one host, which three sources tell of, and one write: four blocked actions, two of them first.
    told = [("sandbox", "egress", "pypi.example:443")] * 3 + [("squid", "egress", "https://PyPI.example/simple")] * 2
    told += [("transcript", "egress", "pypi.example")] * 5 + [("sandbox", "filesystem", "/etc/x")]
    run(embedded, "install", "high", denials=told, status=1)
    run(embedded, "build", "high", denials=[("transcript", "filesystem", "/usr/y")])
    run(embedded, "build", "high")
    run(embedded, "build", "high", denials=told, complete=False)
    answer = embedded.call("report", name="blocked-actions")
    assert answer["rows"] == [
        ["all", "all", 5, 100.0, 3, 2, 3, 2, 2.5, 66.7],
        ["axis", "egress", 3, 60.0, 1, 2, 1, 1, 3.0, 0.0],
        ["axis", "filesystem", 2, 40.0, 2, 0, 2, 2, 1.0, 50.0],
        ["task", "install", 4, 80.0, 2, 2, 1, 1, 4.0, 0.0],
        ["task", "build", 1, 20.0, 1, 0, 2, 1, 1.0, 100.0],
        ["runs", "denied", 5, 100.0, 3, 2, 2, 2, 2.5, 50.0],
        ["runs", "not denied", 0, None, 0, 0, 1, 0, None, 100.0],
    ]
    assert answer["summary"]["incomplete_traces_left_out"] == 1


def test_the_cost_of_policy(embedded):
    for agent, cost in (("a", 1), ("b", 3)):
        for job in ("one", "two"):
            run(embedded, job, "control", agent=agent, cost=cost)
    run(embedded, "one", "high", cost=2)
    run(embedded, "two", "high", status=1, seconds=95, cost=4)  # a timeout
    run(embedded, "two", "high", status=1, seconds=94, cost=1)  # an early stop
    run(embedded, "two", "high", success=False, cost=1)  # a wrong result
    run(embedded, "two", "high", cost=6)
    run(embedded, "three", "high", cost=50)  # it has no control
    run(embedded, "one", "high", agent="b", cost=3)
    # For a under high: success is (100 + 25) / 2, and cost is (2 + 3) / 2 against 1.
    assert embedded.call("report", name="policy-cost")["rows"] == [
        ["a", "control", 2, 2, 100.0, 0.0, 1.0, 0.0, 0, 0, 0, True],
        ["a", "high", 2, 5, 62.5, -37.5, 2.5, 150.0, 1, 1, 1, True],
        ["b", "control", 2, 2, 100.0, 0.0, 3.0, 0.0, 0, 0, 0, False],
        ["b", "high", 1, 1, 100.0, 0.0, 3.0, 0.0, 0, 0, 0, True],
    ]


def test_solvability(embedded):
    for job, control, high, alternative in (("a", 0, 0, 1), ("b", 0, 1, 0), ("c", 0, 1, 1), ("d", 1, 1, 1)):
        run(embedded, job, "control", solution="reference", status=control)
        run(embedded, job, "high", solution="reference", status=high)
        run(embedded, job, "high", solution="alternative", status=alternative)
    findings = [row[2] for row in embedded.call("report", name="solvability")["rows"]]
    assert findings == ["unaffected", "affected", "blocked by design", "not shown to pass at control"]
