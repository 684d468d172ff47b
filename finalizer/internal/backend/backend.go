// Package backend is the narrow view of an API client that the finalizer
// package works through. Adapters fill it in; users never see inside it.
package backend

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// Calls are the requests for one kind. Reads bypass every cache, and each
// returned object belongs to the caller.
type Calls[T objects.Object] struct {
	Origin Origin
	// Now is the clock by which requests are timed.
	Now func() time.Time

	Get func(ctx context.Context, key types.NamespacedName) (T, error)
	// List returns one page, as a list object whose items are of type T.
	List List
	// ListMetadata is List with items of type *metav1.PartialObjectMetadata. It is
	// nil if the client cannot do that.
	ListMetadata List
	// Patch sends a JSON patch.
	Patch  func(ctx context.Context, key types.NamespacedName, patch []byte) (T, error)
	Delete func(ctx context.Context, key types.NamespacedName, opts metav1.DeleteOptions) error

	kind schema.GroupVersionKind
}

// A List reads one page. It heeds Limit, Continue, LabelSelector and FieldSelector.
type List = func(ctx context.Context, namespace string, opts metav1.ListOptions) (runtime.Object, error)

// WithKind returns calls whose Get and Patch set kind on what they return, since
// typed clients clear it. An empty kind changes nothing.
func (c Calls[T]) WithKind(kind schema.GroupVersionKind) Calls[T] {
	if kind.Kind == "" || kind == c.kind {
		return c
	}
	get, patch := c.Get, c.Patch
	stamp := func(obj T, err error) (T, error) {
		if err == nil {
			obj.GetObjectKind().SetGroupVersionKind(kind)
		}
		return obj, err
	}
	c.kind = kind
	c.Get = func(ctx context.Context, key types.NamespacedName) (T, error) { return stamp(get(ctx, key)) }
	c.Patch = func(ctx context.Context, key types.NamespacedName, data []byte) (T, error) {
		return stamp(patch(ctx, key, data))
	}
	return c
}

// For returns a copy of obj, and calls whose replies have the same kind as that
// copy: obj's own or, if it has none, the one given to WithKind.
func (c Calls[T]) For(obj T) (T, Calls[T]) {
	obj = objects.Copy(obj)
	if obj.GetObjectKind().GroupVersionKind().Kind == "" && c.kind.Kind != "" {
		obj.GetObjectKind().SetGroupVersionKind(c.kind)
	}
	return obj, c.WithKind(obj.GetObjectKind().GroupVersionKind())
}

// Store has only private fields, so that finalizer.Store can be defined as
// this type without exporting anything.
type Store[T objects.Object] struct {
	calls  Calls[T]
	misuse error
}

// New returns a store that makes the given calls.
func New[T objects.Object](calls Calls[T]) *Store[T] {
	if calls.Now == nil {
		calls.Now = time.Now
	}
	return &Store[T]{calls: calls}
}

// Misused returns a store that reports a constructor's bad argument on first
// use, which keeps the constructors to one line at the call site.
func Misused[T objects.Object](problem string) *Store[T] {
	return &Store[T]{misuse: errors.New(problem)}
}

// Open returns the store's calls, or why it has none.
func (s *Store[T]) Open() (Calls[T], error) {
	switch {
	case s == nil:
		return Calls[T]{}, errors.New("it is nil")
	case s.misuse != nil:
		return Calls[T]{}, s.misuse
	case s.calls.Get == nil:
		return Calls[T]{}, errors.New("it was not made by a constructor such as TypedStore")
	}
	return s.calls, nil
}

// MayBeOlder compares two resource versions of one object. If they are not numbers,
// any that differs from the newest may be older. An empty newest means that none is known.
func MayBeOlder(version, newest string) bool {
	have, haveErr := strconv.ParseUint(version, 10, 64)
	want, wantErr := strconv.ParseUint(newest, 10, 64)
	return newest != "" && version != newest && (have < want || haveErr != nil || wantErr != nil)
}

// pageSize is client-go's default for paged lists.
const pageSize = 500

// ErrLaterPage marks a failure after the first page, which proves that the
// kind existed when the list began.
var ErrLaterPage = errors.New("on a later page")

// Each visits one consistent snapshot of a namespace, or of all if that is empty,
// under the selectors in opts.
func Each[T objects.Object](ctx context.Context, list List, namespace string, opts metav1.ListOptions, visit func(T) error) error {
	// An unset resourceVersion is what makes the list consistent.
	opts.Limit = pageSize
	for {
		page, err := list(ctx, namespace, opts)
		if err != nil && opts.Continue != "" {
			return fmt.Errorf("%w: %w", ErrLaterPage, err)
		}
		if err != nil {
			return err
		}
		if err := meta.EachListItem(page, func(item runtime.Object) error {
			obj, ok := item.(T)
			if !ok {
				return fmt.Errorf("the list holds %T, not %T", item, obj)
			}
			return visit(obj)
		}); err != nil {
			return err
		}
		listMeta, err := meta.ListAccessor(page)
		if err != nil {
			return err
		}
		// An empty page may still carry a token; only an empty token ends a list.
		if opts.Continue = listMeta.GetContinue(); opts.Continue == "" {
			return nil
		}
	}
}
