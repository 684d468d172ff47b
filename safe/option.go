package safe

import (
	"context"
	"strings"

	"github.com/safereconcile/safereconcile/safe/internal/objectkey"
)

// An Option changes how a panic is described or reported. Options cost no
// allocation, so they can be built anew for each call. The zero Option does
// nothing.
type Option struct {
	apply func(*settings)
}

// settings are read only after a panic.
type settings struct {
	operation, key string
	crash          bool
	// To run the observers, the options are applied a second time with these fields
	// set. Collecting the observers in a slice would allocate even without a panic.
	ctx      context.Context
	reported *PanicError
}

func (s settings) with(opts []Option) settings {
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&s)
		}
	}
	return s
}

// WithOperation names the work in the error, for example "delete-routes".
// The last one given wins.
func WithOperation(name string) Option {
	// The clone keeps name from escaping to the heap when nothing panics.
	return Option{func(s *settings) { s.operation = strings.Clone(name) }}
}

// WithKey names the object being worked on in the error. The namespace may be
// empty. The last one given wins. It also replaces a key that a wrapper finds itself.
func WithKey(namespace, name string) Option {
	return Option{func(s *settings) {
		s.key = objectkey.Join(strings.Clone(namespace), strings.Clone(name))
	}}
}

// WithObserver calls observe for every panic, including the repeats that are
// not logged. Observers run in the order given, on the goroutine that panicked,
// so they must be safe for concurrent use. If an observer panics, that is
// logged and has no other effect. A nil observer is ignored.
//
// A panic that an inner wrapper recovers goes to that wrapper's observers only,
// so pass the option to each.
func WithObserver(observe func(context.Context, *PanicError)) Option {
	return Option{func(s *settings) {
		if s.reported != nil && observe != nil {
			defer recoverObserver(s.ctx)
			observe(s.ctx, s.reported)
		}
	}}
}

// WithCrash reports a panic and then panics again with its [*PanicError]. Enclosing
// wrappers of this package let that second panic through. Any other recover still
// stops it, so with controller-runtime also set RecoverPanic to false. An inner
// wrapper without this option returns the panic as an error, and nothing crashes.
//
// As the process ends, Go itself prints the original panic's value, unredacted, if it
// is an error, a fmt.Stringer or of a basic kind such as a named string.
func WithCrash() Option {
	return Option{func(s *settings) { s.crash = true }}
}
