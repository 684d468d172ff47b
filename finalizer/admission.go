package finalizer

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/safereconcile/safereconcile/finalizer/internal/patch"
)

// An overwritten record is stored again at most maxRepairs times in repairInterval.
const (
	maxRepairs     = 2
	repairInterval = 10 * time.Second
)

// An admission is one attempt to let one version of an object be provisioned.
type admission[T Object] struct {
	*pass[T]
	// initial is the object as it was before this pass added the finalizer.
	initial T
	// records are the annotations to store, by key.
	records map[string]string
	// refusal is the first wait or failed read. Planning goes on after it, since the
	// object must still record each terminating object that it cannot hold.
	refusal error
	// repaired is the key of a record that was missing, or was written for another object.
	repaired string
	events   []Reason
}

// admit makes the object hold what it uses, and has its parents admit it. In both cases
// it reads the other object from the API server, and then records it on this object.
//
// The records are stored only if this object has not changed meanwhile. So it had its
// finalizer and its references before those reads, and every list that began after
// them shows it.
func (p *pass[T]) admit(ctx context.Context, initial T) error {
	if p.calls.Now().After(p.memory.repairsExpire) {
		p.memory.repairs = 0
	}
	var a admission[T]
	plan := func(edit *patch.Edit) error {
		edit.IfUnchanged = true
		a = admission[T]{pass: p, initial: initial, records: edit.Annotations}
		return a.plan(ctx)
	}
	err := p.apply(ctx, "", plan)
	if err == errStale {
		err = p.apply(ctx, "", plan)
	}
	if err != nil {
		return err
	}
	if a.repaired != "" {
		p.memory.repairs++
		p.memory.repairsExpire = p.calls.Now().Add(repairInterval)
	}
	if a.refusal == nil {
		for _, reason := range slices.Compact(a.events) {
			p.report(ctx, reason)
		}
	}
	return a.refusal
}

// plan reads everything before it takes any hold, so that an object that has to
// wait holds nothing new.
func (a *admission[T]) plan(ctx context.Context) error {
	if err := a.checkStillWanted(); err != nil {
		return err
	}
	var claims []*claim[T]
	for _, h := range a.holds {
		claims = append(claims, h.readReferences(ctx, a))
	}
	for _, relation := range a.parents {
		if a.refusal == nil {
			a.refusal = relation.admitChild(ctx, a)
		}
	}
	if a.refusal != nil {
		clear(a.records) // Either every parent is recorded or none is.
		a.repaired = ""
	}
	for _, c := range claims {
		if err := c.takeAll(ctx); err != nil {
			return err
		}
	}
	if a.repaired != "" && a.memory.repairs >= maxRepairs {
		return waitFor(RecordOverwritten, repairInterval,
			"the annotation %s keeps being overwritten or removed: stop whatever copies another object's annotations to this one", a.repaired)
	}
	return nil
}

// record plans to store an annotation. hadOwn says whether the object has a valid one already.
func (a *admission[T]) record(key, value string, hadOwn bool, event Reason) {
	a.records[key], a.events = value, append(a.events, event)
	if !hadOwn && a.hasFinalizer(a.initial) {
		a.repaired = key
	}
}

// refuse keeps the object from being provisioned. The first refusal is the one reported.
func (a *admission[T]) refuse(refusal error) { a.refusal = cmp.Or(a.refusal, refusal) }

// confirmLive returns errStale if the API server has a newer copy of the object.
// A stale copy must not put a hold on an object that it no longer names.
func (a *admission[T]) confirmLive(ctx context.Context) error {
	if a.isLive {
		return nil
	}
	version := a.obj.GetResourceVersion()
	if err := a.reread(ctx); err != nil || a.obj.GetResourceVersion() == version {
		return err
	}
	return errStale
}
