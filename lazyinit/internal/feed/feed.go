// Package feed is the contract between a guard and a source of credentials. A
// source says only that something has changed, and the guard then reads the
// latest state of all its parts.
package feed

import (
	"context"
	"errors"
	"slices"
)

// ErrUnnamed marks the misuse of an empty name, which an optional source may have.
var ErrUnnamed = errors.New("set it, or mark the source Optional")

// Reading is the latest state of a source.
type Reading struct {
	// Data is nil unless the credentials existed when they were last read. Nobody
	// writes to it.
	Data map[string]string
	// Absent is set if they did not exist then.
	Absent error
	// Err is set if the source cannot be read now. Data and Absent still stand.
	Err error
	// Pending says that an answer is on its way, and worth waiting for.
	Pending bool
	// Unsynced says that an informer has yet to fill its cache, which may take long.
	Unsynced bool
}

// Found returns a reading with a copy of data.
func Found(data map[string][]byte) Reading {
	r := Reading{Data: map[string]string{}}
	for key, value := range data {
		r.Data[key] = string(value)
	}
	return r
}

// Subscription is an open source. The guard may hold its lock while it calls
// these methods, so none of them blocks or reports a change.
type Subscription interface {
	Read() Reading
	// Start says that a caller needs a reading. It may be called again. ctx has
	// the logger and the redaction for the user's code, and never ends.
	Start(ctx context.Context)
	// Refresh makes a polled source read again now, and Pending until it has.
	Refresh()
	Stop()
}

// Fixed is a subscription whose reading never changes.
type Fixed Reading

// Open is the Open of a [Part].
func (f Fixed) Open(*Streams, func()) Subscription { return f }

// Read returns f.
func (f Fixed) Read() Reading { return Reading(f) }

// Start does nothing.
func (Fixed) Start(context.Context) {}

// Refresh does nothing.
func (Fixed) Refresh() {}

// Stop does nothing.
func (Fixed) Stop() {}

// Part describes one object, directory or value that a guard reads.
type Part struct {
	// Name is what errors call it.
	Name string
	// Open subscribes. The source later calls changed, while it holds no lock.
	Open func(streams *Streams, changed func()) Subscription
	// Misuse is set if the constructor got a bad argument.
	Misuse error
	// Path is its name in a join, and goes before each of its keys.
	Path     string
	Optional bool
	// Public lists the keys that are not secret, each with Path before it. A key
	// stands for all below it, and the empty key is above all others.
	Public []string
}

// Spec describes a source. The zero Spec has no parts.
type Spec struct{ parts []Part }

// Of describes a source with these parts.
func Of(parts ...Part) Spec { return Spec{parts} }

// Misused describes a source whose constructor got a bad argument.
func Misused(problem string) Spec { return Of(Part{Misuse: errors.New(problem)}) }

// Parts returns a shallow copy of the parts.
func (s Spec) Parts() []Part { return slices.Clone(s.parts) }
