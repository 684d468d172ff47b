package finalizer

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// Object is a pointer to a Kubernetes object, such as *corev1.Secret or
// *unstructured.Unstructured.
type Object interface {
	metav1.Object
	runtime.Object
}

func isTerminating(obj Object) bool { return obj.GetDeletionTimestamp() != nil }

// A ref identifies an object. Its UID is empty if only the name is known, and
// with fake clients, which assign none.
type ref struct {
	key types.NamespacedName
	uid types.UID
}

func refTo(obj Object) ref { return ref{objects.Key(obj), obj.GetUID()} }

// pointsAt reports whether r refers to target, whose UID must be known.
func (r ref) pointsAt(target ref) bool {
	return r.key == target.key && (r.uid == "" || r.uid == target.uid)
}

// String is namespace/name, or just the name of a cluster-scoped object.
func (r ref) String() string { return cache.NamespacedNameAsObjectName(r.key).String() }
