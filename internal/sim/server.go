// Package sim is an in-memory API server. It behaves like a real one in all that
// finalizers depend on: UIDs, resource versions, terminating objects, JSON patch
// tests, preconditions, paged lists and the three propagation policies.
//
//	server := sim.New()
//	secrets := sim.NewKind[*corev1.Secret](server, corev1.SchemeGroupVersion.WithKind("Secret"))
//	store := finalizer.TypedStore(secrets.Client)
//
// Nothing runs in the background. A test runs the garbage collector and delivers
// each informer's events itself, so it can choose and repeat any order of events.
//
// Requests through [Kind.Client] pass the server's [Hook]. The other methods of
// a Kind act for other clients, and skip the hook. Everything but an [Informer] is
// safe for concurrent use.
package sim

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// Object is a pointer to a Kubernetes object.
type Object = objects.Object

// A Server holds any number of kinds, which share one garbage collector.
type Server struct {
	// Memo may be set before the first request.
	Memo Memo

	mu       sync.Mutex
	tables   []*table
	history  []Change // A change's resource version is its index plus one.
	hook     Hook
	pageSize int
	now      func() time.Time
	// collected is the length of the history when the garbage collector last found nothing to do.
	collected int
}

// New returns a server with no kinds.
func New() *Server {
	s := &Server{hook: func(_ Call, do func() error) error { return do() }}
	s.now = func() time.Time {
		return time.Date(2024, time.January, 1, 0, 0, len(s.history), 0, time.UTC)
	}
	return s
}

// A Verb is the kind of a request.
type Verb string

// The first four are what a store sends.
const (
	Get          Verb = "get"
	List         Verb = "list"
	Patch        Verb = "patch"
	Delete       Verb = "delete"
	Create       Verb = "create"
	Update       Verb = "update"
	UpdateStatus Verb = "update the status of"
)

// A Call is one request. A list's Key has only a namespace.
type Call struct {
	Verb          Verb
	Kind          string
	Key           types.NamespacedName
	ListOptions   metav1.ListOptions
	DeleteOptions metav1.DeleteOptions
	Patch         []byte
}

// A Hook runs in place of a request, on the caller's goroutine and under no lock.
// The request takes effect when the hook calls do, and the caller gets the hook's
// error. So a hook can count requests, fail one before or after its effect, or let
// another client write first. It must not return nil unless do has.
type Hook func(call Call, do func() error) error

// SetHook replaces the hook. Like the other setters, it must not run beside a request.
func (s *Server) SetHook(hook Hook) { s.hook = hook }

// SetPageSize makes pages shorter than a list's limit, as a server may. Zero
// means the limit.
func (s *Server) SetPageSize(size int) { s.pageSize = size }

// SetClock replaces the source of timestamps. By default they start in 2024
// and advance by a second with each write.
func (s *Server) SetClock(now func() time.Time) { s.now = now }

// Send passes a request through the server's hook.
func Send[R any](ctx context.Context, s *Server, call Call, do func() (R, error)) (none R, err error) {
	if err := ctx.Err(); err != nil {
		return none, err
	}
	var reply R
	if err := s.hook(call, func() (err error) {
		reply, err = do()
		return err
	}); err != nil {
		return none, err
	}
	return reply, nil
}

// A Change is one write, as a watch reports it. Its objects belong to the server
// and must not be changed.
type Change struct {
	Type watch.EventType
	Kind schema.GroupKind
	// Object is the state after the write or, if the write removed it, the last state.
	Object Object
	// Old is the state before the write. It is nil for a new object.
	Old Object
}

// History returns every write so far, oldest first.
func (s *Server) History() []Change {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clip(s.history)
}

func (s *Server) nextVersion() string { return strconv.Itoa(len(s.history) + 1) }

// timestamp has whole seconds and the local zone, like one that was decoded.
func (s *Server) timestamp() metav1.Time { return metav1.Unix(s.now().Unix(), 0) }
