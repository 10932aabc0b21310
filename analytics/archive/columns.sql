-- The archive's columns, each derived from the entry's exact bytes in the relation `source`.
-- `detail` repeats the data of all but decisions, so that state is read without touching `entry`.
SELECT
    e.seq,
    CAST(e.time AS TIMESTAMPTZ) AS time,
    e.type,
    e.actor,
    e.key,
    e.data.agent_id,
    e.data.task_id,
    e.data.action,
    e.data.resource,
    e.data.decision,
    e.data.code,
    e.data.reason,
    e.private,
    CASE WHEN e.type <> 'decision.made' THEN CAST(json_extract(entry, '$.event.data') AS VARCHAR) END AS detail,
    entry
FROM (
    SELECT entry, json_transform(entry, '{"event": {
        "seq": "BIGINT", "time": "VARCHAR", "type": "VARCHAR", "actor": "VARCHAR", "key": "VARCHAR",
        "private": "VARCHAR",
        "data": {"agent_id": "VARCHAR", "task_id": "VARCHAR", "action": "VARCHAR", "resource": "VARCHAR",
                 "decision": "VARCHAR", "code": "VARCHAR", "reason": "VARCHAR"}
    }}').event AS e
    FROM source
)
