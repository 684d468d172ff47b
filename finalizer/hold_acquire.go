package finalizer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer/internal/holdrecord"
	"github.com/safereconcile/safereconcile/finalizer/internal/patch"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// This file has what a user's reconcile does with a Hold: it takes the objects that the
// user names, and after provisioning it gives up those that the user no longer names.

// A claim is one hold's part in an admission.
type claim[T Object] struct {
	*hold[T]
	admission *admission[T]
	old       usage
	next      holdrecord.Record
	// found are the named objects that were read, and are not known to be held.
	found []Object
}

// readReferences reads each named object that the informer does not show as held.
func (h *hold[T]) readReferences(ctx context.Context, a *admission[T]) *claim[T] {
	u := h.usageOf(ctx, a.obj)
	c := &claim[T]{hold: h, admission: a, old: u, next: holdrecord.Record{Held: slices.Clone(u.Held)}}
	if u.problem != nil {
		// Only an edit can fix this, and an edit is an event.
		a.refuse(waitFor(ReferenceInvalid, 0, "hold %s: %v", h.name, u.problem))
		return c
	}
	for _, key := range u.named {
		if h.isSeenHeld(u, key) {
			continue
		}
		used, found, err := h.used.Read(ctx, key)
		switch {
		case err != nil:
			a.refuse(h.failedToHold(key, err))
		case !found:
			c.refuseMissing(key)
		case used.GetNamespace() != key.Namespace:
			a.refuse(waitFor(ReferenceInvalid, 0, "%s %s is cluster-scoped, so the reference must have no namespace", h.usedKind, key.Name))
		case isTerminating(used) && !c.mayHaveHeld(ctx, used):
			c.refuseTerminating(used)
		case !isTerminating(used) || !slices.Contains(u.Held, holdrecord.RefTo(used)):
			c.found = append(c.found, used)
		}
	}
	return c
}

// mayHaveHeld reports whether the user has held an object that is now terminating, or may have.
// Only then may it take that object.
func (c *claim[T]) mayHaveHeld(ctx context.Context, used Object) bool {
	held, _ := holdrecord.Find(c.old.Held, objects.Key(used))
	return c.hasFinalizer(used) &&
		(held == holdrecord.RefTo(used) || held.IsPresumed() || c.usageOf(ctx, c.admission.initial).mayHaveLost(used))
}

// takeAll stores the hold on the objects that were found, and plans the user's record.
func (c *claim[T]) takeAll(ctx context.Context) error {
	a := c.admission
	if c.old.problem != nil {
		return nil
	}
	for _, used := range c.found {
		taken, state := holdrecord.RefTo(used), c.stateOf(used)
		held, had := holdrecord.Find(c.old.Held, taken.Key())
		if a.refusal != nil && !had && !state.terminating {
			continue
		}
		if state.terminating || state.token != "" || !state.covers(c.old) { // Taking it needs a write.
			if err := a.confirmLive(ctx); err != nil {
				return err
			}
		}
		newest, err := c.take(ctx, used, []string{a.id.key.Namespace}, state.terminating)
		switch {
		case err == errFinished && isTerminating(newest):
			c.refuseTerminating(newest)
		case err == errFinished:
			c.refuseMissing(taken.Key())
		case err != nil:
			return err
		case had:
			c.next.Held[slices.Index(c.next.Held, held)] = taken
			if !held.IsPresumed() && (held != taken || !state.held) {
				a.report(ctx, HoldLost)
			}
		default:
			c.next.Held = append(c.next.Held, taken)
		}
	}
	if !c.old.hasRecord || !c.next.Equal(c.old.Record) {
		a.record(c.name, c.next.Encode(a.id.uid), c.old.hasRecord, Acquired)
	}
	return nil
}

// take stores the hold on an object, for users in the given namespaces. It also changes
// the object's mark, which makes a release that is in progress fail.
//
// It returns errFinished if the object no longer exists. It does so for a terminating
// object too, unless late is true and the object still has the hold.
func (h *hold[T]) take(ctx context.Context, used Object, namespaces []string, late bool) (Object, error) {
	isFirstFinalizer, token := false, h.newToken()
	newest, _, err := patch.Apply(ctx, h.used, used, func(used Object, edit *patch.Edit) error {
		state := h.stateOf(used)
		isFirstFinalizer, edit.IfUnchanged = len(edit.Finalizers) == 0, state.held
		for _, namespace := range namespaces {
			if state.namespaces.Lacks(namespace, used.GetNamespace()) {
				state.namespaces = append(state.namespaces, cmp.Or(namespace, holdrecord.Anywhere))
				edit.Annotations[holdrecord.NamespacesPrefix+h.name] = state.namespaces.Encode()
			}
		}
		if late && state.held {
			edit.Annotations[h.mark] = token
			return nil
		}
		edit.Annotations[h.mark] = ""
		return h.addFinalizer(used, edit)
	})
	if err == nil && isFirstFinalizer {
		// A concurrent delete can remove an object in spite of its first finalizer. One
		// more read notices most such cases before anything is provisioned.
		_, err = h.used.Reread(ctx, used)
	}
	if err != nil && err != errFinished {
		err = h.failedToHold(objects.Key(used), err)
	}
	return newest, err
}

func (h *hold[T]) failedToHold(key types.NamespacedName, err error) error {
	return fmt.Errorf("holding %s %s: %w", h.usedKind, ref{key: key}, err)
}

func (c *claim[T]) refuseMissing(key types.NamespacedName) {
	problem := "does not exist: create it"
	if held, had := holdrecord.Find(c.old.Held, key); had && !held.IsPresumed() {
		problem = "was removed although it was held: create it again"
	}
	c.refuse(ReferenceMissing, key, problem)
}

// refuseTerminating also records the refusal. Otherwise used would wait for this user,
// and so could never be replaced.
func (c *claim[T]) refuseTerminating(used Object) {
	problem := "is being deleted and takes no new users: create it again once it is gone, or refer to another"
	if c.hasFinalizer(used) {
		c.next.Refused = append(c.next.Refused, holdrecord.RefTo(used))
		problem = "is being deleted and takes no new users, and it stays for as long as earlier users refer to it: " +
			"refer to another or, to replace it, remove its finalizer " + c.name + " and create it again"
	}
	c.refuse(ReferenceTerminating, objects.Key(used), problem)
}

func (c *claim[T]) refuse(reason Reason, key types.NamespacedName, problem string) {
	delay := pollInterval
	if slices.Contains(c.seenUsers.Get(c.old.key).named, key) {
		// A handler will enqueue the user. It still polls, since the watch may be limited by label or namespace.
		delay = min(max(time.Since(c.old.created.Time), pollInterval), watchedPollInterval)
	}
	c.admission.refuse(waitFor(reason, delay, "%s %q %s", c.usedKind, ref{key: key}, problem))
}

// Provisioned tells the Finalizer that obj is provisioned as its spec asks. Each
// [Hold] then releases the objects that obj no longer refers to.
// ctrlruntime.Complete calls it for you.
//
// Call it only once nothing uses those objects, so not while a detach is in progress.
// Pass the object that [Finalizer.Reconcile] returned, since a later copy may show an
// edit that was not provisioned. It sends no request unless a reference was removed.
// It returns a copy of the newest state seen.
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
		if u.problem != nil || !u.hasFinalizer || len(current) < len(u.named) || slices.ContainsFunc(current, holdrecord.Ref.IsPresumed) {
			return nil // Reconcile did not say Proceed for this copy.
		}
		if len(former) > 0 {
			formerByHold[h.name] = former
		}
	}
	return p.apply(ctx, Released, func(edit *patch.Edit) error {
		for name, former := range formerByHold {
			if record, isOwn, err := holdrecord.Read(p.obj, name); isOwn && err == nil && !isTerminating(p.obj) {
				record.Held = slices.DeleteFunc(record.Held, func(held holdrecord.Ref) bool { return slices.Contains(former, held) })
				edit.Annotations[name] = record.Encode(p.id.uid)
			}
		}
		return nil
	})
}
