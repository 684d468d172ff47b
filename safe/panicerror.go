package safe

import (
	"fmt"
	"io"
	"log/slog"
	"path"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/internal/text"
)

// PanicError is a recovered panic, or a call of runtime.Goexit. It is always
// returned as *PanicError, never changes, and is safe for concurrent use.
//
// The verbs %v, %s, %q and %#v print the one line of [PanicError.Error]; %+v and
// log/slog add the stack. Only [PanicError.Value] gives out the panic's value.
type PanicError struct {
	value       any
	message     string // with its leading colon
	earlier     string // the error that Recover replaced
	operation   string
	key         string
	stack       stack
	fingerprint uint64
	count       uint64
	goexit      bool
	crash       bool
}

// Error returns one line of under 1,024 bytes, suitable for an Event or a condition.
// It has the operation and the key if they are known, the panic's message, and the
// function, file and line that panicked.
//
// If the panic's value is a string or an error, it is quoted. Any other value may hold
// credentials, so only its type is shown. A panic inside runtime, reflect or sync is
// attributed to the caller. For a panic in a dependency, the line also names the
// function of your own module that led there.
func (e *PanicError) Error() string {
	line := "safe: panic"
	if e.goexit {
		line = "safe: runtime.Goexit"
	}
	if e.operation != "" {
		line += " in " + text.Escaped(e.operation, maxName)
	}
	if e.key != "" {
		line += " for " + text.Escaped(e.key, maxName)
	}
	line += e.message + place(" at ", e.stack.site)
	if !inProgram(e.stack.site) {
		line += place(", reached from ", e.stack.entry)
	}
	if e.earlier != "" {
		line += " after error " + e.earlier
	}
	return line + "; see the log for the stack"
}

func place(lead string, frame runtime.Frame) string {
	if frame.Function == "" {
		return ""
	}
	return fmt.Sprintf("%s%s (%s:%d)", lead, text.Escaped(path.Base(frame.Function), maxFunction), text.Escaped(path.Base(frame.File), maxFile), frame.Line)
}

// Unwrap returns the panic's value if it is a [runtime.Error] raised by Go
// itself, and otherwise nil. So a panic is never a NotFound, a terminal error, or
// any other error that would stop a retry.
func (e *PanicError) Unwrap() error {
	err, ok := e.value.(runtime.Error)
	if !ok {
		return nil
	}
	// Any type can implement runtime.Error, and then unwrap to anything.
	t := reflect.TypeOf(err)
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if pkg := t.PkgPath(); pkg != "runtime" && !strings.HasPrefix(pkg, "internal/runtime/") {
		return nil
	}
	return err
}

// Value returns what was passed to panic, unredacted. It is a
// [*runtime.PanicNilError] for panic(nil), and nil only for runtime.Goexit.
//
// Code that a lazyinit guard runs is an exception. There, a string or an error is
// replaced by its redacted text if it holds the guard's credentials or is too long to check.
// Any other value that could hold them is replaced by the name of its type.
func (e *PanicError) Value() any { return e.value }

// Operation returns the name given by [WithOperation], if any.
func (e *PanicError) Operation() string { return e.operation }

// Key returns the key of the object being worked on, if known.
func (e *PanicError) Key() string { return e.key }

// Frames returns the stack, starting at the function that panicked. A deep
// stack is cut to its innermost frames, about 60.
func (e *PanicError) Frames() []runtime.Frame { return slices.Clone(e.stack.frames) }

// Stack formats [PanicError.Frames], two lines each, without argument values.
func (e *PanicError) Stack() string {
	var b strings.Builder
	for _, frame := range e.stack.frames {
		fmt.Fprintf(&b, "%s\n\t%s:%d\n", frame.Function, frame.File, frame.Line)
	}
	return b.String()
}

// Fingerprint returns 16 hex digits that are equal for repeats of one fault. They
// are suitable as a metric label. They depend on the type of the value, the line that
// panicked and the line that led there from another package. They do not depend on the
// message, the object, the process or the directory of the build.
func (e *PanicError) Fingerprint() string { return fmt.Sprintf("%016x", e.fingerprint) }

// Count returns how often this process had seen the fingerprint when this panic
// happened. It starts at 1, and again if the fingerprint had been forgotten.
func (e *PanicError) Count() uint64 { return e.count }

// Format implements [fmt.Formatter].
func (e *PanicError) Format(state fmt.State, verb rune) {
	switch {
	case verb == 'v' && state.Flag('+'):
		_, _ = io.WriteString(state, e.Error()+"\n"+e.Stack())
	case verb == 'v' && state.Flag('#'):
		_, _ = fmt.Fprintf(state, "&safe.PanicError{%q}", e.Error())
	default:
		_, _ = fmt.Fprintf(state, fmt.FormatString(state, verb), e.Error())
	}
}

// LogValue implements [slog.LogValuer].
func (e *PanicError) LogValue() slog.Value {
	return slog.GroupValue(
		slog.String("message", e.Error()),
		slog.String("fingerprint", e.Fingerprint()),
		slog.Uint64("count", e.count),
		slog.String("stack", e.Stack()),
	)
}
