package main

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"sort"
	"strings"
	"testing"
)

const testSalt, testPart = "0123456789abcdef0123456789abcdef", `{"note":"é"}`

// storyLog has two trees of tasks: Maria's, where bot hands work down to sub, and Omar's.
func storyLog() *testLog {
	event := func(kind string, pairs ...any) members {
		data := members{}
		for i := 0; i < len(pairs); i += 2 {
			data[pairs[i].(string)] = pairs[i+1]
		}
		return members{"type": kind, "data": data}
	}
	call := func(kind, agent, task, decision string, more ...any) members {
		return event(kind, append(more, "agent_id", agent, "task_id", task, "decision", decision, "action", "t.read", "resource", "=a/b")...)
	}
	events := map[int]members{
		1:  event(taskIssued, "task_id", "top", "agent_id", "bot", "delegator", "maria"),
		2:  event(taskIssued, "task_id", "low", "agent_id", "sub", "delegator", "agent:bot", "parent_task_id", "top"),
		3:  event(taskIssued, "task_id", "side", "agent_id", "sub", "delegator", "omar"),
		4:  event(taskIssued, "task_id", "top", "agent_id", "sub", "delegator", "omar"),
		6:  call("decision.made", "bot", "top", "ALLOW"),
		7:  call("decision.made", "sub", "low", "ALLOW"),
		8:  call("decision.made", "sub", "side", "DENY"),
		9:  call("decision.made", "sub", "none", "DENY", "code", "task_unknown"),
		10: event(approvalAnswered, "seq", 6, "approved", true),
		11: call(commitDecided, "bot", "top", "ALLOW", "approval_seq", 6),
		12: event("agent.revoked", "agent_id", "sub"),
	}
	events[6]["private"] = fmt.Sprintf("%x", sha256.Sum256([]byte(testSalt+testPart)))
	events[9]["actor"] = "agent:bot"
	return newLog(13, events)
}

const storyHeader = "seq,time,agent_id,task_id,action,resource,decision,code,reason,actor,on_behalf_of,root_task_id,approved_by\r\n"

var storyRows = map[int]string{
	6:  "bot,top,t.read,'=a/b,ALLOW,,,local:test,maria,top,",
	7:  "sub,low,t.read,'=a/b,ALLOW,,,local:test,maria,top,",
	8:  "sub,side,t.read,'=a/b,DENY,,,local:test,omar,side,",
	9:  "sub,none,t.read,'=a/b,DENY,task_unknown,,agent:bot,,,",
	11: "bot,top,t.read,'=a/b,ALLOW,,,local:test,maria,top,local:test",
	12: `agent.revoked,sub,,local:test,,,"{""agent_id"":""sub""}"`,
}

// storyDraft is a complete bundle of entries 5 to 12, with the grants before them, that lists these decisions.
func storyDraft(filter members, listed ...int) *draft {
	d := newDraft(storyLog(), 5, 12)
	d.entries = []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}
	d.proofs = d.entries
	filter["since"] = timeOf(6)
	d.manifest["of"], d.manifest["filter"] = "decisions", filter
	return d.list(storyHeader, listed...)
}

func (d *draft) list(header string, listed ...int) *draft {
	d.files["decisions.csv"], d.manifest["rows"], d.manifest["matched"] = header, len(listed), len(listed)
	for _, seq := range listed {
		d.files["decisions.csv"] += fmt.Sprintf("%d,%s,%s\r\n", seq, timeOf(seq), storyRows[seq])
	}
	return d
}

func (d *draft) without(gone int) *draft {
	var kept []int
	for _, seq := range d.entries {
		if seq != gone {
			kept = append(kept, seq)
		}
	}
	d.entries, d.proofs = kept, kept
	return d
}

func (d *draft) stating(name string, value any) *draft {
	d.manifest[name] = value
	return d
}

func (d *draft) editing(old, new string) *draft {
	d.files["decisions.csv"] = strings.Replace(d.files["decisions.csv"], old, new, 1)
	return d
}

func everyDecision() *draft { return storyDraft(members{}, 6, 7, 8, 9, 11) }

func TestFilters(t *testing.T) {
	for _, d := range []*draft{
		everyDecision(),
		storyDraft(members{"agent_id": "bot"}, 6, 9, 11),
		storyDraft(members{"agent_id": "bot", "with_delegates": true}, 6, 7, 9, 11),
		storyDraft(members{"task_id": "top", "with_delegates": false, "code": nil}, 6, 11),
		storyDraft(members{"task_id": "top", "with_delegates": true}, 6, 7, 11),
		storyDraft(members{"on_behalf_of": "maria", "agent_id": "sub"}, 7),
		storyDraft(members{"on_behalf_of": "omar"}, 8),
		storyDraft(members{"on_behalf_of": "agent:bot"}),
		storyDraft(members{"action": "t.*", "resource": "**", "decision": "DENY"}, 8, 9),
		storyDraft(members{"action": "t.write"}),
		storyDraft(members{"resource": "*"}),
		storyDraft(members{"code": "task_unknown"}, 9),
		storyDraft(members{"until": timeOf(7)}, 6, 7),
	} {
		if v := expect(t, isIntact, d.write(t)); v.Status != intact {
			t.Log(d.manifest["filter"])
		}
	}
}

func TestDishonestListings(t *testing.T) {
	marias := func() *draft { return storyDraft(members{"on_behalf_of": "maria"}, 6, 11).without(2) }
	for d, want := range map[*draft]outcome{
		everyDecision().editing("DENY", "ALLOW"):          {tampered, nowhere, "should state event 8"},
		everyDecision().editing("'=", "="):                {tampered, nowhere, "should state event 6"},
		everyDecision().editing("DENY", `"DE"NY`):         {tampered, nowhere, "row 3 of decisions.csv is malformed"},
		everyDecision().stating("format", 1):              {tampered, nowhere, "columns"},
		everyDecision().stating("rows", 4):                {tampered, nowhere, "counts 4 rows"},
		everyDecision().stating("matched", 6):             {tampered, nowhere, "counts 6 events"},
		storyDraft(members{}, 6, 7, 8, 9):                 {tampered, nowhere, "without a row for event 11"},
		storyDraft(members{"task_id": "low"}, 7, 8):       {tampered, nowhere, "more than"},
		everyDecision().without(2):                        {tampered, 7, "leaves out a grant"},
		everyDecision().stating("range", nil).without(10): {tampered, 11, "leaves out the approval"},
		marias():                       {tampered, 7, "leaves out a grant"},
		marias().stating("format", 1):  {tampered, 7, "leaves out a grant"},
		marias().stating("range", nil): isIntact,
	} {
		expect(t, want, d.write(t))
	}
}

func TestEventsThatNoGrantPlaces(t *testing.T) {
	if v := expect(t, isIntact, "-key", firstKey.vkey, storyDraft(members{"on_behalf_of": "omar"}, 8).write(t)); len(v.Warnings) > 0 {
		t.Errorf("warnings %q", v.Warnings)
	}
	expectWarning(t, expect(t, isIntact, storyDraft(members{"on_behalf_of": "omar"}).without(3).write(t)), "1 decision ")

	header := strings.Join(authorityColumns, ",") + "\n"
	d := storyDraft(members{"on_behalf_of": "maria"}).stating("of", "revocations")
	expect(t, isIntact, d.list(header, 12).write(t))
	expectWarning(t, expect(t, isIntact, d.list(header).without(2).write(t)), "1 revocation ")
}

func TestSamples(t *testing.T) {
	for size := 1; size <= 5; size++ {
		seqs, seed := []int{6, 7, 8, 9, 11}, fmt.Sprint("seed ", size)
		rank := func(i int) string { return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%s\n%d", seed, seqs[i]))) }
		sort.Slice(seqs, func(i, j int) bool { return rank(i) < rank(j) })
		sort.Ints(seqs[:size])
		d := storyDraft(members{}, seqs[:size]...).stating("sample", members{"size": size, "seed": seed})
		expect(t, isIntact, d.stating("matched", 5).write(t))
		expect(t, outcome{tampered, nowhere, "counts 4 events"}, d.stating("matched", 4).write(t))
		expectWarning(t, expect(t, isIntact, d.stating("range", nil).write(t)), "does not fit")
		if size < 5 {
			expect(t, outcome{tampered, nowhere, "should state"}, d.list(storyHeader, seqs[size:]...).write(t))
		}
	}
}

func TestPrivateParts(t *testing.T) {
	disclosing := func(seq int, salt, part string) *draft {
		d := everyDecision().stating("private_parts", 1)
		d.disclosed = map[int]members{seq: {"salt": base64.StdEncoding.EncodeToString([]byte(salt)), "private": part}}
		return d
	}
	for d, want := range map[*draft]outcome{
		disclosing(6, testSalt, testPart):                             isIntact,
		disclosing(6, testSalt, "{}"):                                 {tampered, 6, "private part"},
		disclosing(7, testSalt, testPart):                             {tampered, 7, "private part"},
		disclosing(6, testSalt+testPart[:1], testPart[1:]):            {tampered, 6, "private part"},
		disclosing(6, testSalt, testPart).stating("private_parts", 0): {tampered, nowhere, "counts 0 private"},
	} {
		expect(t, want, d.write(t))
	}
}

func TestABundlesTextCannotSteerATerminal(t *testing.T) {
	const controls = "\x1b\r\x7f\u009b\u202e"
	d := storyDraft(members{"agent_id": controls, "until": timeOf(99)}).stating("range", nil).stating("as_of_time", controls)
	path := d.stating("caveats", []string{"Mind\nthis" + controls}).stating("sample", members{"size": 1, "seed": controls}).write(t)
	for _, args := range [][]string{{path}, {"-json", path}} {
		if code, out, _ := invoke(args...); code != 0 || strings.ContainsAny(out, controls) || !strings.Contains(out, `Mind\`) {
			t.Errorf("exit status %d and output %q", code, out)
		}
	}
}
