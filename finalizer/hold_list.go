package finalizer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/holdrecord"
)

// listUsers returns the users of each object that asked, in order, from consistent lists.
func (h *hold[T]) listUsers(ctx context.Context, _ string, asked []ref) (map[ref][]types.NamespacedName, listCost, error) {
	byKey, answers := map[types.NamespacedName][]ref{}, map[ref][]types.NamespacedName{}
	namespaces := sets.New[string]()
	for _, id := range asked {
		byKey[id.key], answers[id] = append(byKey[id.key], id), nil
		namespaces.Insert(id.key.Namespace)
	}
	var cost listCost
	visit := func(user T) error {
		cost.add(user)
		u := h.usageOf(ctx, user)
		for key := range u.keys() {
			for _, id := range byKey[key] {
				if !slices.Contains(u.Refused, holdrecord.Ref{Namespace: key.Namespace, Name: key.Name, UID: uidOfFenced(id)}) {
					answers[id] = append(answers[id], refTo(user).key)
				}
			}
		}
		return nil
	}

	watched := h.cached.watchesUsers.Load()
	err := h.users.Each(ctx, metav1.NamespaceAll, visit)
	switch {
	case err == nil:
		h.reach.noteEverywhere()
	case apierrors.IsForbidden(err) && watched:
		err = h.reach.each(err, namespaces, func(namespace string) error { return h.users.Each(ctx, namespace, visit) })
	}
	// The watch has worked, so the kind is not mistyped: its CRD was deleted, and its objects first.
	if watched && (apierrors.IsNotFound(err) || meta.IsNoMatchError(err)) && !errors.Is(err, backend.ErrLaterPage) {
		err = nil
	}
	for _, users := range answers {
		slices.SortFunc(users, compareKeys)
	}
	return answers, cost, err
}

// A reach finds where to list for a controller that is confined to namespaces.
//
// A user from before this process started is in the watch, which keeps the hold
// by itself. So a list only has to find those that this process has reconciled
// and the watch may not show yet.
type reach struct {
	mu sync.Mutex
	// everywhere is set once a list of all namespaces has succeeded. From then on
	// a refusal is a fault.
	everywhere bool
	// crosses has each namespace with users, and says whether one reached outside it.
	crosses map[string]bool
}

func (r *reach) note(user, used string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.everywhere {
		return
	}
	if r.crosses == nil {
		r.crosses = map[string]bool{}
	}
	r.crosses[user] = r.crosses[user] || user != used
}

func (r *reach) noteEverywhere() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.everywhere, r.crosses = true, nil
}

// each lists every namespace that may have users of objects in the given ones.
// It returns refusal if that cannot replace the list of all namespaces.
func (r *reach) each(refusal error, used sets.Set[string], list func(namespace string) error) error {
	r.mu.Lock()
	everywhere, crosses := r.everywhere, maps.Clone(r.crosses)
	r.mu.Unlock()
	if _, clusterScoped := crosses[metav1.NamespaceAll]; everywhere || clusterScoped {
		return refusal
	}
	namespaces := used.Clone().Delete(metav1.NamespaceAll)
	for namespace, crossed := range crosses {
		if crossed {
			namespaces.Insert(namespace)
		}
	}
	for _, namespace := range sets.List(namespaces) {
		// A namespace that only lends objects need not let its users be listed.
		_, hasUsers := crosses[namespace]
		if err := list(namespace); err != nil && (hasUsers || !apierrors.IsForbidden(err)) {
			return err
		}
	}
	return nil
}
