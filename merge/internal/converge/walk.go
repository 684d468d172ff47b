package converge

import (
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// sides is all that is known about one value. A side is nil if it lacks the value.
type sides struct {
	live, want *tree.Node
	last       *tree.Node // the record of what desired set last time, or a summary
	owners     owners
	// recorded is the record that a summary stands for, where that is at hand.
	recorded *tree.Node
}

// A summary stands for the record within a value that was recorded in other parts
// than the server tracks it in. managedFields then say which parts are ours.
var (
	sameFields  = &tree.Node{} // Desired sets the fields that it set last time.
	otherFields = &tree.Node{} // Any field that we own may have been dropped.
)

func (s sides) isSummary() bool { return s.last == sameFields || s.last == otherFields }

// wasSet reports whether desired set the value last time, given that it does not now.
func (s sides) wasSet() bool {
	return s.last != nil && s.last != sameFields && (s.last != otherFields || s.owners.include(us))
}

// paths lists where a value changes, relative to it. It is empty if nowhere.
type paths []fieldpath.Path

var here = paths{nil}

func (ps paths) under(step fieldpath.Step) (all paths) {
	for _, path := range ps {
		all = append(all, append(fieldpath.Path{step}, path...))
	}
	return all
}

// sync returns what s.live must become, or nil if it must go. It edits s.live in
// place, and moves parts of s.want into it.
func (p place) sync(s sides) (*tree.Node, paths) {
	if s.want == nil && !s.wasSet() || equal(s.live, s.want) {
		return s.live, nil
	}
	if s.want == nil && s.owners.include(others) {
		defer s.owners.revoke(us) // What stays is theirs alone, so that they can remove it.
	}
	tracked := p.asTracked(s)
	byPart := tracked.mergesByPart(s.live) && (s.want == nil || s.want.Kind == s.live.Kind)
	switch {
	case byPart && tracked.canRead(s):
		return tracked.syncParts(s)
	case !byPart || !s.owners.trackedByPart():
		return p.syncWhole(s, byPart)
	}
	var changed paths
	s.recorded = s.last
	if p.setsSameFields(s) {
		s.last = sameFields
		if _, changed = tracked.syncParts(s); changed == nil {
			return s.live, nil
		}
	}
	// This also removes the server's defaults, which the server then fills in again.
	s.last = otherFields
	next, removed := tracked.syncParts(s)
	return next, append(changed, removed...)
}

// canRead reports whether s.last is divided into the same parts as the value.
func (p place) canRead(s sides) bool {
	return s.last == nil || s.isSummary() || s.last.Kind == s.live.Kind && (s.last.Kind == tree.Object || equal(s.last.Items[0], p.recordKeys()))
}

// syncWhole keeps, replaces or removes a value as a whole. One that is shared would
// merge by part, but neither its record nor managedFields tell the parts.
func (p place) syncWhole(s sides, shared bool) (*tree.Node, paths) {
	// A value that we own together with others is the one that we sent.
	foreign := s.owners.include(others) && (s.owners.trackedByPart() || !s.owners.include(us))
	var keep bool
	switch {
	case s.want == nil:
		keep = s.owners.include(others)
	case s.live == nil:
		// Outside Kubernetes' own types, only a write can tell whether a zero is stored.
		keep = p.covers(nil, s.want, false) && (s.last != nil || p.parentType != "")
	case p.asksForDefault(s.want):
		keep = !foreign && !s.wasSet()
	case s.want.Kind == tree.Leaf:
		keep, foreign = p.covers(s.live, s.want, false), false
	case s.last == nil:
		keep = !s.owners.known && p.covers(s.live, s.want, false)
	default:
		// What live has beyond want was added by another writer, or is left from
		// last time, or else was added by the server.
		keep = !foreign && p.setsSameFields(s) && p.covers(s.live, s.want, shared || s.owners.known && !p.isNeverExtended())
	}
	if keep {
		return s.live, nil
	}
	if foreign {
		// The defaults may bring back the same value. If that stayed theirs, Sync would write it for ever.
		s.owners.revoke(others)
	}
	return s.want, here
}

// syncParts goes through a value's fields or entries.
func (p place) syncParts(s sides) (*tree.Node, paths) {
	var changed paths
	switch {
	case s.live.Kind == tree.List:
		changed = p.syncList(s)
	case s.want == nil && p.goesWhole(s.owners):
		return nil, here
	default:
		changed = p.syncObject(s)
	}
	if s.want != nil || !p.lacksHandler(s.live) && (!isZero(s.live) || s.owners.include(others)) {
		return s.live, changed
	}
	if changed == nil {
		changed = here
	}
	return nil, changed
}

func (p place) syncObject(s sides) (changed paths) {
	results, edited := map[string]*tree.Node{}, map[string]bool{}
	for _, field := range slices.Concat(s.want.Children(), s.live.Items) {
		name := field.Name
		if _, visited := results[name]; visited {
			continue
		}
		last := s.last
		if !s.isSummary() {
			last = last.Get(name)
		}
		var below paths
		results[name], below = p.field(name).sync(sides{live: get(s.live, name), want: get(s.want, name), last: last, owners: s.owners.child("f:" + name)})
		edited[name], changed = below != nil, append(changed, below.under(fieldpath.Field(name))...)
	}
	if changed != nil {
		p.edit(s.live, s.want, results, edited)
	}
	return changed
}
