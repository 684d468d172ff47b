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
	// The options are applied a second time with these set, and the observers then
	// run. Collecting them instead would move each to the heap, panic or not.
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
	// Cloned so that name does not escape to the heap when nothing panics.
	return Option{func(s *settings) { s.operation = strings.Clone(name) }}
}

// WithKey names the object being worked on in the error. The namespace may be
// empty. The last one given wins, also over a key that a wrapper finds itself.
func WithKey(namespace, name string) Option {
	return Option{func(s *settings) {
		s.key = objectkey.Join(strings.Clone(namespace), strings.Clone(name))
	}}
}

// WithObserver calls observe for every panic, including the repeats that are
// not logged. Observers run in the order given, on the goroutine that panicked,
// so they must be safe for concurrent use. One that panics is logged and
// changes nothing else. A nil observer is ignored.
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

// WithCrash reports a panic and then panics again with its [*PanicError],
// which enclosing wrappers of this package let through. Any other recover still
// stops it: with controller-runtime, also set RecoverPanic to false. So does an
// inner wrapper without this option, which returns the panic as an error.
//
// As the process ends, Go itself prints the first value unredacted if it is an
// error, a fmt.Stringer or of a basic kind such as a named string.
func WithCrash() Option {
	return Option{func(s *settings) { s.crash = true }}
}
