package crashtest

import (
	"fmt"
	"slices"
)

// The kinds of fault, as they read in the name of one.
const (
	refuse      = "refuse"
	loseReply   = "lose the reply to"
	crashBefore = "crash before"
	crashAfter  = "crash after"
	stayDown    = "crash and stay down before"
	delayWatch  = "delay the watch of"
	breakWatch  = "break the watch of"
)

// fault is the one thing that goes wrong in a run. The zero fault is none.
type fault struct {
	kind string
	// It strikes in stage. An outage lasts until stage through has been performed.
	stage, through int
	// target is a watched resource or the text of a write, of which earlier ones succeed
	// first. A write's place among all writes would change with the order of the workers.
	target  string
	earlier int
}

func (f fault) onWatch() bool { return f.kind == delayWatch || f.kind == breakWatch }

func (f fault) String() string {
	if f.earlier > 0 {
		f.target += fmt.Sprintf(" #%d", f.earlier+1)
	}
	return fmt.Sprintf("stage %d: %s %s", f.stage+1, f.kind, f.target)
}

// targets returns the two ways to name a write: with its object's name, and without.
func (r request) targets(home string) []string {
	named := r.text(home)
	r.name = "*"
	return []string{named, r.text(home)}
}

// plan lists the faults to try, given two runs without any.
func plan(first, second *run) (faults []fault) {
	for i, done := range second.outcomes {
		later := second.stages[i+1:]
		earlier := map[string]int{}
		for _, w := range done.writes {
			sameName := func(o request) bool { return o.label(first.namespace) == w.label(second.namespace) }
			targets := w.targets(second.namespace)
			target := targets[0]
			if !slices.ContainsFunc(first.outcomes[i].writes, sameName) {
				target = targets[1]
			}
			for _, kind := range []string{refuse, loseReply, crashBefore, crashAfter} {
				faults = append(faults, fault{kind, i, i, target, earlier[target]})
			}
			if next := slices.IndexFunc(later, func(s Stage) bool { return s.verb == deletes }); next >= 0 {
				faults = append(faults, fault{stayDown, i, i + 1 + next, target, earlier[target]})
			}
			earlier[targets[0]]++
			earlier[targets[1]]++
		}
		through := i
		if len(later) > 0 && (second.stages[i].verb == deletes || slices.ContainsFunc(done.writes, func(w request) bool { return w.verb == "delete" })) {
			through++ // So that a deletion, too, is merged with what follows it.
		}
		for _, resource := range first.outcomes[i].watched {
			faults = append(faults, fault{delayWatch, i, i, resource, 0}, fault{breakWatch, i, through, resource, 0})
		}
	}
	return faults
}
