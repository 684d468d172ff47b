package finalizer

import (
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
)

// versions has the newest resource version that a Finalizer has seen of each of its
// objects, from the first reconcile until the cache shows the object terminating or gone.
type versions struct {
	byKey sync.Map // From types.NamespacedName to version.
}

type version struct {
	uid             types.UID
	resourceVersion string
}

// unknownVersion makes every copy of an object count as outdated.
const unknownVersion = "unknown"

func (v *versions) set(id ref, resourceVersion string) {
	v.byKey.Store(id.key, version{id.uid, resourceVersion})
}

func (v *versions) forget(key types.NamespacedName) { v.byKey.Delete(key) }

func (v *versions) isOutdated(obj Object) bool {
	stored, _ := v.byKey.Load(refTo(obj).key)
	newest, _ := stored.(version)
	return newest.uid == obj.GetUID() && backend.MayBeOlder(obj.GetResourceVersion(), newest.resourceVersion)
}

func (v *versions) remember(obj Object) {
	if !v.isOutdated(obj) {
		v.set(refTo(obj), obj.GetResourceVersion())
	}
}
