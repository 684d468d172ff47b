// Package feed is the contract between a guard and a source of credentials. A
// source is a list of parts, and each part publishes its readings to a stream.
package feed

import (
	"context"
	"errors"
)

// ErrUnnamed marks the misuse of an empty name, which an optional source may have.
var ErrUnnamed = errors.New("set it, or mark the source Optional")

// Reading is the latest state of one part.
type Reading struct {
	// Data is nil unless the credentials existed when they were last read. Nobody
	// writes to it.
	Data map[string]string
	// Absent is set if they did not exist.
	Absent error
	// Err is set if the part cannot be read now. Data and Absent are still valid.
	Err error
	// Pending means that a read is under way, and that callers should wait for it.
	Pending bool
	// HasSynced is set until an informer has delivered its cache. While it returns
	// false, callers get an error at once. After that, the reading counts as pending.
	HasSynced func() bool
}

// Found returns a reading with a copy of data.
func Found(data map[string][]byte) Reading {
	r := Reading{Data: map[string]string{}}
	for key, value := range data {
		r.Data[key] = string(value)
	}
	return r
}

// Part describes one object, directory or value that a guard reads.
type Part struct {
	// Name is what errors call the part.
	Name string
	// ID is equal for parts that read the same thing. The guards of a Keyed or a
	// Pool share one stream for each ID. A part without an ID is not shared.
	ID any
	// Start returns the first reading, and has later ones published until ctx ends.
	// The stream is locked during the call, so Start must neither block nor publish.
	// Unless the part is passive, ctx has the logger and the redaction for the user's code.
	Start func(ctx context.Context, stream *Stream) Reading
	// Passive means that the part only listens, and sends no request. It is started when
	// its guard is made. Any other part is started when the value is first needed.
	Passive bool
	// Misuse is set if the constructor got a bad argument.
	Misuse error
	// Path is the part's name in a Join, and is the prefix of each of its keys.
	Path     string
	Optional bool
	// Public lists the keys that are not secret, each with Path as its prefix. A key
	// covers all keys below it, and the empty key covers every key.
	Public []string
}

// Fixed returns the Start function of a part whose data never changes.
func Fixed(data map[string]string) func(context.Context, *Stream) Reading {
	return func(context.Context, *Stream) Reading { return Reading{Data: data} }
}

// Spec describes a source. Its field is unexported because lazyinit.Source has it too.
type Spec struct{ parts []Part }

// Of describes a source with these parts.
func Of(parts ...Part) Spec { return Spec{parts} }

// Misused describes a source whose constructor got a bad argument.
func Misused(problem string) Spec { return Of(Part{Misuse: errors.New(problem)}) }

// Parts returns the parts, which the caller must not change.
func (s Spec) Parts() []Part {
	if s.parts == nil {
		return Misused("the Source is zero; get one from FromDir, FromFunc or package secretsource").parts
	}
	return s.parts
}
