package safe

import "context"

// An Option changes how a panic is described or reported. Options cost no
// allocation, so they can be built anew for each call. The zero Option does
// nothing.
type Option struct {
	kind      optionKind
	name      string
	namespace string
	observer  func(context.Context, *PanicError)
}

type optionKind uint8

const (
	operationOption optionKind = iota + 1
	keyOption
	observerOption
	crashOption
)

// WithOperation names the work in the error, for example "delete-routes".
// The last one given wins.
func WithOperation(name string) Option {
	return Option{kind: operationOption, name: name}
}

// WithKey names the object being worked on in the error. The namespace may be
// empty. The last one given wins, also over a key that a wrapper finds itself.
func WithKey(namespace, name string) Option {
	return Option{kind: keyOption, namespace: namespace, name: name}
}

// WithObserver calls observe for every panic, including the repeats that are
// not logged. Observers run in the order given, on the goroutine that panicked,
// so they must be safe for concurrent use. One that panics is logged and
// changes nothing else. A nil observer is ignored.
func WithObserver(observe func(context.Context, *PanicError)) Option {
	return Option{kind: observerOption, observer: observe}
}

// WithCrash reports a panic and then panics again with its [*PanicError],
// which enclosing wrappers of this package let through. Any other recover still
// stops it: with controller-runtime, also set RecoverPanic to false.
//
// As the process ends, Go itself prints the first value unredacted if it is an
// error, a fmt.Stringer or of a basic kind such as a named string.
func WithCrash() Option {
	return Option{kind: crashOption}
}
