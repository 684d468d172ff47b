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

// Reconcile looks after one used object: it takes the hold off if the object has
// no users left, whether or not it is being deleted. Call it for each key that
// [Hold.Handlers] gives to enqueueUsed, and return the result's RequeueAfter and
// the error. ctrlruntime.Complete does this for you.
//
// For an object that is being deleted and still has users, the result has the
// reason [InUse] and names them. It never says Proceed.
func (h *Hold[T, U]) Reconcile(ctx context.Context, key types.NamespacedName) (Result, error) {
	if err := h.check(); err != nil {
		return Result{}, misuse(err)
	}
	res, _, err := h.inner.reconcile(ctx, key)
	return res, err
}

// reconcile also returns the object's UID, if it learned it.
func (h *hold[T]) reconcile(ctx context.Context, key types.NamespacedName) (res Result, uid types.UID, err error) {
	state := h.seenUsed.Get(key)
	uid = state.uid
	first, count := h.seenUsers.First(use{key, true}, maxBlockers)
	if count > 0 && state.held && state.terminating {
		return h.inUse(ref{key, uid}, first, count), uid, nil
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
		used, found, err := readByName(ctx, h.used, key)
		if !found || used.GetNamespace() != key.Namespace {
			return err
		}
		switch uid = used.GetUID(); {
		case retakeFor != nil:
			_, err = h.take(ctx, used, retakeFor, false, context.Context.Err)
			return err
		case count > 0 || !h.names.carriedBy(used):
			return h.unmark(ctx, used)
		}
		return h.release(ctx, used)
	})
	var waiting *wait
	switch {
	case errors.As(err, &waiting):
		return waiting.Result, uid, nil
	case err == nil || isFinished(err) || err == errUnavailable:
		return Result{}, uid, nil
	}
	err = &failure{finalizer: h.names.current, kind: h.usedKind, object: ref{key: key}, cause: err}
	return Result{Reason: RequestFailed, Message: err.Error()}, uid, err
}

// release takes the hold off unless a list shows a user.
//
// Before the list begins, the object must stop taking users unnoticed. So it is
// marked with a token, and whoever takes it after that changes the mark, which
// fails the removal. Whoever took it before is in the list. A terminating object
// needs no mark, since the few that may still take it set one.
func (h *hold[T]) release(ctx context.Context, used Object) error {
	token := h.newToken()
	used, _, err := write(ctx, h.used, used, func(used Object, edit *patch.Edit) error {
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
		return &wait{h.inUse(refTo(used), users[:min(len(users), maxBlockers)], len(users))}
	case len(users) > 0:
		// The watch has yet to show them, or they are another shard's, which will release the object.
		if err := h.unmark(ctx, used); err != nil || h.isWatched() {
			return err
		}
		return &wait{Result{RequeueAfter: time.Minute}}
	}
	_, _, err = write(ctx, h.used, used, func(used Object, edit *patch.Edit) error {
		if used.GetAnnotations()[h.mark] != listed.token {
			return &wait{Result{RequeueAfter: pollInterval}} // A user came just in time.
		}
		edit.Finalizers = h.names.removedFrom(edit.Finalizers)
		edit.Annotations[h.mark], edit.Annotations[holdrecord.NamespacesPrefix+h.names.current] = "", ""
		return nil
	})
	return err
}

func halfToken() string { return rand.String(8) }

func (h *hold[T]) newToken() string { return h.tokenPrefix + halfToken() }

// unmark leaves the mark of a terminating object that is held, since that may be
// all that stops a release which missed a late user.
func (h *hold[T]) unmark(ctx context.Context, used Object) error {
	_, _, err := write(ctx, h.used, used, func(used Object, edit *patch.Edit) error {
		if !isTerminating(used) || !h.names.carriedBy(used) {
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
	// A hold that was stored without its namespaces is this controller's own only if
	// it has had users beside the object, and no user elsewhere has added a namespace.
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
		return nil, &wait{Result{RequeueAfter: pause}}
	}
	// A user that was wiped while no process watched has this long to take the object again.
	isStarting := h.users.Now().Sub(time.Unix(h.watchedSince.Load(), 0)) < time.Minute
	users := slices.DeleteFunc(slices.Clone(listed), func(u usage) bool {
		return !u.keeps(id.key, id.uid) && (!isStarting || u.hasFinalizer || u.hasRecord || !u.mayHaveLost(used))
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
		// If the watch has worked, the kind is not mistyped: its CRD was deleted, and its objects first.
		if err != nil && (!isUnknownKind(err) || !h.isWatched()) {
			return err
		}
	}
	return nil
}

func (h *hold[T]) inUse(used ref, first []usage, count int) Result {
	res := Result{Reason: InUse, RequeueAfter: pollInterval, BlockerCount: count}
	remedy := "it will be deleted when they are deleted or stop referring to it"
	for _, u := range first {
		res.Blockers = append(res.Blockers, u.String())
		isOwned := slices.ContainsFunc(u.owners, func(owner metav1.OwnerReference) bool { return owner.UID == used.uid })
		switch {
		case u.terminating:
		case isOwned:
			res.Reason = ReferenceCycle
			remedy = fmt.Sprintf("it owns %s, which the garbage collector deletes only afterwards: "+
				"delete that one, or delete this one again with --cascade=foreground", u.ref)
		case u.problem == nil && !slices.Contains(u.named, used.key) && res.Reason == InUse:
			remedy = fmt.Sprintf("%s no longer refers to it, and lets go once its provisioning has finished", u.ref)
		}
	}
	res.Message = fmt.Sprintf("still used by %s %s; %s", h.userKind, res.blockerList(), oneLine(remedy))
	return res
}
