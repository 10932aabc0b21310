-- Built on `stored` (the archive's columns, up to the answer's last event) and `as_of` (one row).
-- Statuses are worked out here, apart from the fold that servers decide by, so each checks the other.

CREATE VIEW events AS
SELECT seq, time, type, actor, key, agent_id, task_id, json_extract(entry, '$.event.data') AS data, private, entry
FROM stored;

CREATE VIEW grant_events AS SELECT seq, task_id, agent_id, detail FROM stored WHERE type = 'task.issued';

-- Each task with the ids (`line`) and the agents (`holders`) from the first grant down to it.
CREATE VIEW delegation AS
WITH RECURSIVE grants AS MATERIALIZED (
    SELECT task_id, min(seq) AS issued_seq, count(*) AS issues, arg_min(agent_id, seq) AS agent_id,
           arg_min(json_transform(detail, '{"delegator": "VARCHAR", "parent_task_id": "VARCHAR"}'), seq) AS said
    FROM grant_events GROUP BY task_id
), down AS (
    SELECT task_id, agent_id, issued_seq, issues, said.delegator AS on_behalf_of, task_id AS root_task_id,
           [task_id] AS line, [agent_id] AS holders
    FROM grants WHERE said.parent_task_id IS NULL
    UNION ALL
    SELECT own.task_id, own.agent_id, own.issued_seq, own.issues, on_behalf_of, root_task_id,
           list_append(line, own.task_id), list_append(holders, own.agent_id)
    FROM down JOIN grants own ON own.said.parent_task_id = down.task_id AND own.issued_seq > down.issued_seq
) FROM down;

-- A task has one row in `delegation`. Grouping tells DuckDB so, and it then drops a join whose columns are not read.
CREATE VIEW roots AS
SELECT task_id, min(issued_seq) AS rooted_seq, min(on_behalf_of) AS on_behalf_of, min(root_task_id) AS root_task_id
FROM delegation GROUP BY task_id;

-- Events that name a task which was issued only later, and so are in no one's name.
CREATE VIEW premature AS SELECT seq FROM stored JOIN roots USING (task_id) WHERE seq < rooted_seq;

-- Other systems' records whose task is none of ours.
CREATE VIEW astray AS
SELECT seq FROM stored LEFT JOIN roots USING (task_id)
WHERE type IN ('denial.recorded', 'permit.recorded') AND (rooted_seq IS NULL OR seq < rooted_seq);

CREATE VIEW decided AS
SELECT seq, time, agent_id, task_id, action, resource, decision, code, reason, actor
FROM stored WHERE type IN ('decision.made', 'commit.decided');

CREATE VIEW decisions AS
SELECT decided.*, if(seq > rooted_seq, on_behalf_of, NULL) AS on_behalf_of,
       if(seq > rooted_seq, root_task_id, NULL) AS root_task_id
FROM decided LEFT JOIN roots USING (task_id);

CREATE VIEW commits AS
SELECT seq, time, agent_id, task_id, action, resource, decision, code, actor, made.guard.contract,
       made.guard.violated, made.guard.errors, made.approval_seq, detail -> 'args' AS args,
       detail -> 'guard' -> 'saw' AS saw, detail -> 'guard' -> 'effect' AS effect, made.guard.stale
FROM (
    SELECT *, json_transform(detail, '{
        "approval_seq": "BIGINT",
        "guard": {"contract": "BIGINT", "violated": ["VARCHAR"], "errors": ["VARCHAR"], "stale": ["VARCHAR"]}
    }') AS made FROM stored WHERE type = 'commit.decided'
);

CREATE VIEW undelivered AS
SELECT unnest(json_transform(detail, '{"seqs": ["BIGINT"]}').seqs) AS seq, seq AS reported_seq
FROM stored WHERE type = 'answer.undelivered';

CREATE VIEW spooled AS
SELECT seq, (detail ->> 'denied_at')::TIMESTAMPTZ AS denied_at, agent_id, task_id, action, resource, code,
       detail ->> 'caller' AS caller
FROM stored WHERE type = 'denial.spooled';

CREATE VIEW outcomes AS
SELECT (detail ->> 'seq')::BIGINT AS seq, detail ->> 'outcome' AS outcome, (detail ->> 'status')::INTEGER AS status,
       agent_id, task_id, stored.seq AS reported_seq, time AS reported_at, actor AS reported_by,
       on_behalf_of, root_task_id
FROM stored LEFT JOIN roots USING (task_id) WHERE type = 'call.reported';

CREATE VIEW mappings AS
WITH changes AS MATERIALIZED (
    SELECT seq, time, type, actor, agent_id, detail ->> 'subject' AS subject, detail ->> 'source' AS source,
           json_transform(detail, '{"also": ["VARCHAR"]}').also AS also
    FROM stored WHERE type IN ('mapping.added', 'mapping.removed')
)
SELECT added.subject, added.source, added.agent_id, if(min(removed.seq) IS NULL, 'active', 'removed') AS status,
       added.seq AS added_seq, added.time AS added_at, added.actor AS added_by, min(removed.seq) AS removed_seq,
       coalesce(added.also, []) AS pseudonyms
FROM (FROM changes WHERE type = 'mapping.added') added LEFT JOIN (FROM changes WHERE type = 'mapping.removed') removed
    ON removed.subject = added.subject AND coalesce(removed.source, '') = coalesce(added.source, '') AND removed.seq > added.seq
GROUP BY added.subject, added.source, added.agent_id, added.seq, added.time, added.actor, added.also;

-- Records that name no agent, and the agent that the most particular mapping in force gives each.
CREATE VIEW attributed AS
WITH unnamed AS (
    SELECT seq, detail ->> 'source' AS source, detail ->> 'subject' AS subject
    FROM stored WHERE type IN ('denial.recorded', 'permit.recorded') AND agent_id IS NULL
), ties AS MATERIALIZED (
    SELECT subject, source, agent_id, pseudonyms,
           if(ends_with(subject, '*'), 0, 10000) + 2 * length(subject) + if(source IS NULL, 0, 1) AS rank
    FROM mappings WHERE status = 'active'
), seen AS (SELECT DISTINCT source, subject FROM unnamed WHERE (SELECT count(*) FROM ties) > 0), tied AS (
    SELECT seen.source, seen.subject, arg_max(agent_id, rank) AS mapped_to
    FROM seen JOIN ties ON coalesce(ties.source, seen.source) = seen.source AND (
        seen.subject = ties.subject OR list_contains(pseudonyms, regexp_extract(seen.subject, 'person-[0-9a-f]{16}'))
        OR (ends_with(ties.subject, '*') AND starts_with(seen.subject, ties.subject[:-2]))
    ) GROUP BY 1, 2
) SELECT seq, mapped_to FROM unnamed JOIN tied USING (source, subject);

-- Records whose verdict a later import put right.
CREATE VIEW corrected AS
SELECT (detail ->> 'corrects')::BIGINT AS seq, min(stored.seq) AS corrected_by
FROM stored WHERE type IN ('denial.recorded', 'permit.recorded') AND (detail ->> 'corrects') IS NOT NULL GROUP BY 1;

CREATE VIEW reported AS
SELECT seq, time, if(type = 'denial.recorded', 'DENY', 'ALLOW') AS decision, said.*,
       coalesce(agent_id, mapped_to) AS agent_id, task_id, actor,
       if(seq > rooted_seq, on_behalf_of, NULL) AS on_behalf_of, if(seq > rooted_seq, root_task_id, NULL) AS root_task_id,
       (detail ->> 'corrects')::BIGINT AS corrects
FROM (
    SELECT *, json_transform(detail, '{
        "source": "VARCHAR", "source_id": "VARCHAR", "source_time": "TIMESTAMPTZ", "evidence": "VARCHAR",
        "axis": "VARCHAR", "operation": "VARCHAR", "target": "VARCHAR", "native_error": "VARCHAR",
        "subject": "VARCHAR", "run": "VARCHAR", "level": "VARCHAR"
    }') AS said FROM stored WHERE type IN ('denial.recorded', 'permit.recorded') AND seq NOT IN (SELECT seq FROM corrected)
) LEFT JOIN roots USING (task_id) LEFT JOIN attributed USING (seq);

CREATE VIEW runs AS
SELECT said.run, min(seq) AS seq, min(time) AS time, arg_max(agent_id, seq) AS agent_id,
       arg_max(task_id, seq) AS task_id, arg_max(said.job, seq) AS job, arg_max(said.level, seq) AS level,
       arg_max(said.solution, seq) AS solution, arg_max(said.budget_seconds, seq) AS budget_seconds,
       arg_max(said.exit_status, seq) AS exit_status, arg_max(said.duration_seconds, seq) AS duration_seconds,
       coalesce(arg_max(said.trace_complete, seq), false) AS trace_complete,
       coalesce(arg_max(said.success, seq), arg_max(said.exit_status, seq) = 0) AS success,
       arg_max(said.cost, seq) AS cost
FROM (
    SELECT *, json_transform(detail, '{
        "run": "VARCHAR", "job": "VARCHAR", "level": "VARCHAR", "solution": "VARCHAR", "budget_seconds": "DOUBLE",
        "exit_status": "INTEGER", "duration_seconds": "DOUBLE", "trace_complete": "BOOLEAN", "success": "BOOLEAN",
        "cost": "DOUBLE"
    }') AS said FROM stored WHERE type IN ('run.started', 'run.ended', 'run.scored')
) GROUP BY said.run;

CREATE VIEW revocations AS
SELECT seq, time, split_part(type, '.', 1) AS kind, agent_id, task_id, detail ->> 'key_id' AS key_id, reason, actor
FROM stored WHERE type IN ('agent.revoked', 'task.revoked', 'api_key.revoked');

CREATE VIEW agents AS
SELECT
    made.agent_id,
    CASE WHEN ended.seq IS NULL THEN 'active' ELSE 'revoked' END AS status,
    made.seq AS registered_seq, made.time AS registered_at, made.actor AS registered_by,
    ended.seq AS revoked_seq, ended.time AS revoked_at
FROM (SELECT seq, time, actor, agent_id FROM stored WHERE type = 'agent.registered') made
LEFT JOIN (SELECT seq, time, agent_id FROM stored WHERE type = 'agent.revoked') ended USING (agent_id);

CREATE VIEW api_keys AS
WITH made AS MATERIALIZED (
    SELECT seq, time, actor, said.* FROM (
        SELECT *, json_transform(detail, '{
            "key_id": "VARCHAR", "role": "VARCHAR", "name": "VARCHAR", "person": "VARCHAR", "within": "JSON",
            "expires_at": "TIMESTAMPTZ", "replaces": "VARCHAR", "overlap_until": "TIMESTAMPTZ"
        }') AS said FROM stored WHERE type = 'api_key.issued'
    )
)
SELECT
    made.key_id, made.role, made.name,
    CASE WHEN ended.seq IS NOT NULL THEN 'revoked'
         WHEN least(made.expires_at, successor.overlap_until, shortened_to) < (SELECT time FROM as_of) THEN 'expired'
         ELSE 'active' END AS status,
    made.seq AS issued_seq, made.time AS issued_at, made.actor AS issued_by,
    ended.seq AS revoked_seq, ended.time AS revoked_at,
    least(made.expires_at, successor.overlap_until, shortened_to) AS expires_at, successor.key_id AS replaced_by, made.person,
    made."within" AS confined_to
FROM made LEFT JOIN made successor ON successor.replaces = made.key_id
LEFT JOIN (
    SELECT detail ->> 'key_id' AS key_id, min((detail ->> 'expires_at')::TIMESTAMPTZ) AS shortened_to
    FROM stored WHERE type = 'api_key.shortened' GROUP BY 1
) shortened ON shortened.key_id = made.key_id
LEFT JOIN (SELECT seq, time, key_id FROM revocations WHERE kind = 'api_key') ended ON ended.key_id = made.key_id;

CREATE VIEW tasks AS
WITH RECURSIVE issued AS MATERIALIZED (
    SELECT task_id, agent_id, seq, time, actor, json_transform(detail, '{
        "delegator": "VARCHAR", "parent_task_id": "VARCHAR", "allowed_actions": ["VARCHAR"],
        "expires_at": "TIMESTAMPTZ", "budget": "MAP(VARCHAR, BIGINT)", "rate": {"calls": "BIGINT", "seconds": "BIGINT"},
        "may_delegate_to": ["VARCHAR"], "requested_by": "VARCHAR", "approved_by": "VARCHAR",
        "scope": {"repo": "VARCHAR", "branch": "VARCHAR", "resources": ["VARCHAR"], "exclude": ["VARCHAR"]}
    }') AS receipt
    FROM stored WHERE type = 'task.issued'
), lineage AS (  -- each task beside itself and each of its ancestors
    SELECT seq, receipt.expires_at, seq AS member_seq, task_id, agent_id, receipt.parent_task_id FROM issued
    UNION ALL
    SELECT child.seq, child.expires_at, parent.seq, parent.task_id, parent.agent_id, parent.receipt.parent_task_id
    FROM lineage child JOIN issued parent ON parent.task_id = child.parent_task_id AND parent.seq < child.member_seq
), stops AS MATERIALIZED (
    SELECT seq, time, type, agent_id, task_id
    FROM stored WHERE type IN ('task.revoked', 'task.completed', 'agent.revoked')
), endings AS (
    SELECT issued_seq, min(seq) AS seq, arg_min(time, seq) AS time, arg_min(type, seq) AS type
    FROM (
        SELECT lineage.seq AS issued_seq, stops.seq, stops.time, stops.type
        FROM lineage JOIN stops USING (task_id)
        WHERE stops.time <= expires_at OR member_seq = lineage.seq
        UNION ALL
        SELECT lineage.seq, stops.seq, stops.time, stops.type
        FROM lineage JOIN stops USING (agent_id)
        WHERE stops.type = 'agent.revoked' AND stops.time <= expires_at
    )
    WHERE seq > issued_seq
    GROUP BY issued_seq
)
SELECT
    task_id, agent_id,
    CASE
        WHEN endings.type = 'task.completed' THEN 'completed'
        WHEN endings.type IS NOT NULL THEN 'revoked'
        WHEN receipt.expires_at < (SELECT time FROM as_of) THEN 'expired'
        ELSE 'active'
    END AS status,
    receipt.delegator, receipt.parent_task_id, receipt.allowed_actions,
    receipt.scope.repo, receipt.scope.branch,
    coalesce(receipt.scope.resources, []) AS resources, coalesce(receipt.scope.exclude, []) AS exclusions,
    issued.seq AS issued_seq, issued.time AS issued_at, actor AS issued_by, receipt.expires_at,
    endings.seq AS ended_seq, endings.time AS ended_at, on_behalf_of, root_task_id,
    to_json(receipt.budget) AS budget, receipt.rate.calls AS rate_calls, receipt.rate.seconds AS rate_seconds,
    coalesce(receipt.may_delegate_to, []) AS may_delegate_to, receipt.requested_by, receipt.approved_by
FROM issued LEFT JOIN roots USING (task_id) LEFT JOIN endings ON endings.issued_seq = issued.seq;
