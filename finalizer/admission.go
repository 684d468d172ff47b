package finalizer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/safereconcile/safereconcile/finalizer/internal/patch"
)

// RecordOverwritten is the reason of an object whose annotation for a hold or a
// relation keeps being replaced, as when a parent's annotations are copied to it.
const RecordOverwritten Reason = "RecordOverwritten"

// An overwritten record is stored again at most maxRepairs times in repairInterval.
const (
	maxRepairs     = 2
	repairInterval = 10 * time.Second
)

// errStale means that the pass has found a newer copy of its object.
var errStale = errors.New("the object has changed")

// An admission is one attempt to let one version of an object be provisioned.
type admission[T Object] struct {
	*pass[T]
	// isNew means that the object had no finalizer when the pass began.
	isNew bool
	// records are the annotations to store, by key.
	records map[string]string
	// refusal is the first wait or failed read. The plan goes on after it, since the
	// object must still record each terminating object that it cannot take.
	refusal error
	// repaired is the key of a record that was missing or another object's.
	repaired string
	events   []Reason
	newer    T // Set beside errStale.
}

// admit adds the finalizer, and then has the object hold what it uses and be
// admitted by its parents. For both it reads the other object from the API server,
// and then records that one on this one.
//
// The records are stored only if this object is unchanged. It has then had its
// finalizer and its references since before those reads, so no list that began
// after them can have missed it.
func (p *pass[T]) admit(ctx context.Context) error {
	isNew := !p.names.carriedBy(p.obj)
	err := p.apply(ctx, func(obj T, edit *patch.Edit) error {
		for _, h := range p.holds {
			// The first record goes in with the finalizer, so that an object with a
			// finalizer and no record is never a new one.
			if !p.names.carriedBy(obj) {
				if u := h.usageOf(ctx, obj); !u.hasRecord {
					edit.Annotations[h.names.current] = u.Encode(p.id.uid)
				}
			}
		}
		return p.names.add(obj, edit)
	}, Added)
	if err != nil {
		return err
	}

	var a admission[T]
	plan := func(obj T, edit *patch.Edit) error {
		p.obj, edit.IfUnchanged = obj, true
		a = admission[T]{pass: p, isNew: isNew, records: edit.Annotations}
		return a.plan(ctx)
	}
	if err = p.apply(ctx, plan, ""); err == errStale {
		p.obj = a.newer
		err = p.apply(ctx, plan, "")
	}
	if err != nil {
		return err
	}
	if a.repaired != "" {
		p.repairs.Set(p.id, p.recentRepairs()+1, repairInterval)
	}
	if a.refusal == nil {
		for _, reason := range a.events {
			p.report(ctx, reason)
		}
	}
	return a.refusal
}

// plan reads everything before it takes anything, so that an object that has to
// wait takes nothing new.
func (a *admission[T]) plan(ctx context.Context) error {
	if err := a.stillWanted(a.obj); err != nil {
		return err
	}
	var claims []*claim[T]
	for _, h := range a.holds {
		claims = append(claims, h.readReferences(ctx, a))
	}
	for _, relation := range a.parents {
		if a.refusal == nil {
			a.refusal = relation.readParents(ctx, a)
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
	if a.repaired != "" && a.recentRepairs() >= maxRepairs {
		return waitFor(RecordOverwritten, repairInterval,
			"the annotation %s keeps being overwritten or removed: stop whatever copies another object's annotations to this one", a.repaired)
	}
	return nil
}

// record plans to store an annotation. hadOwn says whether the object has one of its own.
func (a *admission[T]) record(key, value string, hadOwn bool, event Reason) {
	a.records[key] = value
	if !slices.Contains(a.events, event) {
		a.events = append(a.events, event)
	}
	if !hadOwn && !a.isNew {
		a.repaired = key
	}
}

func (p *pass[T]) recentRepairs() int {
	value, _ := p.repairs.Get(p.id)
	count, _ := value.(int)
	return count
}

// refuse keeps the object from being provisioned, unless something does so already.
func (a *admission[T]) refuse(refusal error) { a.refusal = cmp.Or(a.refusal, refusal) }

func waitFor(reason Reason, requeueAfter time.Duration, format string, args ...any) error {
	return &wait{Result{Reason: reason, RequeueAfter: requeueAfter, Message: oneLine(fmt.Sprintf(format, args...))}}
}

// confirmLive keeps a stale copy of an object from writing to what it once named.
func (a *admission[T]) confirmLive(ctx context.Context) error {
	if a.isLive {
		return nil
	}
	live, err := reread(ctx, a.calls, a.id)
	if err != nil {
		return err
	}
	a.newer, a.isLive = live, true
	if live.GetResourceVersion() != a.obj.GetResourceVersion() {
		return errStale
	}
	return nil
}
