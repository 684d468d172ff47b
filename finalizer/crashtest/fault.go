package crashtest

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
)

// The kinds of fault, as they read in a fault's name.
const (
	restart     = "crash once the stage is finished"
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
var briefKinds = []string{restart, refuse, loseReply, crashBefore, crashAfter}

// fault is one thing that goes wrong. The zero fault is none.
type fault struct {
	kind string
	// The fault begins in stage, and lasts until stage through has been performed.
	stage, through int
	// target is a watched resource, or a write as a story shows it. earlier is how many equal writes succeed
	// before the fault. A write's position among all writes would not do, since workers run in any order.
	target  string
	earlier int
}

// trial is a fault in one run.
type trial struct {
	fault
	matched  atomic.Int64 // How many writes have matched the target, less those that failed.
	injected atomic.Bool
}

func (f fault) onWatch() bool { return f.kind == delayWatch || f.kind == breakWatch }

func (f fault) String() string {
	if f.earlier > 0 {
		f.target += fmt.Sprintf(" #%d", f.earlier+1)
	}
	return strings.TrimSpace(fmt.Sprintf("stage %d: %s %s", f.stage+1, f.kind, f.target))
}

// targets returns the two ways to name a write: with its object's name, and without.
func (r request) targets() []string {
	named := r.String()
	r.name = "*"
	return []string{named, r.String()}
}

// plan lists the faults to try, from the first two baseline runs.
func (s *sweep) plan() (faults []fault) {
	// With nothing outside the cluster, a crash after one write equals a crash before the next, or a restart.
	everyCrash := len(s.outside)+len(s.checks) > 0 || s.replay != ""
	for i, e := range s.expected {
		first, second := e.runs[0], e.runs[1] // The first run may have writes that a controller makes only once.
		nextDelete := slices.IndexFunc(s.stages[i+1:], func(s Stage) bool { return s.verb == deletes })
		nextCreate := slices.IndexFunc(s.expected[i+1:], func(e *expectation) bool { return e.runs[0].created })
		deleting := s.stages[i].verb == deletes
		earlier := map[string]int{}
		faults = append(faults, fault{kind: restart, stage: i, through: i})
		for _, w := range second.writes {
			targets := w.targets()
			target := targets[0]
			// A name that the other run lacks is a generated one.
			if !slices.ContainsFunc(first.writes, func(o request) bool { return o.label() == w.label() }) {
				target = targets[1]
			}
			add := func(kind string, through int, applies bool) {
				// A read changes nothing, so it is enough to refuse it.
				if applies && (w.verb != reads || kind == refuse) {
					faults = append(faults, fault{kind, i, through, target, earlier[target]})
				}
			}
			for _, kind := range briefKinds[1:] {
				add(kind, i, kind != crashAfter || everyCrash)
			}
			add(stayDown, i+1+nextDelete, nextDelete >= 0)
			// An old state does harm if it makes the controller delete what has been created since.
			add(oldState, i+1+nextCreate, nextCreate >= 0 && (deleting || w.verb == "delete"))
			earlier[targets[0]]++
			earlier[targets[1]]++
		}
		// After a deletion the watch breaks a stage later, so that the controller sees the deletion merged with what follows.
		through := i
		if deleting || slices.ContainsFunc(second.writes, func(w request) bool { return w.verb == "delete" }) {
			through = min(i+1, len(s.stages)-1)
		}
		for _, resource := range first.watched {
			faults = append(faults, fault{delayWatch, i, i, resource, 0}, fault{breakWatch, i, through, resource, 0})
		}
	}
	return faults
}

// pack divides faults, which are in the order of their stages, among runs. A run gets faults of
// only one kind, since a crash would erase what an earlier error left in the controller's memory.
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
