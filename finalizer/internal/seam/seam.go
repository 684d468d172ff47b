// Package seam is how the packages below finalizer reach into a Finalizer, so
// that it need export nothing for them.
package seam

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// Finalizer is the inside of a finalizer.Finalizer. F is *finalizer.Finalizer[T].
type Finalizer[T objects.Object, F any] struct {
	// Wrap returns a copy of the Finalizer whose steps call users' code through around.
	Wrap func(around func(ctx context.Context, step Step[T], run func() error) error) F
	// With returns a copy of the Finalizer with one more setting, a finalizer.Option[T].
	With func(option any) (F, error)
	// Needs returns what the Finalizer asks of its controller.
	Needs func() Needs[T]
	// InScope reports whether the Finalizer is for an object.
	InScope func(T) bool
	// Holds are those that it acquires.
	Holds []Hold[T]
	// Admits holds the annotation of each relation that admits the Finalizer's objects.
	Admits []string
	// Awaits holds the relations whose children the Finalizer waits for.
	Awaits []Awaited
}

// Awaited is a relation that was given to WaitForChildren.
type Awaited struct {
	Annotation string // Empty if the relation admits nobody.
	Children   any    // The children's *finalizer.Store.
	HasParent  func(child objects.Object) bool
	// NeverPause keeps the relation from spacing out its lists in real time.
	NeverPause func()
}

// A Step is a cleanup step that is about to run a user's function.
type Step[T objects.Object] struct {
	Name   string
	Object T
	// WaitedFor holds the annotation of each relation whose children were found
	// to be gone. It is empty for an object that is gone itself.
	WaitedFor []string
}

// A Door is embedded in a Finalizer. Having no exported method, it adds nothing to the API.
type Door struct{ inside any }

func (d *Door) open() any { return d.inside }

// Fit returns the Door that leads to inside.
func Fit[T objects.Object, F any](inside Finalizer[T, F]) Door { return Door{inside} }

// Open returns the inside of f, which must not be nil. ok is false unless f was
// made by finalizer.New.
func Open[T objects.Object, F interface{ open() any }](f F) (inside Finalizer[T, F], ok bool) {
	inside, ok = f.open().(Finalizer[T, F])
	return inside, ok
}

// A Hold is what a tester needs to know of one.
type Hold[T objects.Object] struct {
	Side
	Used any // The *finalizer.Store of the used kind.
	// Named returns what a user refers to.
	Named func(user T) []types.NamespacedName
	// NeverPause keeps the hold from spacing out its lists in real time.
	NeverPause func()
}
