package crashtest

import (
	"fmt"
	"slices"
	"sync/atomic"
)

// The kinds of fault, as they read in the name of one.
const (
	refuse      = "refuse"
	loseReply   = "lose the reply to"
	crashBefore = "crash before"
	crashAfter  = "crash after"
	stayDown    = "crash and stay down before"
	oldState    = "restart later and see the state before"
	delayWatch  = "delay the watch of"
	breakWatch  = "break the watch of"
)

// briefKinds are over by the end of their stage, so one run can try such a fault in every stage.
var briefKinds = []string{refuse, loseReply, crashBefore, crashAfter}

// fault is one thing that goes wrong. The zero fault is none.
type fault struct {
	kind string
	// It strikes in stage. An outage lasts until stage through has been performed.
	stage, through int
	// target is a watched resource or the text of a write, of which earlier ones succeed
	// first. A write's place among all writes would change with the order of the workers.
	target  string
	earlier int
}

// trial is a fault in one run.
type trial struct {
	fault
	matched atomic.Int64 // Writes like the target, less those that failed.
	struck  atomic.Bool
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
func (s *sweep) plan(first, second *run) (faults []fault) {
	// With nothing outside the cluster, a crash after one write is a crash before the next.
	everyCrash := len(s.outside)+len(s.checks) > 0 || s.replay != ""
	for i, done := range second.outcomes {
		later := s.stages[i+1:]
		nextDelete := slices.IndexFunc(later, func(s Stage) bool { return s.verb == deletes })
		nextCreate := slices.IndexFunc(second.outcomes[i+1:], func(o outcome) bool { return o.created })
		deleting := s.stages[i].verb == deletes
		through := i
		earlier := map[string]int{}
		for n, w := range done.writes {
			sameName := func(o request) bool { return o.label(first.namespace) == w.label(second.namespace) }
			targets := w.targets(second.namespace)
			target := targets[0]
			if !slices.ContainsFunc(first.outcomes[i].writes, sameName) {
				target = targets[1]
			}
			add := func(kind string, through int, applies bool) {
				// A read changes nothing, so to fail it is enough.
				if applies && (w.verb != reads || kind == refuse) {
					faults = append(faults, fault{kind, i, through, target, earlier[target]})
				}
			}
			for _, kind := range briefKinds {
				add(kind, i, kind != crashAfter || everyCrash || n == len(done.writes)-1)
			}
			add(stayDown, i+1+nextDelete, nextDelete >= 0)
			// An old state does harm if it makes the controller delete what has been created since.
			add(oldState, i+1+nextCreate, nextCreate >= 0 && (deleting || w.verb == "delete"))
			earlier[targets[0]]++
			earlier[targets[1]]++
		}
		if len(later) > 0 && (deleting || slices.ContainsFunc(done.writes, func(w request) bool { return w.verb == "delete" })) {
			through++ // So that a deletion, too, is merged with what follows it.
		}
		for _, resource := range first.outcomes[i].watched {
			faults = append(faults, fault{delayWatch, i, i, resource, 0}, fault{breakWatch, i, through, resource, 0})
		}
	}
	return faults
}

// pack divides faults, which are in the order of their stages, among runs. A run gets faults of
// only one kind, since a crash would wipe out what an earlier error left in the controller's memory.
func pack(faults []fault) (groups [][]fault) {
	for _, f := range faults {
		at := slices.IndexFunc(groups, func(group []fault) bool {
			return group[0].kind == f.kind && group[len(group)-1].stage < f.stage
		})
		if at >= 0 && slices.Contains(briefKinds, f.kind) {
			groups[at] = append(groups[at], f)
		} else {
			groups = append(groups, []fault{f})
		}
	}
	return groups
}
