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
	"github.com/safereconcile/safereconcile/finalizer/internal/patch"
)

// A claim is one hold's part in an admission.
type claim[T Object] struct {
	*hold[T]
	admission *admission[T]
	old       usage
	next      holdrecord.Record
	// found are the named objects that were read, and are not known to be held.
	found []Object
}

// readReferences reads each named object that the watch does not show held.
func (h *hold[T]) readReferences(ctx context.Context, a *admission[T]) *claim[T] {
	u := h.usageOf(ctx, a.obj)
	c := &claim[T]{hold: h, admission: a, old: u, next: holdrecord.Record{Held: slices.Clone(u.Held)}}
	if u.problem != nil {
		// Only an edit can fix this, and an edit is an event.
		a.refuse(waitFor(ReferenceInvalid, 0, "hold %s: %v", h.names.current, u.problem))
		return c
	}
	for _, key := range u.named {
		if h.isSeenHeld(u, key) {
			continue
		}
		used, found, err := readByName(ctx, h.used, key)
		switch {
		case err != nil:
			a.refuse(h.failedToHold(key, err))
		case !found:
			c.refuseMissing(key)
		case used.GetNamespace() != key.Namespace:
			a.refuse(waitFor(ReferenceInvalid, 0, "%s %s is cluster-scoped, so the reference must have no namespace", h.usedKind, key.Name))
		case isTerminating(used) && !c.mayTakeLate(used):
			c.refuseTerminating(used)
		case !isTerminating(used) || !slices.Contains(u.Held, holdrecord.RefTo(used)):
			c.found = append(c.found, used)
		}
	}
	return c
}

// mayTakeLate reports whether the user has held an object that is now terminating, or may have.
func (c *claim[T]) mayTakeLate(used Object) bool {
	held, _ := holdrecord.Find(c.old.Held, refTo(used).key)
	return c.names.carriedBy(used) &&
		(held == holdrecord.RefTo(used) || held.UID == holdrecord.Presumed || c.admission.isNew && c.old.mayHaveLost(used))
}

// takeAll stores the hold on the objects that were found, and plans the user's record.
func (c *claim[T]) takeAll(ctx context.Context) error {
	a := c.admission
	if c.old.problem != nil {
		return nil
	}
	for _, used := range c.found {
		taken := holdrecord.RefTo(used)
		held, had := holdrecord.Find(c.old.Held, taken.Key())
		if a.refusal != nil && !had && !isTerminating(used) {
			continue
		}
		newest, err := c.take(ctx, used, []string{a.id.key.Namespace}, isTerminating(used), a.confirmLive)
		switch {
		case err == errUnavailable && isTerminating(newest):
			c.refuseTerminating(newest)
		case err == errUnavailable:
			c.refuseMissing(taken.Key())
		case err != nil:
			return err
		case had:
			c.next.Held[slices.Index(c.next.Held, held)] = taken
			if held.UID != holdrecord.Presumed && (held != taken || !c.names.carriedBy(used)) {
				a.report(ctx, HoldLost)
			}
		default:
			c.next.Held = append(c.next.Held, taken)
		}
	}
	if !c.old.hasRecord || !c.next.Equal(c.old.Record) {
		a.record(c.names.current, c.next.Encode(a.id.uid), c.old.hasRecord, Acquired)
	}
	return nil
}

// errUnavailable means that a used object has gone, or has become terminating.
var errUnavailable = errors.New("the object takes no new users")

// take stores the hold on an object for users in the given namespaces. It also
// changes the object's mark, which fails a release that is under way. A terminating
// object is taken only if late is true. confirm is called before any write.
func (h *hold[T]) take(ctx context.Context, used Object, namespaces []string, late bool, confirm func(context.Context) error) (Object, error) {
	var confirmErr error
	wasBare, token := false, h.newToken()
	newest, _, err := write(ctx, h.used, used, func(used Object, edit *patch.Edit) error {
		state := h.stateOf(used)
		wasBare, edit.IfUnchanged = len(edit.Finalizers) == 0, state.held
		switch {
		case state.terminating && (!late || !state.held):
			return errFinished
		case state.terminating:
			edit.Annotations[h.mark] = token
		default:
			edit.Annotations[h.mark], edit.Finalizers = "", h.names.addedTo(edit.Finalizers)
		}
		for _, namespace := range namespaces {
			if state.namespaces.Lacks(namespace, used.GetNamespace()) {
				state.namespaces = append(state.namespaces, cmp.Or(namespace, holdrecord.Anywhere))
				edit.Annotations[holdrecord.NamespacesPrefix+h.names.current] = state.namespaces.Encode()
			}
		}
		if edit.Changes(used) {
			confirmErr = confirm(ctx)
		}
		return confirmErr
	})
	if err == nil && wasBare {
		// A delete in flight can remove an object in spite of its first
		// finalizer. One more read notices most such cases before any work is done.
		_, err = reread(ctx, h.used, refTo(used))
	}
	switch {
	case confirmErr != nil || err == nil:
		return newest, err
	case isFinished(err):
		return newest, errUnavailable
	}
	return newest, h.failedToHold(refTo(used).key, err)
}

func (h *hold[T]) failedToHold(key types.NamespacedName, err error) error {
	return fmt.Errorf("holding %s %s: %w", h.usedKind, ref{key: key}, err)
}

func (c *claim[T]) refuseMissing(key types.NamespacedName) {
	problem := "does not exist: create it"
	if held, had := holdrecord.Find(c.old.Held, key); had && held.UID != holdrecord.Presumed {
		problem = "was removed although it was held: create it again"
	}
	c.refuse(ReferenceMissing, key, problem)
}

// refuseTerminating records the refusal, without which used would wait for this
// object, and could never be replaced.
func (c *claim[T]) refuseTerminating(used Object) {
	problem := "is being deleted and takes no new users: create it again once it is gone, or refer to another"
	if c.names.carriedBy(used) {
		c.next.Refused = append(c.next.Refused, holdrecord.RefTo(used))
		problem = "is being deleted and takes no new users, and it stays for as long as earlier users refer to it: " +
			"refer to another or, to replace it, remove its finalizer " + c.names.current + " and create it again"
	}
	c.refuse(ReferenceTerminating, refTo(used).key, problem)
}

func (c *claim[T]) refuse(reason Reason, key types.NamespacedName, problem string) {
	delay := pollInterval
	if slices.Contains(c.seenUsers.Get(c.old.key).named, key) {
		// An event will wake the user. The watch may be limited by label or namespace, so a poll remains.
		delay = min(max(time.Since(c.old.created.Time), pollInterval), wiredPollInterval)
	}
	c.admission.refuse(waitFor(reason, delay, "%s %q %s", c.usedKind, ref{key: key}, problem))
}

// Provisioned tells the Finalizer that obj is provisioned as its spec asks, so
// that each [Hold] can give up the objects that obj no longer refers to.
// ctrlruntime.Complete calls it for you.
//
// Call it once nothing uses those objects any more, not while a detach is still
// under way. Pass the object as [Finalizer.Reconcile] returned it, since a later
// copy may show an edit that was not provisioned. It sends nothing unless a
// reference was removed, and returns a copy of the newest state seen.
func (f *Finalizer[T]) Provisioned(ctx context.Context, obj T) (newest T, err error) {
	if err := checkObject(obj); err != nil {
		return newest, misuse(err)
	}
	p := f.newPass(obj)
	_, err = p.run(ctx, p.dropFormerReferences)
	return p.obj, err
}

func (p *pass[T]) dropFormerReferences(ctx context.Context) error {
	formerByHold := map[string][]holdrecord.Ref{}
	for _, h := range p.holds {
		u := h.usageOf(ctx, p.obj)
		former, current := u.split()
		isPresumed := func(held holdrecord.Ref) bool { return held.UID == holdrecord.Presumed }
		if u.problem != nil || !u.hasFinalizer || len(current) < len(u.named) || slices.ContainsFunc(current, isPresumed) {
			return nil // Reconcile did not say Proceed for this copy.
		}
		if len(former) > 0 {
			formerByHold[h.names.current] = former
		}
	}
	return p.apply(ctx, func(user T, edit *patch.Edit) error {
		for name, former := range formerByHold {
			if record, isOwn, err := holdrecord.Read(user, name); isOwn && err == nil && !isTerminating(user) {
				record.Held = slices.DeleteFunc(record.Held, func(held holdrecord.Ref) bool { return slices.Contains(former, held) })
				edit.Annotations[name] = record.Encode(p.id.uid)
			}
		}
		return nil
	}, Released)
}
