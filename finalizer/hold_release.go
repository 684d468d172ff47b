package finalizer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/holdrecord"
	"github.com/safereconcile/safereconcile/finalizer/internal/index"
	"github.com/safereconcile/safereconcile/finalizer/internal/patch"
	"github.com/safereconcile/safereconcile/finalizer/internal/sharedlist"
)

// This file has the reconcile of a used object.

// Reconcile removes the hold from a used object that has no users left, whether or not
// the object is being deleted. Call it for each key that [Hold.Handlers] gives to
// enqueueUsed, and return the result's RequeueAfter and the error.
// ctrlruntime.Complete does this for you.
//
// If the object is being deleted and still has users, the result has the reason
// [InUse] and names them. The result never says Proceed.
func (h *Hold[T, U]) Reconcile(ctx context.Context, key types.NamespacedName) (Result, error) {
	if err := h.check(); err != nil {
		return Result{}, misuse(err)
	}
	res, _, err := h.reconcile(ctx, key)
	return res, err
}

// reconcile also returns the object's UID, if it learned it.
func (h *hold[T]) reconcile(ctx context.Context, key types.NamespacedName) (res Result, uid types.UID, err error) {
	state := h.seenUsed.Get(key)
	uid = state.uid
	first, count := h.seenUsers.First(use{key, true}, maxBlockers)
	if count > 0 && state.held && state.terminating {
		return h.inUse(ref{key, uid}, first, count).Result, uid, nil
	}
	var retakeFor []string
	if !state.held {
		for _, u := range h.seenUsers.All(use{key, true}) {
			if u.cannotRetake(key) {
				retakeFor = append(retakeFor, u.key.Namespace)
			}
		}
	}
	if count > 0 && state.token == "" && retakeFor == nil {
		return Result{}, uid, nil
	}

	err = contain(ctx, ref{key: key}, func(ctx context.Context) error {
		used, found, err := h.used.Read(ctx, key)
		if !found || used.GetNamespace() != key.Namespace {
			return err
		}
		switch uid = used.GetUID(); {
		case retakeFor != nil:
			_, err = h.take(ctx, used, retakeFor, false)
			return err
		case count > 0 || !h.hasFinalizer(used):
			return h.unmark(ctx, used)
		}
		return h.release(ctx, used)
	})
	var waiting *wait
	switch {
	case errors.As(err, &waiting):
		return waiting.Result, uid, nil
	case err == nil || err == errFinished:
		return Result{}, uid, nil
	}
	err = &failure{finalizer: h.name, kind: h.usedKind, object: ref{key: key}, cause: err}
	return Result{Reason: RequestFailed, Message: err.Error()}, uid, err
}

// release removes the hold unless a list shows a user.
//
// The object is marked with a token before the list begins. A user that took the object
// before that is in the list. A user that takes it later changes the mark, which makes the
// removal fail. A terminating object needs no mark, since a user that still takes it sets one.
func (h *hold[T]) release(ctx context.Context, used Object) error {
	token := h.newToken()
	used, _, err := patch.Apply(ctx, h.used, used, func(used Object, edit *patch.Edit) error {
		// No token is used twice, so one that is still there at the removal has been there all along.
		if state := h.stateOf(used); !state.terminating && state.token == "" && state.held {
			edit.Annotations[h.mark], edit.IfUnchanged = token, true
		}
		return nil
	})
	listed := h.stateOf(used)
	if err != nil || !listed.held {
		return err
	}
	users, err := h.usersOf(ctx, used, &h.lists)
	switch {
	case err != nil:
		return err
	case len(users) > 0 && listed.terminating:
		return h.inUse(refTo(used), users, len(users))
	case len(users) > 0:
		// The informer has yet to show these users. Or they belong to another shard, which will release the object.
		if err := h.unmark(ctx, used); err != nil || h.isWatched() {
			return err
		}
		return waitSilently(time.Minute)
	}
	_, _, err = patch.Apply(ctx, h.used, used, func(used Object, edit *patch.Edit) error {
		if used.GetAnnotations()[h.mark] != listed.token {
			return waitSilently(pollInterval) // A new user has taken the object.
		}
		edit.Finalizers = h.withoutFinalizer(edit.Finalizers)
		edit.Annotations[h.mark], edit.Annotations[holdrecord.NamespacesPrefix+h.name] = "", ""
		return nil
	})
	return err
}

func halfToken() string { return rand.String(8) }

func (h *hold[T]) newToken() string { return h.tokenPrefix + halfToken() }

// unmark removes the mark, except from a terminating object that is held. That mark may
// be all that stops a release whose list missed a late user.
func (h *hold[T]) unmark(ctx context.Context, used Object) error {
	_, _, err := patch.Apply(ctx, h.used, used, func(used Object, edit *patch.Edit) error {
		if !isTerminating(used) || !h.hasFinalizer(used) {
			edit.Annotations[h.mark] = ""
		}
		return nil
	})
	return err
}

// usersOf returns the users of a marked or terminating object, in order, from
// consistent lists of the namespaces that it has recorded. It may return a wait.
func (h *hold[T]) usersOf(ctx context.Context, used Object, lists *sharedlist.Lister[usage]) ([]usage, error) {
	id, state := refTo(used), h.stateOf(used)
	question := string(id.uid) + "/" + state.token
	listed, pause, err := lists.Ask(ctx, state.scope(), id.key, question)
	// An earlier release stored holds without their namespaces. A controller that may not list
	// all namespaces treats such a hold as its own only if it has seen users in the object's
	// namespace, and no user elsewhere has added a namespace since.
	_, hadUsers := h.namespaces.Load(id.key.Namespace)
	if apierrors.IsForbidden(err) && hadUsers && slices.Equal(state.namespaces, holdrecord.Namespaces{holdrecord.Anywhere}) {
		listed, pause, err = lists.Ask(ctx, id.key.Namespace, id.key, question)
	}
	switch {
	case apierrors.IsForbidden(err):
		return nil, fmt.Errorf("listing its users: grant list or, if there are none, remove this finalizer by hand: %w", err)
	case err != nil:
		return nil, fmt.Errorf("listing its users: %w", err)
	case pause > 0:
		return nil, waitSilently(pause)
	}
	// A user may have lost its finalizer and record while no controller ran. It has a minute to take the object again.
	isStarting := h.users.Now().Sub(time.Unix(h.watchedSince.Load(), 0)) < time.Minute
	users := slices.DeleteFunc(slices.Clone(listed), func(u usage) bool {
		return !u.keeps(id.key, id.uid) && (!isStarting || !u.mayHaveLost(used))
	})
	slices.SortFunc(users, func(a, b usage) int { return index.Compare(a.key, b.key) })
	return users, nil
}

// scope names the namespaces to list. It is empty for all.
func (s usedState) scope() string {
	if s.namespaces.IsOpen() {
		return metav1.NamespaceAll
	}
	return strings.Join(s.namespaces, ",")
}

func (h *hold[T]) listUsers(ctx context.Context, scope string, found *sharedlist.Found[usage]) error {
	for _, namespace := range strings.Split(scope, ",") {
		err := backend.Each(ctx, h.users.List, namespace, metav1.ListOptions{}, func(user T) error {
			u := h.usageOf(ctx, user)
			found.Add(user, u, u.keys())
			return nil
		})
		// If the watch has worked, the kind is not mistyped. Its CRD was deleted, and so were its objects.
		if err != nil && (!backend.IsUnknownKind(err) || !h.isWatched()) {
			return err
		}
	}
	return nil
}

func (h *hold[T]) inUse(used ref, users []usage, count int) *wait {
	reason, remedy := InUse, "it will be deleted when they are deleted or stop referring to it"
	for _, u := range users {
		isOwned := slices.ContainsFunc(u.owners, func(owner metav1.OwnerReference) bool { return owner.UID == used.uid })
		switch {
		case u.terminating:
		case isOwned:
			reason = ReferenceCycle
			remedy = fmt.Sprintf("it owns %s, which the garbage collector deletes only afterwards: "+
				"delete that one, or delete this one again with --cascade=foreground", u.ref)
		case u.problem == nil && !slices.Contains(u.named, used.key) && reason == InUse:
			remedy = fmt.Sprintf("%s no longer refers to it, and releases it once its provisioning has finished", u.ref)
		}
	}
	return waitForBlockers(reason, pollInterval, "still used by "+h.userKind, users, count, remedy)
}
