package worker_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/util/workqueue"
	"pgregory.net/rapid"

	"github.com/safereconcile/safereconcile/safe"
	"github.com/safereconcile/safereconcile/safe/internal/logtest"
	"github.com/safereconcile/safereconcile/safe/worker"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

type syncFunc = func(context.Context, string) (worker.Result, error)

// A spyQueue is a real queue that records what is done to each item and skips
// all delays.
type spyQueue struct {
	workqueue.TypedRateLimitingInterface[string]
	mu    sync.Mutex
	calls map[string][]string
}

func newQueue(items ...string) *spyQueue {
	q := &spyQueue{
		TypedRateLimitingInterface: workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]()),
		calls:                      map[string][]string{},
	}
	for _, item := range items {
		q.Add(item)
	}
	return q
}

func (q *spyQueue) record(item, call string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.calls[item] = append(q.calls[item], call)
}

func (q *spyQueue) Forget(item string) { q.record(item, "Forget") }

func (q *spyQueue) AddRateLimited(item string) {
	q.record(item, "AddRateLimited")
	q.Add(item)
}

func (q *spyQueue) AddAfter(item string, delay time.Duration) {
	q.record(item, "AddAfter "+delay.String())
	q.Add(item)
}

func (q *spyQueue) Done(item string) {
	q.record(item, "Done")
	q.TypedRateLimitingInterface.Done(item)
}

// A running is a call of Run in the background.
type running struct {
	events chan worker.Event
	cancel context.CancelFunc
	done   <-chan error
}

func start(ctx context.Context, queue *spyQueue, fn syncFunc, opts ...worker.Option) *running {
	r := &running{events: make(chan worker.Event, 1000)}
	ctx, r.cancel = context.WithCancel(ctx)
	opts = append(opts, worker.WithObserver(func(_ context.Context, e worker.Event) { r.events <- e }))
	r.done = safe.Go(ctx, func(ctx context.Context) error { return worker.Run(ctx, queue, fn, opts...) })
	return r
}

func (r *running) stop(t rapid.TB) {
	t.Helper()
	r.cancel()
	if err := receive(t, r.done); err != nil {
		t.Fatal(err)
	}
}

func (r *running) expect(t *testing.T, key string, outcome worker.Reason) worker.Event {
	t.Helper()
	e := receive(t, r.events)
	if e.Key != key || e.Reason != outcome {
		t.Fatalf("got %+v, want %s %s", e, key, outcome)
	}
	return e
}

func receive[T any](t rapid.TB, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(20 * time.Second):
		t.Fatal("timed out")
	}
	return value
}

type nilError struct{ cause error }

func (e *nilError) Error() string { return e.cause.Error() }
func (e *nilError) Unwrap() error { return e.cause }

type ending struct {
	act     func() (worker.Result, error)
	outcome worker.Reason
	calls   []string
}

var (
	later   = worker.Result{RequeueAfter: time.Hour}
	retried = []string{"AddRateLimited", "Done"}
	success = ending{func() (worker.Result, error) { return worker.Result{}, nil }, worker.Succeeded, []string{"Forget", "Done"}}
	setback = rapid.SampledFrom([]ending{
		{func() (worker.Result, error) { return later, nil }, worker.Requeued, []string{"Forget", "AddAfter 1h0m0s", "Done"}},
		{func() (worker.Result, error) { return later, errors.New("failed") }, worker.Failed, retried},
		{func() (worker.Result, error) { return later, (*nilError)(nil) }, worker.Failed, retried},
		{func() (worker.Result, error) { panic("boom") }, worker.Panicked, retried},
		{func() (worker.Result, error) { runtime.Goexit(); return later, nil }, worker.Panicked, retried},
	})
)

func TestEveryItemGetsThroughAnySetbacks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		queue := newQueue()
		scripts := map[string]chan ending{}
		wantCalls, wantOutcomes, total := map[string][]string{}, map[string][]worker.Reason{}, 0
		for i, setbacks := range rapid.SliceOfN(rapid.SliceOfN(setback, 0, 4), 1, 5).Draw(t, "setbacks") {
			key := fmt.Sprint("item-", i)
			scripts[key] = make(chan ending, len(setbacks)+1)
			for _, e := range append(setbacks, success) {
				scripts[key] <- e
				wantCalls[key] = append(wantCalls[key], e.calls...)
				wantOutcomes[key] = append(wantOutcomes[key], e.outcome)
				total++
			}
			queue.Add(key)
		}

		r := start(logtest.Quiet(), queue, func(_ context.Context, key string) (worker.Result, error) { return (<-scripts[key]).act() },
			worker.WithWorkers(rapid.IntRange(1, 3).Draw(t, "workers")))
		outcomes := map[string][]worker.Reason{}
		for range total {
			e := receive(t, r.events)
			outcomes[e.Key] = append(outcomes[e.Key], e.Reason)
		}
		r.stop(t)
		if diff := cmp.Diff(wantCalls, queue.calls) + cmp.Diff(wantOutcomes, outcomes); diff != "" {
			t.Fatalf("(-want +got):\n%s", diff)
		}
	})
}

func TestOverdueCallIsReportedAndKeepsItsKey(t *testing.T) {
	ctx, log := logtest.New()
	queue := newQueue("stuck")
	entered, release := make(chan struct{}, 2), make(chan struct{})
	r := start(ctx, queue, func(_ context.Context, key string) (worker.Result, error) {
		if key == "stuck" {
			entered <- struct{}{}
			<-release
		}
		return worker.Result{}, nil
	}, worker.WithWorkers(2), worker.WithTimeout(10*time.Millisecond))
	defer r.stop(t)
	defer close(release)

	if e := r.expect(t, "stuck", worker.Overdue); e.Duration < 10*time.Millisecond {
		t.Errorf("overdue after only %v", e.Duration)
	}
	// The free worker would take these in order, if the first were not held.
	queue.Add("stuck")
	queue.Add("other")
	for e := receive(t, r.events); e.Key != "other" || e.Reason != worker.Succeeded; {
		e = receive(t, r.events)
	}
	if len(entered) > 1 {
		t.Error("the key ran again while its old call lived")
	}
	if got := log.String(); !strings.Contains(got, "overdue") || !strings.Contains(got, `key="stuck"`) {
		t.Errorf("logged %q, want the overdue key", got)
	}
}

func TestTimeoutEndsTheCallsContext(t *testing.T) {
	r := start(logtest.Quiet(), newQueue("slow"), func(ctx context.Context, _ string) (worker.Result, error) {
		<-ctx.Done()
		return worker.Result{}, ctx.Err()
	}, worker.WithTimeout(time.Millisecond))
	defer r.stop(t)
	for range 20 {
		r.expect(t, "slow", worker.Overdue)
		if e := r.expect(t, "slow", worker.Failed); e.Err != context.DeadlineExceeded {
			t.Fatalf("got %v, want the call's own error", e.Err)
		}
	}
}

func TestStoppingWaitsForTheCallAndStartsNoOther(t *testing.T) {
	ctx, log := logtest.New()
	queue, entered := newQueue("first", "second"), make(chan struct{}, 2)
	r := start(ctx, queue, func(ctx context.Context, _ string) (worker.Result, error) {
		entered <- struct{}{}
		<-ctx.Done()
		return worker.Result{}, ctx.Err()
	}, worker.WithTimeout(time.Hour))
	receive(t, entered)
	r.stop(t)
	if len(r.events) != 1 || len(entered) != 0 || !queue.ShuttingDown() || log.String() != "" {
		t.Errorf("%d calls ended and %d more began, want 1, 0 and a quiet shutdown; log: %s", len(r.events), len(entered), log)
	}
}

func TestQueueThatIsShutDownIsFinishedAndFailuresAreLogged(t *testing.T) {
	ctx, log := logtest.New()
	queue := newQueue("fails", "panics", "wraps", "works")
	queue.ShutDown()
	var observed []string
	r := start(ctx, queue, func(ctx context.Context, key string) (worker.Result, error) {
		switch key {
		case "fails":
			return worker.Result{}, errors.New("no address")
		case "panics":
			panic("boom")
		case "wraps":
			return worker.Result{}, fmt.Errorf("step: %w", safe.Do(ctx, func(context.Context) error { panic("boom") }))
		}
		return worker.Result{RequeueAfter: -1}, nil
	},
		worker.Option{}, worker.WithObserver(nil),
		worker.WithObserver(func(context.Context, worker.Event) { panic("observer") }),
		worker.WithObserver(func(context.Context, worker.Event) { runtime.Goexit() }),
		worker.WithRecovery(safe.WithObserver(func(_ context.Context, p *safe.PanicError) { observed = append(observed, p.Key()) })))
	defer r.cancel()
	if err := receive(t, r.done); err != nil {
		t.Fatal(err)
	}
	r.expect(t, "fails", worker.Failed)
	r.expect(t, "panics", worker.Panicked)
	r.expect(t, "wraps", worker.Panicked)
	r.expect(t, "works", worker.Succeeded)
	if got := log.String(); !strings.Contains(got, "no address") || strings.Count(got, "will be retried") != 2 || !cmp.Equal(observed, []string{"panics"}) {
		t.Errorf("observed %v and logged:\n%s", observed, got)
	}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	ctx, queue := context.Background(), newQueue()
	queue.ShutDown()
	fn := func(context.Context, string) (worker.Result, error) { return worker.Result{}, nil }
	var noContext context.Context
	for want, err := range map[string]error{
		"ctx is nil":       worker.Run(noContext, queue, fn),
		"queue is nil":     worker.Run(ctx, nil, fn),
		"fn is nil":        worker.Run(ctx, queue, nil),
		"WithWorkers(0)":   worker.Run(ctx, queue, fn, worker.WithWorkers(0)),
		"WithTimeout(-1s)": worker.Run(ctx, queue, fn, worker.WithTimeout(-time.Second)),
	} {
		if err == nil || !strings.HasPrefix(err.Error(), "worker: "+want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
