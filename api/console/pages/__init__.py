"""Every page that needs a sign-in. A POST is for what changes something, or makes or takes a file."""

from counterfoil.api.console.pages import agents, contracts, decisions, replay, reports, sql
from counterfoil.api.console.visit import Page

PAGES: list[tuple[str, str, Page]] = [
    ("GET", "/", decisions.overview),
    ("GET", "/decisions", decisions.browse),
    ("GET", "/decisions/tail", decisions.tail),
    ("POST", "/decisions", decisions.download),
    ("GET", "/events/{seq:int}", decisions.event),
    ("GET", "/agents", agents.listing),
    ("GET", "/agents/{agent_id}", agents.story),
    ("GET", "/agents/{agent_id}/revoke", agents.preview),
    ("POST", "/agents/{agent_id}/revoke", agents.revoke),
    ("GET", "/tasks/{task_id}", agents.story),
    ("GET", "/person", agents.story),
    ("GET", "/tasks/{task_id}/revoke", agents.preview),
    ("POST", "/tasks/{task_id}/revoke", agents.revoke),
    ("GET", "/contracts", contracts.listing),
    ("POST", "/approvals/{seq:int}", contracts.answer),
    ("GET", "/replay/controllers", contracts.controllers),
    ("POST", "/replay/controllers", contracts.download),
    ("GET", "/replay", replay.state),
    ("GET", "/replay/who-can", replay.who_can),
    ("GET", "/replay/compare", replay.compare),
    ("POST", "/replay/compare", replay.download_comparison),
    ("GET", "/replay/what-if", replay.what_if),
    ("POST", "/replay/what-if", replay.download_what_if),
    ("GET", "/sql", sql.editor),
    ("POST", "/sql", sql.download),
    ("GET", "/reports", reports.index),
    ("GET", "/reports/{name}", reports.report),
    ("POST", "/reports/{name}", reports.download),
    ("GET", "/evidence", reports.evidence),
    ("POST", "/evidence", reports.bundle),
    ("GET", "/evidence/verify", reports.evidence),
    ("POST", "/evidence/verify", reports.verify),
]
UPLOADS = {"/evidence/verify"}
