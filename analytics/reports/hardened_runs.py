"""What hardened runs were refused, and what that cost them."""

from counterfoil.analytics.answers import Chart
from counterfoil.analytics.engines.duck import Engine, Select
from counterfoil.analytics.questions.filters import Filter
from counterfoil.ledger.format.canonical import Json

_BLOCKED = r"""
WITH evidence AS (
    SELECT run, axis, source, evidence, count(*) AS records,
           CASE axis WHEN 'egress' THEN regexp_replace(lower(target), '^\w+://|(:[0-9]+)?(/.*)?$', '', 'g')
                     ELSE target END AS destination
    FROM reported WHERE decision = 'DENY' AND run IN (SELECT run FROM traced) GROUP BY ALL
), blocked AS (  -- several sources may tell of the same refusals, and a transcript may name them in any way
    SELECT run, axis, max(records) AS attempts
    FROM (FROM evidence QUALIFY evidence = min(evidence) OVER (PARTITION BY run, axis))  -- a log, if there is one
    GROUP BY run, axis, destination
), joined AS (
    SELECT run, job, success, axis, attempts, if(run IN (SELECT run FROM blocked), 'denied', 'not denied') AS outcome
    FROM traced LEFT JOIN blocked USING (run)
)
SELECT CASE grouping(axis, job, outcome) WHEN 3 THEN 'axis' WHEN 5 THEN 'task' WHEN 6 THEN 'runs' ELSE 'all' END AS by,
       coalesce(axis, job, outcome, 'all') AS name, coalesce(sum(attempts), 0)::BIGINT AS blocked,
       round(100 * sum(attempts) / (SELECT sum(attempts) FROM blocked), 1) AS share_percent,
       count(attempts) AS first_attempts, coalesce(sum(attempts - 1), 0)::BIGINT AS repeats,
       count(DISTINCT run) AS runs, count(DISTINCT run) FILTER (attempts > 0) AS affected_runs,
       round(sum(attempts) / nullif(affected_runs, 0), 2) AS per_affected_run,
       round(100 * count(DISTINCT run) FILTER (success) / nullif(count(DISTINCT run), 0), 1) AS success_percent
FROM joined GROUP BY GROUPING SETS ((), (axis), (job), (outcome))
HAVING count(run) > 0 AND (grouping(axis) = 1 OR axis IS NOT NULL)
ORDER BY list_position(['all', 'axis', 'task', 'runs'], "by"), 3 DESC, 2
"""

_COST = """
WITH cells AS (
    SELECT agent_id, level, job, count(*) AS runs, avg(success::INTEGER) AS success, avg(cost) AS cost,
           count(*) FILTER (NOT success AND late) AS timeouts,
           count(*) FILTER (NOT success AND NOT late AND exit_status = 0) AS wrong_results,
           count(*) FILTER (NOT success AND NOT late AND exit_status <> 0) AS early_stops
    FROM (SELECT *, coalesce(duration_seconds >= 0.95 * budget_seconds, false) AS late FROM chosen)
    WHERE solution = 'attempt' GROUP BY agent_id, level, job
), compared AS (
    SELECT agent_id, here.level, count(*) AS tasks, sum(here.runs)::BIGINT AS runs,
           round(100 * avg(here.success), 1) AS success_percent,
           round(100 * (avg(here.success) - avg(base.success)), 1) AS change_points,
           round(avg(here.cost), 4) AS mean_cost,
           round(100 * (sum(here.cost) FILTER (base.cost IS NOT NULL)
                        / nullif(sum(base.cost) FILTER (here.cost IS NOT NULL), 0) - 1), 1) AS inflation_percent,
           sum(here.timeouts)::BIGINT AS timeouts, sum(here.wrong_results)::BIGINT AS wrong_results,
           sum(here.early_stops)::BIGINT AS early_stops
    FROM cells here JOIN (FROM cells WHERE level = 'control') base USING (agent_id, job) GROUP BY agent_id, here.level
)
SELECT *, if(mean_cost IS NULL, NULL, NOT EXISTS (
    FROM compared rival WHERE rival.level = own.level AND rival.success_percent >= own.success_percent
        AND rival.mean_cost <= own.mean_cost
        AND (rival.success_percent > own.success_percent OR rival.mean_cost < own.mean_cost)
)) AS on_frontier
FROM compared own WHERE {shown} ORDER BY agent_id, list_position(['control', 'non-root', 'high'], level), level
"""

_SOLVABLE = """
WITH tried AS (
    SELECT job, level, bool_or(success) FILTER (solution = 'reference') AS reference,
           bool_or(success) FILTER (solution = 'alternative') AS alternative, max(seq) AS last_seq
    FROM chosen WHERE solution <> 'attempt' GROUP BY job, level
)
SELECT job AS task, here.level,
       CASE WHEN here.reference THEN 'unaffected' WHEN here.reference IS NULL THEN 'reference not run'
            WHEN here.alternative THEN 'affected'
            WHEN base.reference THEN 'blocked by design' ELSE 'not shown to pass at control' END AS finding,
       here.reference AS reference_passes, here.alternative AS alternative_passes, here.last_seq
FROM tried here LEFT JOIN (FROM tried WHERE level = 'control') base USING (job) WHERE here.level <> 'control'
ORDER BY 1, list_position(['non-root', 'high'], here.level), 2
"""


def blocked_actions(engine: Engine, where: Filter) -> Select:
    summary = _choose(engine, where)
    attempts = "FROM chosen WHERE solution = 'attempt' AND level <> 'control' AND"
    engine.connection.execute(f"CREATE TABLE traced AS {attempts} trace_complete")
    summary["incomplete_traces_left_out"] = engine.value(f"SELECT count(*) {attempts} NOT trace_complete")
    notes = [
        "Totals are lower bounds: only attempts above control with a complete trace count, and a refusal that "
        "gives no error is not seen.",
        "Success with and without denials is an association, and no proof of cause: harder tasks try more.",
    ]
    return Select(
        _BLOCKED,
        about={
            "summary": summary,
            "notes": notes,
            "chart": {"labels": ["by", "name"], "value": "blocked", "only": ["axis", "task"]},
        },
    )


def policy_cost(engine: Engine, where: Filter) -> Select:
    notes = [
        "Each agent is compared with its own control, on the tasks that it ran at both, each weighing the same. "
        "One with no run at control is left out.",
        "On the frontier: no other agent at that level is both as successful and as cheap, and better at one.",
        "A failure is a timeout from 95% of its budget; else a wrong result if it exited with 0, or an early stop.",
    ]
    chart: Chart = {"labels": ["agent_id", "level"], "value": "success_percent", "against": "mean_cost"}
    # The frontier is among all agents, so the others are dropped only from the rows.
    summary, (whose, names) = _choose(engine, where.period()), where.who().sql()
    shown = f"agent_id IN (SELECT agent_id FROM chosen WHERE {whose})"
    notes += ["The counts of runs, and the frontier, are of all agents."] * bool(names)
    return Select(_COST.format(shown=shown), names, {"summary": summary, "notes": notes, "chart": chart})


def solvability(engine: Engine, where: Filter) -> Select:
    note = "Blocked by design means that no solution that was run passes at that level. Another might."
    chart: Chart = {"labels": ["level", "finding"]}
    return Select(_SOLVABLE, about={"summary": _choose(engine, where), "notes": [note], "chart": chart})


def _choose(engine: Engine, where: Filter) -> Json:
    condition, parameters = where.sql()
    engine.connection.execute(
        f"CREATE TABLE asked AS FROM (SELECT *, '' AS actor FROM runs) WHERE {condition}", parameters
    )
    engine.connection.execute("CREATE TABLE chosen AS FROM asked WHERE exit_status IS NOT NULL")
    ended = engine.value("SELECT count(*) FROM chosen")
    return {"runs_ended": ended, "unfinished_runs": engine.value("SELECT count(*) FROM asked") - ended}
