// Package sim is an in-memory API server, faithful in what finalizers touch:
// UIDs, resource versions, the finalizer lifecycle, JSON patch tests,
// preconditions, paged lists and the three kinds of deletion.
//
// Nothing in it runs by itself. A test steps the garbage collector and delivers
// each informer's events, so every interleaving can be had and repeated.
//
//	server := sim.New()
//	secrets := sim.NewKind[*corev1.Secret](server, corev1.SchemeGroupVersion.WithKind("Secret"))
//	store := finalizer.TypedStore(secrets.Client)
//
// Requests through [Kind.Client] pass the server's [Hook]. The other methods of
// a Kind stand for other actors, and do not. Everything but an [Informer] is
// safe for concurrent use.
package sim

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// Object is a pointer to a Kubernetes object.
type Object = objects.Object

// A Server holds any number of kinds, which share one garbage collector.
type Server struct {
	mu       sync.Mutex
	tables   []*table
	history  []Change // A change's resource version is its index plus one.
	hook     Hook
	pageSize int64
	now      func() time.Time
	memo     Memo
	// collected is the length of the history when the garbage collector last found nothing to do.
	collected int
}

// New returns a server with no kinds.
func New() *Server { return &Server{} }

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

// A Hook stands around a request, on the caller's goroutine and under no lock.
// The request takes effect when it calls do, and the caller gets the error
// that it returns. So it can count, fail before or after the effect, or let
// another actor in between.
type Hook func(call Call, do func() error) error

// SetHook replaces the hook. It may be nil.
func (s *Server) SetHook(hook Hook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hook = hook
}

// SetPageSize makes pages shorter than a list's limit, as a server may. Zero
// means the limit.
func (s *Server) SetPageSize(size int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pageSize = int64(size)
}

// SetClock replaces the source of timestamps. By default they start in 2024
// and advance by a second with each write.
func (s *Server) SetClock(now func() time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.now = now
}

var errNoReply = errors.New("sim: the hook returned nil for a request that did not succeed")

// Send passes a request through the server's hook.
func Send[R any](ctx context.Context, s *Server, call Call, do func() (R, error)) (R, error) {
	var reply, none R
	if err := ctx.Err(); err != nil {
		return none, err
	}
	s.mu.Lock()
	hook := s.hook
	s.mu.Unlock()
	if hook == nil {
		return do()
	}
	outcome := errNoReply
	err := hook(call, func() error {
		reply, outcome = do()
		return outcome
	})
	switch {
	case err != nil:
		return none, err
	case outcome != nil:
		return none, errNoReply
	}
	return reply, nil
}

// A Change is one write, as a watch reports it. Its objects are the server's
// own and must not be changed.
type Change struct {
	Type  watch.EventType
	Group string
	Kind  string
	// Object is the state after the write or, if that removed it, before.
	Object Object
	// Old is the state before the write, and nil for a new object.
	Old Object

	table *table
}

// History returns every write so far, oldest first.
func (s *Server) History() []Change {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.history[:len(s.history):len(s.history)]
}

func (s *Server) nextVersion() string { return strconv.Itoa(len(s.history) + 1) }

var epoch = time.Date(2024, time.January, 1, 0, 0, 0, 0, time.UTC)

// timestamp has whole seconds and the local zone, like one that was decoded.
func (s *Server) timestamp() metav1.Time {
	if s.now != nil {
		return metav1.Unix(s.now().Unix(), 0)
	}
	return metav1.Unix(epoch.Unix()+int64(len(s.history)), 0)
}
