package secretsource

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"net"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
	"github.com/safereconcile/safereconcile/safe"
)

const (
	// minWatchLife is how long a watch lasts before it is resumed anew, before jitter.
	// That replaces a connection that has died silently.
	minWatchLife = 5 * time.Minute
	// A watch that ends sooner than this is taken for a failure.
	minHealthyWatch = 250 * time.Millisecond
	// redialPause is the pause, before jitter, while the server cannot be reached.
	// It does not grow, since such attempts cost the server nothing.
	redialPause = 2 * time.Second
	// parallelTurns is how many queues of each sort a clientset has.
	parallelTurns = 4
)

var reconnectBackoff = wait.Backoff{
	Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.5, Cap: 20 * time.Second, Steps: math.MaxInt32,
}

// watcher is not a cache.Reflector, which retries some failures, a refused
// connection among them, without telling anyone.
type watcher[L objectList] struct {
	object
	client listWatcher[L]
	stream *feed.Stream
	// attempted is set after the first attempt to connect, for which callers wait.
	attempted bool
	// resourceVersion is where the next watch resumes. If it is empty, a list comes first.
	resourceVersion string
}

func (w *watcher[L]) run(ctx context.Context) {
	backoff := reconnectBackoff
	for ctx.Err() == nil {
		// A nil clientset shows only as a panic, on this goroutine.
		healthy, err := safe.Call(ctx, w.watch, safe.WithOperation("secretsource.Watch"))
		w.attempted = true
		if healthy {
			backoff = reconnectBackoff
			continue
		}
		pause := backoff.Step()
		if errors.As(err, new(net.Error)) {
			pause, backoff = wait.Jitter(redialPause, 0.5), reconnectBackoff
		} else {
			w.resourceVersion = ""
		}
		// A watch that fell behind is routine.
		if err != nil && !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
			w.stream.Publish(feed.Reading{Err: err})
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// watch follows the object until one watch ends, and reports whether the next can
// resume at once.
func (w *watcher[L]) watch(ctx context.Context) (healthy bool, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	changes, err := w.connect(ctx, cancel)
	if err != nil {
		return false, cmp.Or(context.Cause(ctx), err)
	}
	defer changes.Stop()
	defer context.AfterFunc(ctx, changes.Stop)()
	defer time.AfterFunc(wait.Jitter(minWatchLife, 1), changes.Stop).Stop()

	opened := time.Now()
	for event := range changes.ResultChan() {
		if event.Type == watch.Error {
			// With this cause, client-go says that the connection broke or timed out.
			if err := apierrors.FromObject(event.Object); !apierrors.HasStatusCause(err, "ClientWatchDecoding") {
				return false, err
			}
			break
		}
		if obj, ok := event.Object.(metav1.Object); ok {
			w.resourceVersion = obj.GetResourceVersion() // A bookmark has only this.
		}
		if reading, ok := w.readingOf(event.Object); ok {
			if event.Type == watch.Deleted {
				reading = w.absent()
			}
			w.stream.Publish(reading)
		}
	}
	return time.Since(opened) >= minHealthyWatch, nil
}

// connect opens a watch, after a list if it cannot resume. It calls cancel if
// that takes too long.
func (w *watcher[L]) connect(ctx context.Context, cancel context.CancelCauseFunc) (watch.Interface, error) {
	mustList := w.resourceVersion == ""
	// Callers hear of a long queue, but the watcher keeps its place.
	queued := w.stream.AfterTimeout(func(error) {})
	defer awaitTurn(queue{w.reader, w.attempted, mustList, rand.N(parallelTurns)})()
	queued.Stop()
	defer w.stream.AfterTimeout(cancel).Stop()

	var reading feed.Reading
	options := metav1.ListOptions{FieldSelector: "metadata.name=" + w.name}
	if mustList {
		list, err := w.client.List(ctx, options)
		if err != nil {
			return nil, err
		}
		reading, w.resourceVersion = w.absent(), list.GetResourceVersion()
		items, _ := meta.ExtractList(list) // It fails only for what is no list.
		for _, item := range items {
			if found, ok := w.readingOf(item); ok {
				reading = found
			}
		}
	}
	options.ResourceVersion, options.AllowWatchBookmarks = w.resourceVersion, true
	changes, err := w.client.Watch(ctx, options)
	// The list is published only now. Fake clientsets lose a change made before the
	// watch, as a test would make right after its first Get.
	reading.Err = cmp.Or(context.Cause(ctx), err)
	w.stream.Publish(reading)
	return changes, err
}

func (w *watcher[L]) absent() feed.Reading {
	return feed.Reading{Absent: errors.New("create the " + w.kind)}
}

// readingOf checks the name, since fake clientsets ignore the field selector.
func (w *watcher[L]) readingOf(obj runtime.Object) (reading feed.Reading, ok bool) {
	switch obj := obj.(type) {
	case *corev1.Secret:
		return feed.Found(obj.Data), obj.Name == w.name
	case *corev1.ConfigMap:
		reading = feed.Found(obj.BinaryData)
		maps.Copy(reading.Data, obj.Data)
		return reading, obj.Name == w.name
	}
	return reading, false
}
