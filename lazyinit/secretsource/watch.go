package secretsource

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
	"github.com/safereconcile/safereconcile/safe"
)

// minWatchLife is when the server is asked to end a watch, before jitter.
const minWatchLife = 5 * time.Minute

var reconnectBackoff = wait.Backoff{
	Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.5, Cap: 20 * time.Second, Steps: math.MaxInt32,
}

// secretClient is the part of client-go's SecretInterface that Watch needs.
// Naming that type would compile every API group.
type secretClient interface {
	List(context.Context, metav1.ListOptions) (*corev1.SecretList, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Watch returns a source that watches one Secret by name:
//
//	secretsource.Watch(clientset.CoreV1().Secrets, "kube-system", "cloud")
//
// It needs the verbs list and watch, which a Role may limit to that Secret with
// resourceNames. Each guard opens its own watch when its value is first needed,
// and that call waits for the answer.
//
// A refusal or an outage is [lazyinit.ErrSourceFailed], for which
// apierrors.IsForbidden and its like hold, and is retried with backoff. If the
// Secret was read before, the guard goes on with it.
func Watch[C secretClient](inNamespace func(namespace string) C, namespace, name string) lazyinit.Source {
	if inNamespace == nil {
		return lazyinit.Source(feed.Misused(errors.New("secretsource.Watch: inNamespace is nil")))
	}
	if err := validateName(namespace, name); err != nil {
		return lazyinit.Source(feed.Misused(err))
	}
	return lazyinit.Source(feed.New("Secret "+namespace+"/"+name, func(to feed.Subscriber) (feed.Subscription, error) {
		ctx, cancel := context.WithCancel(context.Background())
		w := &watcher{secrets: func() secretClient { return inNamespace(namespace) }, name: name, to: to}
		var start sync.Once
		return feed.Subscription{
			Demand: func() bool {
				start.Do(func() { go w.run(ctx) })
				return true
			},
			Stop: cancel,
		}, nil
	}))
}

// watcher is not a cache.Reflector, which retries some failures, a refused
// connection among them, without telling anyone.
type watcher struct {
	secrets func() secretClient
	name    string
	to      feed.Subscriber
	// told is what the guard last heard of the Secret itself.
	told *feed.Reading
}

func (w *watcher) run(ctx context.Context) {
	backoff := reconnectBackoff
	for ctx.Err() == nil {
		started := w.to.Clock.Now()
		// A nil clientset shows only as a panic, on this goroutine.
		if err := safe.Do(ctx, w.listAndWatch, safe.WithOperation("secretsource.Watch")); err != nil {
			if apierrors.IsNotFound(err) {
				// A list is never NotFound, so this says nothing about the Secret.
				err = errors.New(err.Error())
			}
			w.to.Publish(feed.Reading{Err: err})
		}
		if w.to.Clock.Since(started) > time.Minute {
			backoff = reconnectBackoff
		}
		pause := w.to.Clock.NewTimer(backoff.Step())
		select {
		case <-pause.C():
		case <-ctx.Done():
		}
		pause.Stop()
	}
}

func (w *watcher) listAndWatch(ctx context.Context) error {
	life := wait.Jitter(minWatchLife, 1)
	// The deadline ends a connection that died without a word.
	ctx, cancel := context.WithTimeout(ctx, life+time.Minute)
	defer cancel()

	timeout := w.to.Clock.AfterFunc(w.to.Timeout, cancel)
	defer timeout.Stop()
	changes, err := w.connect(ctx, life)
	if inTime := timeout.Stop(); err != nil && !inTime {
		return fmt.Errorf("no answer after %v: %w", w.to.Timeout, context.DeadlineExceeded)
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
			w.publish(event)
		}
	}
}

// connect publishes the Secret only once it has tried to watch. Fake clientsets
// lose a change made between the two, as a test would right after its first Get.
func (w *watcher) connect(ctx context.Context, life time.Duration) (watch.Interface, error) {
	options := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, w.name).String()}
	list, err := w.secrets().List(ctx, options)
	if err != nil {
		return nil, err
	}
	reading := feed.Reading{Err: errAbsent}
	for i := range list.Items {
		if secret := &list.Items[i]; secret.Name == w.name {
			reading = feed.Reading{Data: secret.Data}
		}
	}

	options.ResourceVersion = list.ResourceVersion
	options.TimeoutSeconds = ptr.To(int64(life.Seconds()))
	changes, err := w.secrets().Watch(ctx, options)
	// Under a Role without the verb watch, old news would clear the refusal in
	// every round, and observers would hear of it anew.
	if err == nil || !w.hasTold(reading) {
		w.tell(reading)
	}
	return changes, err
}

func (w *watcher) tell(reading feed.Reading) {
	w.told = &reading
	w.to.Publish(reading)
}

func (w *watcher) hasTold(reading feed.Reading) bool {
	return w.told != nil && errors.Is(w.told.Err, reading.Err) && maps.EqualFunc(w.told.Data, reading.Data, bytes.Equal)
}

func (w *watcher) publish(event watch.Event) {
	// Fake clientsets ignore the field selector.
	secret, ok := event.Object.(*corev1.Secret)
	if !ok || secret.Name != w.name {
		return
	}
	switch event.Type {
	case watch.Added, watch.Modified:
		w.tell(feed.Reading{Data: secret.Data})
	case watch.Deleted:
		w.tell(feed.Reading{Err: errAbsent})
	}
}

// unlessExpired drops the routine end of a watch that fell behind.
func unlessExpired(err error) error {
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		return nil
	}
	return err
}
