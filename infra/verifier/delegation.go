package main

// A reach is all that the filter asks of an event's lines, so that the lines themselves need not be kept.
type reach struct {
	hasLine bool
	agent   bool // the filter's agent holds a task in one of them
	task    bool // the filter's task is in one of them
	person  bool // one of them begins with a grant by the filter's person
}

func (r reach) join(other reach) reach {
	return reach{r.hasLine || other.hasLine, r.agent || other.agent, r.task || other.task, r.person || other.person}
}

// A taskLine stands for the grants from a person down to one task. The zero value is no line.
type taskLine struct {
	reach
	onBehalfOf, rootTaskID string
}

// A delegation follows the grants of a bundle. It keeps one record for each task, and one for each holder.
type delegation struct {
	filter *filter
	tasks  map[string]taskLine
	agents map[string]reach
}

func newDelegation(f *filter) *delegation {
	return &delegation{f, map[string]taskLine{}, map[string]reach{}}
}

func (d *delegation) grant(e *event) {
	if d.tasks[*e.taskID].hasLine {
		return
	}
	line := taskLine{reach{hasLine: true, person: is(d.filter.onBehalfOf, *e.delegator)}, *e.delegator, *e.taskID}
	if e.parentTaskID != nil {
		if line = d.tasks[*e.parentTaskID]; !line.hasLine {
			return
		}
	}
	line.reach = line.join(reach{agent: is(d.filter.agentID, *e.agentID), task: is(d.filter.taskID, *e.taskID)})
	d.tasks[*e.taskID], d.agents[*e.agentID] = line, d.agents[*e.agentID].join(line.reach)
}

// linesOf names a person and a first task only for an event that names a task.
func (d *delegation) linesOf(e *event) taskLine {
	switch {
	case e.taskID != nil:
		return d.tasks[*e.taskID]
	case e.agentID != nil:
		return taskLine{reach: d.agents[*e.agentID]}
	}
	return taskLine{}
}
