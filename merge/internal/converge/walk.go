package converge

import (
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// versions is what is known about one value. A version is nil if the value is absent there.
type versions struct {
	live, want *tree.Node
	last       *tree.Node // the record of what desired set last time, or else sameFields or otherFields
	owners     owners
	// recorded is the real record if last is a summary. It is nil below the fields of an object.
	recorded *tree.Node
}

// The record and the server can divide a value into different parts. For example, the record
// may have one digest for a list that the server tracks by key. Within such a value, one of
// these two summaries replaces the record, and managedFields say which parts are ours.
var (
	sameFields  = &tree.Node{} // Desired sets the fields that it set last time.
	otherFields = &tree.Node{} // Desired may have dropped any field that we own.
)

func (s versions) isSummary() bool { return s.last == sameFields || s.last == otherFields }

// wasSet reports whether desired set the value last time. Call it only if desired does not set it now.
func (s versions) wasSet() bool {
	return s.last != nil && s.last != sameFields && (s.last != otherFields || s.owners.include(us))
}

// changes lists the paths at which a value changes, relative to the value. It is nil if nothing changes.
type changes []fieldpath.Path

// here is a change to the value itself.
var here = changes{nil}

func (c changes) under(step fieldpath.Step) (all changes) {
	for _, path := range c {
		all = append(all, append(fieldpath.Path{step}, path...))
	}
	return all
}

// sync returns the new value of s.live, or nil if the value is to be removed. It edits
// s.live in place, and moves parts of s.want into it.
func (p place) sync(s versions) (*tree.Node, changes) {
	if s.want == nil && !s.wasSet() || equal(s.live, s.want) {
		return s.live, nil
	}
	if s.want == nil && s.owners.include(others) {
		defer s.owners.revoke(us) // The other writers then own what stays, and can remove it.
	}
	tracked := p.asTracked(s)
	byPart := tracked.mergesByPart(s.live) && (s.want == nil || s.want.Kind == s.live.Kind)
	switch {
	case byPart && tracked.canRead(s):
		return tracked.syncParts(s)
	case !byPart || !s.owners.trackedByPart():
		return p.syncWhole(s, byPart)
	}
	var changed changes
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
func (p place) canRead(s versions) bool {
	return s.last == nil || s.isSummary() || s.last.Kind == s.live.Kind && (s.last.Kind == tree.Object || equal(s.last.Items[0], p.recordKeys()))
}

// syncWhole keeps, replaces or removes a value as a whole. shared says that other writers
// may own parts of the value, but that neither the record nor managedFields say which.
func (p place) syncWhole(s versions, shared bool) (*tree.Node, changes) {
	// If we and others both own an atomic value, it is still the value that we sent.
	foreign := s.owners.include(others) && (s.owners.trackedByPart() || !s.owners.include(us))
	var keep bool
	switch {
	case s.want == nil:
		keep = s.owners.include(others)
	case s.live == nil:
		// Outside Kubernetes' own types, only a write shows whether the server stores a zero.
		keep = p.matches(nil, s.want, false) && (s.last != nil || p.parentType != "")
	case p.asksForDefault(s.want):
		keep = !foreign && !s.wasSet()
	case s.want.Kind == tree.Leaf:
		keep, foreign = p.matches(s.live, s.want, false), false
	case s.last == nil:
		keep = !s.owners.known && p.matches(s.live, s.want, false)
	default:
		// live may have more than want. That is kept only if the server added it, which is
		// so if no other writer has changed the value and desired has dropped nothing from it.
		keep = !foreign && p.setsSameFields(s) && p.matches(s.live, s.want, shared || s.owners.known && !p.isNeverExtended())
	}
	if keep {
		return s.live, nil
	}
	if foreign {
		// The server's defaults may restore the same value. The update would then leave the
		// ownership as it is, and Sync would write the value again in every call.
		s.owners.revoke(others)
	}
	return s.want, here
}

// syncParts syncs a value's fields or entries one by one.
func (p place) syncParts(s versions) (*tree.Node, changes) {
	var changed changes
	switch {
	case s.live.Kind == tree.List:
		changed = p.syncEntries(s)
	case s.want == nil && p.isRemovedWhole(s.owners):
		return nil, here
	default:
		changed = p.syncFields(s)
	}
	if s.want != nil || !p.lacksHandler(s.live) && (!isZero(s.live) || s.owners.include(others)) {
		return s.live, changed
	}
	if changed == nil {
		changed = here
	}
	return nil, changed
}

func (p place) syncFields(s versions) (changed changes) {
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
		var below changes
		at, owned := p.field(name), s.owners.child("f:"+name)
		if field.Kind == tree.Null && s.want != nil && s.want.Get(name) == nil && at.isOurNull(owned) {
			below = here
			owned.revoke(us) // A server that keeps the object in a Go type may put the null back.
		} else {
			results[name], below = at.sync(versions{live: get(s.live, name), want: get(s.want, name), last: last, owners: owned})
		}
		edited[name], changed = below != nil, append(changed, below.under(fieldpath.Field(name))...)
	}
	if changed != nil {
		p.applyEdits(s.live, s.want, results, edited)
	}
	return changed
}

// isOurNull reports whether we wrote a null that untyped data holds. A null is written as part
// of a new value. The record leaves it out, but it can have a meaning, as in Helm's values.
func (p place) isOurNull(o owners) bool {
	return p.Kind == schema.Any && !p.omitEmpty && o.include(us) && !o.include(others)
}
