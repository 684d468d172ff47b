package backend

// An Origin tells the adapter that made a store which kind and cluster it is
// for. Others only pass it on. It is nil if the store has no informers behind it.
type Origin interface {
	// Kind is the kind's name, such as "Secret".
	Kind() string
}
