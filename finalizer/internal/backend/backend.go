// Package backend has the requests that package finalizer sends for one kind. A store's
// constructor supplies the client's calls, and this package interprets their replies.
package backend

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// Calls are the requests for one kind. No read uses a cache, and the caller may
// change each returned object.
type Calls[T objects.Object] struct {
	Origin Origin
	// Kind is set on each object that is read or patched. It is empty if the client does not know it.
	Kind schema.GroupVersionKind
	// Now is the clock by which requests are timed.
	Now func() time.Time

	Get func(ctx context.Context, key types.NamespacedName) (T, error)
	// List returns one page, as a list object whose items are of type T.
	List List
	// ListMetadata is List with items of type *metav1.PartialObjectMetadata. It is
	// nil if the client cannot list metadata.
	ListMetadata List
	// Patch sends a JSON patch.
	Patch  func(ctx context.Context, key types.NamespacedName, patch []byte) (T, error)
	Delete func(ctx context.Context, key types.NamespacedName, opts metav1.DeleteOptions) error
}

// A List reads one page. It must honour Limit, Continue, LabelSelector and FieldSelector.
type List = func(ctx context.Context, namespace string, opts metav1.ListOptions) (runtime.Object, error)

// An Origin tells the adapter that made a store which kind and cluster the store is
// for. It is nil for the stores that package finalizer makes.
type Origin interface {
	// Kind is the kind's name, such as "Secret".
	Kind() string
	GroupKind() schema.GroupKind
}

// Store has only unexported fields, so that finalizer.Store can be defined as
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

// Misused returns a store whose first use reports a bad argument of its constructor.
// That way the constructors need not return an error.
func Misused[T objects.Object](problem string) *Store[T] {
	return &Store[T]{misuse: errors.New(problem)}
}

// Open returns the store's calls, or the reason why it has none.
func (s *Store[T]) Open() (none Calls[T], err error) {
	switch {
	case s == nil:
		return none, errors.New("it is nil")
	case s.calls.Get == nil && s.misuse == nil:
		return none, errors.New("it was not made by a constructor such as TypedStore")
	}
	return s.calls, s.misuse
}

// ErrFinished means that nothing is left to do for an object, as when it no longer exists.
var ErrFinished = errors.New("nothing is left to do")

// Read returns whichever object has the name now.
func (c Calls[T]) Read(ctx context.Context, key types.NamespacedName) (none T, found bool, err error) {
	obj, err := c.Get(ctx, key)
	switch {
	case err == nil:
		return c.WithKind(obj), true, nil
	case IsGone(err, key.Name):
		return none, false, nil
	}
	return none, false, fmt.Errorf("reading %s: %w", cache.NamespacedNameAsObjectName(key), err)
}

// Reread returns the API server's copy of obj. Beside an error it returns obj itself.
// The error is ErrFinished if the object is deleted, or another one has its name.
func (c Calls[T]) Reread(ctx context.Context, obj T) (T, error) {
	live, found, err := c.Read(ctx, objects.Key(obj))
	switch {
	case err != nil:
		return obj, err
	case found && live.GetUID() == obj.GetUID():
		return live, nil
	case found && obj.GetUID() == "":
		return obj, errors.New("the object has no UID: pass one that was read from the API server or a cache")
	}
	return obj, ErrFinished
}

// For returns a copy of obj, and calls whose replies have the same kind as that copy.
// That is obj's own kind if it has one.
func (c Calls[T]) For(obj T) (T, Calls[T]) {
	if kind := obj.GetObjectKind().GroupVersionKind(); kind.Kind != "" {
		c.Kind = kind
	}
	return c.WithKind(objects.Copy(obj)), c
}

// WithKind sets c.Kind on obj, and returns obj. Typed clients clear the kind of what
// they decode, and users need it for ownerReferences.
func (c Calls[T]) WithKind(obj T) T {
	if c.Kind.Kind != "" {
		obj.GetObjectKind().SetGroupVersionKind(c.Kind)
	}
	return obj
}

// IsGone reports whether err says that the object with the name does not exist. Only a
// 404 that names the object says so. A removed CRD, an unknown version, a wrong scope
// and a webhook's denial can give a 404 too.
func IsGone(err error, name string) bool {
	var status apierrors.APIStatus
	if !apierrors.IsNotFound(err) || apierrors.IsUnexpectedServerError(err) || !errors.As(err, &status) {
		return false
	}
	details := status.Status().Details
	return details != nil && details.Name == name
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

// errLaterPage marks a failure after the first page. Such a failure proves that the
// kind existed when the list began.
var errLaterPage = errors.New("on a later page")

// Each visits one consistent snapshot of a namespace, or of all namespaces if that is
// empty. It applies the selectors in opts.
func Each[T objects.Object](ctx context.Context, list List, namespace string, opts metav1.ListOptions, visit func(T) error) error {
	// The list is consistent because its resourceVersion is not set.
	opts.Limit = pageSize
	for {
		page, err := list(ctx, namespace, opts)
		if err != nil && opts.Continue != "" {
			return fmt.Errorf("%w: %w", errLaterPage, err)
		}
		if err != nil {
			return err
		}
		if err := meta.EachListItem(page, func(item runtime.Object) error {
			obj, ok := item.(T)
			if !ok {
				return fmt.Errorf("the list has items of type %T, not %T", item, obj)
			}
			return visit(obj)
		}); err != nil {
			return err
		}
		// An empty page may still have a token. Only an empty token ends a list.
		if opts.Continue, err = meta.NewAccessor().Continue(page); opts.Continue == "" {
			return err
		}
	}
}

// IsUnknownKind reports whether a list failed because the server does not serve the kind.
func IsUnknownKind(err error) bool {
	return (apierrors.IsNotFound(err) || meta.IsNoMatchError(err)) && !errors.Is(err, errLaterPage)
}
