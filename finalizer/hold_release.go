package finalizer

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
)

const (
	// unseenUserInterval is how often an object is looked at again whose users
	// the watch does not show. Each time costs a list.
	unseenUserInterval = time.Minute
	tokenLength        = 16
)

// Reconcile looks after one used object: it takes the hold off if the object has
// no users left, whether or not it is being deleted. Call it for each key that
// [Hold.Handlers] gives to enqueueUsed, and return the result's RequeueAfter and
// the error. ctrlruntime.Complete does this for you.
//
// For an object that is being deleted and still has users, the result has the
// reason [InUse] and names them. It never says Proceed.
func (h *Hold[T, U]) Reconcile(ctx context.Context, key types.NamespacedName) (Result, error) {
	if err := h.checkAcquired(); err != nil {
		return Result{}, misuse(err)
	}
	if ctx == nil {
		return Result{}, misuse(errNilContext)
	}
	res, _, err := h.inner.reconcile(ctx, key)
	return res, err
}

// reconcile also returns the object's UID, if it learned it.
func (h *hold[T]) reconcile(ctx context.Context, key types.NamespacedName) (res Result, uid types.UID, err error) {
	state, first, count := h.cached.lookUp(key)
	switch {
	case count > 0 && state.held && state.terminating:
		return h.inUse(key, first, count), state.uid, nil
	case count > 0 && !state.marked:
		return Result{}, state.uid, nil
	}
	err = contain(ctx, ref{key: key}, func(ctx context.Context) error {
		used, found, err := readByName(ctx, h.used, key)
		if !found || used.GetNamespace() != key.Namespace {
			return err
		}
		if uid = used.GetUID(); count > 0 {
			return h.unmark(ctx, used)
		}
		res, err = h.release(ctx, used)
		return err
	})
	if err != nil && !isFinished(err) {
		err = &failure{finalizer: h.names.current, kind: h.usedKind, object: ref{key: key}, cause: err}
		return Result{Reason: RequestFailed, Message: err.Error()}, uid, err
	}
	return res, uid, nil
}

// release takes the hold off unless a list shows a user.
//
// Before the list begins, the object must stop taking users unnoticed. A
// terminating one takes none. Any other is marked, and whoever takes it after
// that clears the mark, which fails the removal. Whoever took it before is in the list.
func (h *hold[T]) release(ctx context.Context, used Object) (Result, error) {
	used, err := h.putMark(ctx, used)
	switch {
	case err != nil:
		return Result{}, err
	case !h.names.carriedBy(used):
		return Result{}, h.unmark(ctx, used)
	}
	asker := h.fenced(used)
	if pause := h.census.pause("", asker); pause > 0 {
		return Result{RequeueAfter: pause}, nil
	}
	defer h.census.endPass("", asker, false)
	users, fresh, err := h.census.ask(ctx, "", asker)
	if err != nil {
		return Result{}, fmt.Errorf("listing its users: %w", err)
	}
	if len(users) > 0 {
		// A mark stays until the watch shows a user, or it would be written over and over.
		res := Result{RequeueAfter: unseenUserInterval}
		if isTerminating(used) {
			res = h.inUse(asker.key, users[:min(len(users), maxBlockers)], len(users))
		}
		if !fresh {
			res.RequeueAfter = recheckInterval // They may have gone, and woken the object, since that list.
		}
		return res, nil
	}
	return h.remove(ctx, used)
}

// remove takes the hold off an object that is still fenced as it was for the list.
func (h *hold[T]) remove(ctx context.Context, listed Object) (Result, error) {
	token := listed.GetAnnotations()[h.mark]
	remove := removal[Object](h.names)
	used, _, err := write(ctx, h.used, listed, change[Object]{
		plan: func(used Object) ([]operation, error) {
			if !isTerminating(listed) && (!h.isMarked(used) || used.GetAnnotations()[h.mark] != token) {
				return nil, nil
			}
			ops, err := remove.plan(used)
			return append(ops, annotations{h.mark: ""}.patch(used)...), err
		},
		shows: remove.shows,
	})
	if err == nil && h.names.carriedBy(used) {
		return Result{RequeueAfter: pollInterval}, nil // A user came just in time.
	}
	return Result{}, err
}

// fenced names an object since it was marked or became terminating. Only a list
// that began since then answers for it.
func (h *hold[T]) fenced(used Object) ref {
	id := refTo(used)
	if !isTerminating(used) {
		id.uid += types.UID("/" + used.GetAnnotations()[h.mark])
	}
	return id
}

func uidOfFenced(id ref) types.UID {
	uid, _, _ := strings.Cut(string(id.uid), "/")
	return types.UID(uid)
}

// putMark keeps a mark that is there. No token is used twice, so one that is still
// there at the removal has been there all along.
func (h *hold[T]) putMark(ctx context.Context, used Object) (Object, error) {
	mark := annotations{h.mark: rand.String(tokenLength)}
	used, _, err := write(ctx, h.used, used, change[Object]{
		plan: func(used Object) ([]operation, error) {
			if !h.names.carriedBy(used) || isTerminating(used) || h.isMarked(used) {
				return nil, nil
			}
			return mark.patch(used), nil
		},
		shows: mark.shownBy,
	})
	return used, err
}

func (h *hold[T]) unmark(ctx context.Context, used Object) error {
	noMark := annotations{h.mark: ""}
	_, _, err := write(ctx, h.used, used, change[Object]{
		plan:  func(used Object) ([]operation, error) { return noMark.patch(used), nil },
		shows: noMark.shownBy,
	})
	return err
}

func (h *hold[T]) inUse(used types.NamespacedName, first []types.NamespacedName, count int) Result {
	res := Result{Reason: InUse, RequeueAfter: pollInterval, BlockerCount: count}
	for _, key := range first {
		res.Blockers = append(res.Blockers, ref{key: key}.String())
	}
	res.Message = fmt.Sprintf("still used by %s %s: it goes once they are gone, or refer to another %s", h.userKind, res.blockerList(), h.usedKind)
	if at := slices.IndexFunc(first, func(user types.NamespacedName) bool { return h.cached.hasMovedOn(user, used) }); at >= 0 {
		res.Message += fmt.Sprintf("; %s no longer refers to it, and lets go once provisioning succeeds with no RequeueAfter", oneLine(res.Blockers[at]))
	}
	return res
}
