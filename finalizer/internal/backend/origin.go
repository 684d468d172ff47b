package backend

import "k8s.io/apimachinery/pkg/runtime/schema"

// An Origin tells the adapter that made a store which kind and cluster it is
// for. Others only pass it on. It is nil for the stores of package finalizer.
type Origin interface {
	// Kind is the kind's name, such as "Secret".
	Kind() string
	GroupKind() schema.GroupKind
}
