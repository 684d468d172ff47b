package finalizer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer/internal/holdrecord"
	"github.com/safereconcile/safereconcile/finalizer/internal/record"
)

// errStale means that the pass has found a newer copy of its object, and starts over.
var errStale = errors.New("the object has changed")

// acquire holds all that the object names, whose finalizer is stored, and then
// records that on the object.
func (p *pass[T]) acquire(ctx context.Context) error {
	if len(p.holds) == 0 {
		return nil
	}
	var plan acquisition[T]
	err := p.apply(ctx, change[T]{
		plan: func(user T) ([]operation, error) {
			if err := p.stillWanted(user); err != nil {
				return nil, err
			}
			// write plans again only with a copy that it has just read.
			p.obj, p.isLive = user, p.isLive || plan.pass != nil
			plan = acquisition[T]{pass: p, records: annotations{}}
			if err := plan.make(ctx); err != nil || len(plan.records) == 0 {
				return nil, err
			}
			// An object that is unchanged has named these since before they were
			// read, so no release can have listed it without them.
			return append(testVersion(user), plan.records.patch(user)...), nil
		},
		shows: func(user T) bool { return plan.records.shownBy(user) },
	}, "")
	if err == nil && len(plan.records) > 0 && plan.refusal == nil {
		p.report(ctx, Acquired)
	}
	if err == errStale {
		p.obj = plan.newer
		return p.acquire(ctx) // The pass is live now, so this happens once.
	}
	return cmp.Or(err, plan.refusal)
}

// An acquisition is one attempt to hold what one version of an object names.
type acquisition[T Object] struct {
	*pass[T]
	records annotations // The records that have to change.
	refusal error       // Why the object has to wait.
	newer   T           // Set beside errStale.
}

// A claim is one hold's part in an acquisition.
type claim[T Object] struct {
	*hold[T]
	old, next holdrecord.Record
	// available are the objects that were read and can be held.
	available []Object
}

// make reads everything before it writes anything, so that an object that has
// to wait takes nothing new.
func (a *acquisition[T]) make(ctx context.Context) error {
	claims := make([]*claim[T], len(a.holds))
	for i, h := range a.holds {
		var err error
		if claims[i], err = a.survey(ctx, h); err != nil {
			return err
		}
	}
	for _, c := range claims {
		for _, used := range c.available {
			if _, had := holdrecord.Find(c.next.Held, refTo(used).key); had || a.refusal == nil {
				if err := a.take(ctx, c, used); err != nil {
					return err
				}
			}
		}
		// A value that reads as empty is a copy, or malformed.
		_, annotated := a.obj.GetAnnotations()[c.names.current]
		if !c.next.Equal(c.old) || annotated && c.old.Equal(holdrecord.Record{}) {
			a.records[c.names.current] = c.next.Encode(a.id.uid)
		}
	}
	return nil
}

// survey reads each named object that is not known to be held.
func (a *acquisition[T]) survey(ctx context.Context, h *hold[T]) (*claim[T], error) {
	u := h.usageOf(ctx, a.obj)
	c := &claim[T]{hold: h, old: u.Record, next: holdrecord.Record{Held: slices.Clone(u.Held)}}
	if count := len(u.keys()); u.problem == nil && count > maxHeld {
		u.problem = fmt.Errorf("with earlier references that are still in use it would hold %d objects, and the limit is %d: "+
			"let provisioning succeed with fewer new ones first", count, maxHeld)
	}
	if u.problem != nil {
		c.next = c.old
		a.refuseInvalid(h, u.problem)
		return c, nil
	}
	for _, key := range u.named {
		if held, had := holdrecord.Find(u.Held, key); had && (a.verified[heldBy{h.names.current, held}] || h.cached.vouchesFor(held)) {
			continue
		}
		h.reach.note(a.id.key.Namespace, key.Namespace)
		used, found, err := readByName(ctx, h.used, key)
		if err != nil {
			return nil, h.failedToHold(key, err)
		}
		switch {
		case !found:
			a.refuseMissing(c, key)
		case used.GetNamespace() != key.Namespace:
			a.refuseInvalid(h, fmt.Errorf("%s %s is cluster-scoped, so the reference must have no namespace", h.usedKind, key.Name))
		case !isTerminating(used):
			c.available = append(c.available, used)
		case h.names.carriedBy(used) && (slices.Contains(u.Held, holdrecord.RefTo(used)) || admittedUnder(a.obj, used)):
			a.record(c, used)
		default:
			a.refuseTerminating(c, used)
		}
	}
	return c, nil
}

// admittedUnder reports whether a relation that the hold has replaced let user
// have the object. That counts as having taken it in time.
func admittedUnder(user, used Object) bool {
	for key := range user.GetAnnotations() {
		if admission, ok := record.Read(user, key); ok && admission.ParentUID == used.GetUID() {
			return true
		}
	}
	return false
}

// take stores the hold on an object that was just read, unless it has it.
func (a *acquisition[T]) take(ctx context.Context, c *claim[T], used Object) error {
	id := refTo(used)
	held, had := holdrecord.Find(c.old.Held, id.key)
	lost := had && (held.UID != id.uid || !c.names.carriedBy(used))
	if !c.names.carriedBy(used) || c.isMarked(used) {
		if err := a.confirmUser(ctx); err != nil {
			return err
		}
		newest, err := c.store(ctx, used)
		switch {
		case isFinished(err) && isTerminating(newest):
			a.refuseTerminating(c, newest)
			return nil
		case isFinished(err):
			a.refuseMissing(c, id.key)
			return nil
		case err != nil:
			return c.failedToHold(id.key, err)
		}
	}
	a.record(c, used)
	if lost {
		a.report(ctx, HoldLost)
	}
	return nil
}

// store adds the hold to used and clears its mark, which fails a release that is
// under way. It returns errFinished if the object is terminating or gone.
func (h *hold[T]) store(ctx context.Context, used Object) (Object, error) {
	add := addition[Object](h.names)
	wasBare := false
	newest, _, err := write(ctx, h.used, used, change[Object]{
		plan: func(used Object) ([]operation, error) {
			wasBare = len(used.GetFinalizers()) == 0
			ops, err := add.plan(used)
			if err == nil && h.isMarked(used) {
				ops = slices.Concat([]operation{testAbsent(deletionPath)}, ops, annotations{h.mark: ""}.patch(used))
			}
			return ops, err
		},
		shows: func(used Object) bool { return add.shows(used) && !h.isMarked(used) },
	})
	if err == nil && wasBare {
		// A delete in flight can remove an object in spite of its first
		// finalizer. One more read notices most such cases before any work is done.
		_, err = reread(ctx, h.used, refTo(used))
	}
	return newest, err
}

// confirmUser keeps a stale copy of a user from writing to what it once named.
func (a *acquisition[T]) confirmUser(ctx context.Context) error {
	if a.isLive {
		return nil
	}
	live, err := reread(ctx, a.calls, a.id)
	if err != nil {
		return err
	}
	a.isLive, a.newer = true, live
	if live.GetResourceVersion() != a.obj.GetResourceVersion() {
		return errStale
	}
	return nil
}

// heldBy is an object that the hold of that name was seen on.
type heldBy struct {
	hold string
	holdrecord.Ref
}

func (a *acquisition[T]) record(c *claim[T], used Object) {
	held := holdrecord.RefTo(used)
	if at := slices.IndexFunc(c.next.Held, func(r holdrecord.Ref) bool { return r.Key() == held.Key() }); at >= 0 {
		c.next.Held[at] = held
	} else {
		c.next.Held = append(c.next.Held, held)
	}
	if a.verified == nil {
		a.verified = map[heldBy]bool{}
	}
	a.verified[heldBy{c.names.current, held}] = true
}

func (h *hold[T]) failedToHold(key types.NamespacedName, err error) error {
	return fmt.Errorf("holding %s %s: %w", h.usedKind, ref{key: key}, err)
}

func (a *acquisition[T]) refuseInvalid(h *hold[T], problem error) {
	// Only an edit can mend this, and an edit is an event.
	a.refusal = cmp.Or(a.refusal, error(&wait{Result{
		Reason: ReferenceInvalid, Message: oneLine(fmt.Sprintf("hold %s: %v", h.names.current, problem)),
	}}))
}

func (a *acquisition[T]) refuseMissing(c *claim[T], key types.NamespacedName) {
	problem := "does not exist: create it"
	if _, had := holdrecord.Find(c.old.Held, key); had {
		problem = "was removed although it was held: create it again"
	}
	a.refuse(c, ReferenceMissing, key, problem)
}

// refuseTerminating records the refusal, without which used would wait for this
// object, and could never be replaced.
func (a *acquisition[T]) refuseTerminating(c *claim[T], used Object) {
	if c.names.carriedBy(used) {
		c.next.Refused = append(c.next.Refused, holdrecord.RefTo(used))
	}
	a.refuse(c, ReferenceTerminating, refTo(used).key, "is being deleted and takes no new users: create it again once it is gone, or refer to another")
}

func (a *acquisition[T]) refuse(c *claim[T], reason Reason, key types.NamespacedName, problem string) {
	res := Result{
		Reason: reason, RequeueAfter: pollInterval,
		Message: oneLine(fmt.Sprintf("%s %q %s", c.usedKind, ref{key: key}, problem)),
	}
	if c.cached.watchesUsed.Load() {
		// The watch may be limited by label or namespace, so a poll remains.
		res.RequeueAfter = min(max(time.Since(a.obj.GetCreationTimestamp().Time), pollInterval), wiredPollInterval)
	}
	a.refusal = cmp.Or(a.refusal, error(&wait{res}))
}
