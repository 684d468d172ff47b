package finalizer

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// A memory is what a Finalizer knows of one object beyond what the object says. It lasts from
// the first reconcile until the cache shows that the object is terminating or deleted.
type memory struct {
	uid types.UID
	// version is the newest resource version seen.
	version string
	// repairs counts how often an overwritten record was stored again. It starts
	// from zero after repairsExpire.
	repairs       int
	repairsExpire time.Time
	// round is set only while the object's steps are running.
	round *round
}

// unknownVersion makes every copy of an object count as outdated.
const unknownVersion = "unknown"

func (m memory) isOutdated(obj Object) bool {
	return backend.MayBeOlder(obj.GetResourceVersion(), m.version)
}

func (f *Finalizer[T]) memoryOf(obj T) memory {
	if m := f.memories.Get(objects.Key(obj)); m.uid == obj.GetUID() {
		return m
	}
	return memory{uid: obj.GetUID()}
}

// remember stores m, with obj's version if that is the newest.
func (f *Finalizer[T]) remember(obj T, m memory) {
	if !m.isOutdated(obj) {
		m.version = obj.GetResourceVersion()
	}
	f.memories.Put(objects.Key(obj), m)
}

// forget is for an object that will never be provisioned again.
func (f *Finalizer[T]) forget(key types.NamespacedName) {
	f.memories.Delete(key)
	for _, relation := range f.parents {
		relation.forgetChild(key)
	}
}
