package finalizer

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// ref identifies an object. The UID is empty where only the name is known, and
// on fake clients, which assign none.
type ref struct {
	key types.NamespacedName
	uid types.UID
}

func refTo(obj metav1.Object) ref { return ref{objects.Key(obj), obj.GetUID()} }

// pointsAt reports whether r means the object with the exact identity target.
func (r ref) pointsAt(target ref) bool {
	return r.key == target.key && (r.uid == "" || r.uid == target.uid)
}

// String is namespace/name, or just the name of a cluster-scoped object.
func (r ref) String() string { return cache.NamespacedNameAsObjectName(r.key).String() }

func isTerminating(obj metav1.Object) bool { return obj.GetDeletionTimestamp() != nil }

// readByName reads whichever object has the name now.
func readByName[T Object](ctx context.Context, calls backend.Calls[T], key types.NamespacedName) (obj T, found bool, err error) {
	var none T
	obj, err = calls.Get(ctx, key)
	switch {
	case err == nil:
		return obj, true, nil
	case isObjectGone(err, key.Name):
		return none, false, nil
	}
	return none, false, fmt.Errorf("reading %s: %w", ref{key: key}, err)
}

// reread returns the live copy of an object, or errFinished if it is gone or a
// namesake has replaced it.
func reread[T Object](ctx context.Context, calls backend.Calls[T], id ref) (T, error) {
	var none T
	live, found, err := readByName(ctx, calls, id.key)
	switch {
	case err != nil:
		return none, err
	case found && live.GetUID() == id.uid:
		return live, nil
	case found && id.uid == "":
		return none, errors.New("the object has no UID: pass one that was read from the API server or a cache")
	}
	return none, errFinished
}

// isObjectGone tells "this object does not exist" from the other 404s: a
// removed CRD, an unknown version, a wrong scope, a webhook's denial.
func isObjectGone(err error, name string) bool {
	var status apierrors.APIStatus
	if !apierrors.IsNotFound(err) || apierrors.IsUnexpectedServerError(err) || !errors.As(err, &status) {
		return false
	}
	details := status.Status().Details
	return details != nil && details.Name == name
}
