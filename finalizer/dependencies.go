package finalizer

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/holdrecord"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// dependencies are a Finalizer's relations and holds.
type dependencies[T Object] struct {
	parents  []parentRelation[T] // The relations in which T is the child.
	children []childRelation     // The relations in which T is the parent.
	holds    []*hold[T]
	// repairs counts, for each ref, how often a record was stored again of late.
	repairs *utilcache.Expiring
	rounds  sync.Map // A *cleanupRound for the ref of each object whose steps are running.
}

// bindDependencies runs when all options are known, and before their defaults are set.
func (f *Finalizer[T]) bindDependencies() error {
	f.repairs = utilcache.NewExpiring()
	var keys []string
	var above []ancestry
	for _, relation := range f.parents {
		keys, above = append(keys, relation.annotation()), append(above, relation)
	}
	for _, h := range f.holds {
		name, owner := h.names.current, h.owner.Load()
		mayUseOwnKind := h.userKind == h.usedKind || h.userKind == unknownKind || h.usedKind == unknownKind
		switch {
		case slices.Contains(keys, name):
			return fmt.Errorf("the hold %s shares its annotation with another hold or a relation: give it a name of its own", name)
		case f.names.owns(name) && mayUseOwnKind:
			return fmt.Errorf("the hold %s is named like the finalizer of its users: give it a name of its own", name)
		case owner != nil && owner.names.current != f.names.current:
			return fmt.Errorf("the hold %s is already acquired by %s: make one for each finalizer", name, owner.names.current)
		}
		keys = append(keys, name)
	}
	for _, h := range f.holds {
		h.owner.Store(f)
	}
	for _, relation := range f.children {
		relation.setAbove(above)
	}
	if paused := f.wiring.Paused; paused != nil {
		isPaused := func(child objects.Object) bool { return paused(child.(T)) }
		for _, relation := range f.wiring.Parents {
			relation.ChildPaused.Store(&isPaused)
		}
	}
	return nil
}

// markPreset notes on an object that has not been created that it is new, which its
// finalizer would otherwise put in doubt.
func (d *dependencies[T]) markPreset(obj T) {
	for _, h := range d.holds {
		if obj.GetResourceVersion() == "" {
			obj.SetAnnotations(labels.Merge(obj.GetAnnotations(), labels.Set{holdrecord.PresetPrefix + h.names.current: "true"}))
		}
	}
}

// forgetWaiting is for an object that will not ask to be admitted again.
func (d *dependencies[T]) forgetWaiting(key types.NamespacedName) {
	for _, relation := range d.parents {
		relation.forgetWaiting(key)
	}
}

const unknownKind = "object"

// kindOf returns a store's kind and group as far as its adapter or its Go type tell them.
func kindOf[T Object](calls backend.Calls[T]) schema.GroupKind {
	if calls.Origin != nil {
		return calls.Origin.GroupKind()
	}
	goType := reflect.TypeFor[T]()
	if goType.Kind() != reflect.Pointer || strings.HasPrefix(goType.Elem().PkgPath(), "k8s.io/apimachinery/") {
		return schema.GroupKind{Kind: unknownKind} // It is unstructured, or metadata only.
	}
	kind := schema.GroupKind{Kind: goType.Elem().Name()}
	if strings.HasPrefix(goType.Elem().PkgPath(), "k8s.io/api/rbac/") {
		kind.Group = rbacGroup
	}
	return kind
}
