package secretsource

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
	"github.com/safereconcile/safereconcile/safe"
)

// minWatchLife is when the server is asked to end a watch, before jitter.
const minWatchLife = 5 * time.Minute

var reconnectBackoff = wait.Backoff{
	Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.5, Cap: 20 * time.Second, Steps: math.MaxInt32,
}

// watcher is not a cache.Reflector, which retries some failures, a refused
// connection among them, without telling anyone.
type watcher[L objectList] struct {
	client  func() listWatcher[L]
	name    string
	absent  error
	clock   clock.WithDelayedExecution
	timeout time.Duration
	publish func(feed.Reading)
	// told is what the guards last heard of the object itself.
	told *feed.Reading
}

func (w *watcher[L]) run(ctx context.Context) {
	backoff := reconnectBackoff
	for ctx.Err() == nil {
		started := w.clock.Now()
		// A nil clientset shows only as a panic, on this goroutine.
		if err := safe.Do(ctx, w.listAndWatch, safe.WithOperation("secretsource.Watch")); err != nil {
			if apierrors.IsNotFound(err) {
				// A list is never NotFound, so this says nothing about the object.
				err = errors.New(err.Error())
			}
			failed := feed.Reading{Err: err}
			if w.told != nil {
				failed.Earlier = w.told.Data
			}
			w.publish(failed)
		}
		if w.clock.Since(started) > time.Minute {
			backoff = reconnectBackoff
		}
		pause := w.clock.NewTimer(backoff.Step())
		select {
		case <-pause.C():
		case <-ctx.Done():
		}
		pause.Stop()
	}
}

func (w *watcher[L]) listAndWatch(ctx context.Context) error {
	life := wait.Jitter(minWatchLife, 1)
	// The deadline ends a connection that died without a word.
	ctx, cancel := context.WithTimeout(ctx, life+time.Minute)
	defer cancel()

	timeout := w.clock.AfterFunc(w.timeout, cancel)
	defer timeout.Stop()
	changes, err := w.connect(ctx, life)
	if inTime := timeout.Stop(); err != nil && !inTime {
		return fmt.Errorf("no answer after %v: %w", w.timeout, context.DeadlineExceeded)
	}
	if err != nil {
		return err
	}
	defer changes.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case event, open := <-changes.ResultChan():
			if !open {
				return nil
			}
			if event.Type == watch.Error {
				return unlessExpired(apierrors.FromObject(event.Object))
			}
			w.handle(event)
		}
	}
}

// connect publishes the object only once it has tried to watch. Fake clientsets
// lose a change made between the two, as a test would right after its first Get.
func (w *watcher[L]) connect(ctx context.Context, life time.Duration) (watch.Interface, error) {
	options := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, w.name).String()}
	list, err := w.client().List(ctx, options)
	if err != nil {
		return nil, err
	}
	reading := feed.Reading{Err: w.absent}
	if err := meta.EachListItem(list, func(item runtime.Object) error {
		if data, ok := w.dataOf(item); ok {
			reading = feed.Reading{Data: data}
		}
		return nil
	}); err != nil {
		return nil, err
	}

	options.ResourceVersion = list.GetResourceVersion()
	options.TimeoutSeconds = ptr.To(int64(life.Seconds()))
	changes, err := w.client().Watch(ctx, options)
	// Under a Role without the verb watch, old news would clear the refusal in
	// every round, and observers would hear of it anew.
	if err == nil || !w.hasTold(reading) {
		w.tell(reading)
	}
	return changes, err
}

func (w *watcher[L]) tell(reading feed.Reading) {
	w.told = &reading
	w.publish(reading)
}

func (w *watcher[L]) hasTold(reading feed.Reading) bool {
	return w.told != nil && errors.Is(w.told.Err, reading.Err) && maps.EqualFunc(w.told.Data, reading.Data, bytes.Equal)
}

func (w *watcher[L]) handle(event watch.Event) {
	data, ok := w.dataOf(event.Object)
	if !ok {
		return
	}
	switch event.Type {
	case watch.Added, watch.Modified:
		w.tell(feed.Reading{Data: data})
	case watch.Deleted:
		w.tell(feed.Reading{Err: w.absent})
	}
}

// dataOf checks the name, since fake clientsets ignore the field selector.
func (w *watcher[L]) dataOf(obj runtime.Object) (data map[string][]byte, ok bool) {
	switch obj := obj.(type) {
	case *corev1.Secret:
		return obj.Data, obj.Name == w.name
	case *corev1.ConfigMap:
		data = make(map[string][]byte, len(obj.Data)+len(obj.BinaryData))
		maps.Copy(data, obj.BinaryData)
		for key, value := range obj.Data {
			data[key] = []byte(value)
		}
		return data, obj.Name == w.name
	}
	return nil, false
}

// unlessExpired drops the routine end of a watch that fell behind.
func unlessExpired(err error) error {
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		return nil
	}
	return err
}
