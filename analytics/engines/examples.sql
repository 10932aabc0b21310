-- Latest denials
SELECT seq, time, agent_id, action, resource, reason
FROM decisions
WHERE decision = 'DENY'
ORDER BY seq DESC
LIMIT 50;

-- Denials by agent and reason
SELECT agent_id, reason, count(*) AS denials, max(seq) AS last_seq
FROM decisions
WHERE decision = 'DENY'
GROUP BY ALL
ORDER BY denials DESC;

-- Denial bursts
SELECT agent_id, time_bucket(INTERVAL 5 MINUTES, time) AS began, count(*) AS denials, min(seq) AS first_seq
FROM decisions
WHERE decision = 'DENY'
GROUP BY ALL
HAVING denials >= 5
ORDER BY denials DESC;

-- Calls after a revocation
SELECT seq, time, agent_id, action, resource, decision
FROM decisions JOIN agents USING (agent_id)
WHERE seq > revoked_seq
ORDER BY seq;

-- Allows after a task ended
SELECT seq, time, task_id, action, resource
FROM decisions JOIN tasks USING (task_id)
WHERE decision = 'ALLOW' AND (seq > ended_seq OR time > expires_at)
ORDER BY seq;

-- Who holds a task now
SELECT agent_id, task_id, delegator, allowed_actions, repo, resources, expires_at
FROM tasks
WHERE status = 'active'
ORDER BY agent_id;

-- Tasks never used
SELECT task_id, agent_id, status, allowed_actions, issued_at
FROM tasks ANTI JOIN (FROM decisions WHERE decision = 'ALLOW') USING (task_id)
ORDER BY issued_seq DESC;

-- Longest quiet periods
SELECT lag(time) OVER (ORDER BY seq) AS began, time AS ended, round(epoch(ended - began)) AS seconds
FROM events
ORDER BY seconds DESC NULLS LAST
LIMIT 10;

-- Who read the log
SELECT seq, time, actor, data ->> 'what' AS what
FROM events
WHERE type = 'log.read'
ORDER BY seq DESC;
