"""What each question should answer, by loops over the log's JSON. It imports nothing of the product's."""

from datetime import datetime, timedelta

CALLS = ("decision.made", "commit.decided")
IMPORTS = ("denial.recorded", "permit.recorded")


def moved(time, seconds):
    return (datetime.fromisoformat(time) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Model:
    def __init__(self, events):
        self.events = [{"agent_id": None, "task_id": None, **event["data"], **event} for event in events]
        self.grants = {one["task_id"]: one for one in self.of("task.issued")}
        for one in self.of(*IMPORTS):
            one["named_task"], one["task_id"] = (
                one["task_id"],
                one["task_id"] if self.line(one["task_id"], one["seq"]) else None,
            )

    def of(self, *types):
        return [one for one in self.events if one["type"] in types]

    def line(self, task_id, seq):
        """The grant and those above it, if it had been made by then."""
        grant = self.grants.get(task_id)
        return [grant, *self.line(grant.get("parent_task_id"), seq)] if grant and grant["seq"] <= seq else []

    def behind(self, event):
        line = self.line(event["task_id"], event["seq"])
        return [line[-1]["delegator"], line[-1]["task_id"]] if line else [None, None]

    def concerns(self, event, agent_id=None, task_id=None, on_behalf_of=None, with_delegates=False):
        held = [name for name, grant in self.grants.items() if grant["agent_id"] == event["agent_id"]]
        lines = [self.line(name, event["seq"]) for name in ([event["task_id"]] if event["task_id"] else held)]
        above = [grant for line in lines for grant in line] if with_delegates else []
        agents = {event["agent_id"], event["actor"].removeprefix("agent:"), *(one["agent_id"] for one in above)}
        tasks = {event.get("named_task", event["task_id"]), *(one["task_id"] for one in above)}
        people = {line[-1]["delegator"] for line in lines if line}
        return agent_id in {None, *agents} and task_id in {None, *tasks} and on_behalf_of in {None, *people}

    def picked(self, types, since="", until="~", **whose):
        return [one for one in self.of(*types) if since <= self.when(one) <= until and self.concerns(one, **whose)]

    @staticmethod
    def when(event):
        return event.get("source_time", event["time"])

    def ending(self, task_id):
        """The event that ended a task, if one did."""
        grant = self.grants.get(task_id)
        line = self.line(task_id, len(self.events))
        for one in self.events[grant["seq"] + 1 :] if grant else ():
            by_agent = one["type"] == "agent.revoked" and one["agent_id"] in [above["agent_id"] for above in line]
            by_task = one["type"] in ("task.revoked", "task.completed") and self.grants[one["task_id"]] in line
            if (by_task and one["task_id"] == task_id) or (
                (by_agent or by_task) and one["time"] <= grant["expires_at"]
            ):
                return one
        return None

    def status(self, task_id, seq, time):
        if self.grants[task_id]["seq"] > seq:
            return "absent"
        if (end := self.ending(task_id)) and end["seq"] <= seq:
            return "completed" if end["type"] == "task.completed" else "revoked"
        return "expired" if self.grants[task_id]["expires_at"] < time else "active"

    def revocations_over(self, event, tree):
        """Of its agent, and of its task among these. With no task, of any of these that its agent held."""
        names = {event["agent_id"], event["actor"].removeprefix("agent:")}
        held = [name for name in tree if self.grants[name]["agent_id"] == event["agent_id"]]
        ends = [self.ending(name) for name in ([event["task_id"]] if event["task_id"] else held) if name in tree]
        own = [one for one in self.of("agent.revoked") if one["agent_id"] in names]
        return own + [end for end in ends if end and end["type"] != "task.completed"]

    def incident(self, **whose):
        whose["with_delegates"] = True
        tree = [one["task_id"] for one in self.picked(["task.issued"], **whose)]
        calls, permits = self.picked(CALLS, **whose), self.picked(["permit.recorded"], **whose)
        late = [one for one in calls if any(end["seq"] < one["seq"] for end in self.revocations_over(one, tree))]
        working = [
            one for one in permits if any(end["time"] < self.when(one) for end in self.revocations_over(one, tree))
        ]
        return set(tree), {
            "allowed": sum(one["decision"] == "ALLOW" for one in calls),
            "denied": sum(one["decision"] == "DENY" for one in calls),
            "calls_after_revocation": len(late),
            "allowed_after_revocation": 0,
            "permitted_elsewhere_after_revocation": len(working),
        }

    def unsanctioned(self, **whose):
        return [one["seq"] for one in self.picked(["permit.recorded"], **whose) if not self.is_backed(one)]

    def is_backed(self, permit):
        time, call = permit["source_time"], (permit["agent_id"], permit["operation"], permit["target"])
        allows = [
            one
            for one in self.of(*CALLS)
            if (one["decision"], one["agent_id"], one["action"], one["resource"]) == ("ALLOW", *call)
            and permit["task_id"] in (None, one["task_id"])
            and moved(time, -300) <= one["time"] <= moved(time, 10)
        ]
        ends = [one for one in self.of("agent.revoked") if one["agent_id"] == permit["agent_id"]]
        return bool(allows) and not any(
            end and end["time"] < time for end in [*ends, self.ending(allows[-1]["task_id"])]
        )

    def bursts(self, least, gap, **whose):
        runs = {}
        for one in self.picked(CALLS, **whose):
            if one["decision"] == "DENY" and one["code"] != "approval_pending":
                own = runs.setdefault(one["actor"][6:] if one["actor"].startswith("agent:") else one["agent_id"], [])
                if not own or moved(own[-1][-1]["time"], gap) < one["time"]:
                    own.append([])
                own[-1].append(one)
        return sorted([run[0]["seq"], len(run)] for own in runs.values() for run in own if len(run) >= least)

    def able(self, action, seq):
        time = self.events[seq]["time"]
        active = [name for name in self.grants if self.status(name, seq, time) == "active"]
        return {
            name: self.line(name, seq)[-1]["delegator"]
            for name in active
            if action in self.grants[name]["allowed_actions"]
        }

    def lost_if_revoked(self, agent_id, after):
        def under_it(call):
            return agent_id in [grant["agent_id"] for grant in self.line(call["task_id"], call["seq"])]

        return [
            one["seq"] for one in self.of(*CALLS) if one["seq"] > after and one["decision"] == "ALLOW" and under_it(one)
        ]

    def held(self, agent_id):
        """The private parts that an investigation of this agent reads."""
        tree = self.picked(["task.issued"], agent_id=agent_id, with_delegates=True)
        around = [grant for one in tree for grant in self.line(one["task_id"], one["seq"])]
        tasks, agents = {one["task_id"] for one in around}, {agent_id, *(one["agent_id"] for one in around)}
        return {
            one["seq"]
            for one in self.events
            if "private" in one
            and (
                self.concerns(one, agent_id, with_delegates=True)
                or (one["type"].startswith("task.") and one["task_id"] in tasks)
                or (one["type"].startswith("agent.") and one["agent_id"] in agents)
            )
        }
