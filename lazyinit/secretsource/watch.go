package secretsource

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
	"github.com/safereconcile/safereconcile/safe"
)

// secretClient is the part of client-go's SecretInterface that Watch needs.
// Naming that type would compile every API group.
type secretClient interface {
	List(context.Context, metav1.ListOptions) (*corev1.SecretList, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

type configMapClient = listWatcher[*corev1.ConfigMapList]

type listWatcher[L objectList] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

type objectList interface {
	runtime.Object
	GetResourceVersion() string
}

// Watch returns a source that watches one Secret by name, and caches no other:
//
//	secretsource.Watch(clientset.CoreV1().Secrets, "kube-system", "cloud")
//
// It needs the verbs list and watch, which a Role may limit to that Secret with
// resourceNames. The watch is opened when a value is first needed, and that call
// waits for the answer. All guards of a [lazyinit.Pool] or a [lazyinit.Keyed]
// that name the Secret through the same clientset share one watch, which ends
// with the last of them.
//
// A refusal or an outage is [lazyinit.ErrSourceFailed], for which
// apierrors.IsForbidden and its like hold, and is retried with backoff. If the
// Secret was read before, the guard goes on with it.
func Watch[C secretClient](inNamespace func(namespace string) C, namespace, name string) lazyinit.Source {
	if inNamespace == nil {
		return lazyinit.Source(feed.Misused(errors.New("secretsource.Watch: inNamespace is nil")))
	}
	client := func() listWatcher[*corev1.SecretList] { return inNamespace(namespace) }
	return lazyinit.Source(feed.Of(watched(client, object{secretKind, namespace, name})))
}

// WatchConfigMap returns a source that watches one ConfigMap by name, as [Watch]
// does a Secret. Its keys are those of data and binaryData. They are not secret,
// so they stay readable in errors.
func WatchConfigMap[C configMapClient](inNamespace func(namespace string) C, namespace, name string) lazyinit.Source {
	if inNamespace == nil {
		return lazyinit.Source(feed.Misused(errors.New("secretsource.WatchConfigMap: inNamespace is nil")))
	}
	part := watched(func() configMapClient { return inNamespace(namespace) }, object{configMapKind, namespace, name})
	part.Public = []string{""}
	return lazyinit.Source(feed.Of(part))
}

type object struct{ kind, namespace, name string }

// watchID is equal for watches that see the same thing.
type watchID struct {
	object
	cluster any
}

func watched[L objectList](client func() listWatcher[L], obj object) feed.Part {
	if err := validateName(obj.kind, obj.namespace, obj.name); err != nil {
		return feed.Part{Misuse: err}
	}
	follow := func(ctx context.Context, to *feed.Subscriber) {
		// A client that panics shares nothing, and the watcher reports it.
		id := watchID{obj, to}
		_ = safe.Do(ctx, func(context.Context) error {
			if cluster := clusterOf(client()); reflect.ValueOf(cluster).Comparable() {
				id.cluster = cluster
			}
			return nil
		}, safe.WithOperation("secretsource.Watch"))
		// The watcher may outlast this guard, and must not keep it in memory.
		w := &watcher[L]{client: client, name: obj.name, absent: absent(obj.kind), clock: to.Clock, timeout: to.Timeout}
		to.Streams.Follow(ctx, id, to, func(ctx context.Context, publish func(feed.Reading)) {
			w.publish = publish
			w.run(ctx)
		})
	}
	return feed.Part{Name: obj.kind + " " + obj.namespace + "/" + obj.name, Open: func(to feed.Subscriber) (feed.Subscription, error) {
		ctx, cancel := context.WithCancel(context.Background())
		var start sync.Once
		return feed.Subscription{
			Demand: func() bool {
				start.Do(func() { go follow(ctx, &to) })
				return true
			},
			Stop: cancel,
		}, nil
	}}
}

// clusterOf returns what all namespaced clients of one clientset have in common.
// The name of a Secret is not enough: tenants may be in different clusters, or
// read as different users.
func clusterOf[L objectList](client listWatcher[L]) any {
	if typed, ok := client.(interface{ GetClient() rest.Interface }); ok {
		return typed.GetClient()
	}
	// The clients of a fake clientset lead to it through their exported field Fake.
	v := reflect.ValueOf(client)
	for v.Kind() == reflect.Pointer && v.Elem().Kind() == reflect.Struct && strings.HasPrefix(v.Elem().Type().PkgPath(), "k8s.io/client-go/") {
		fake := v.Elem().FieldByName("Fake")
		if !fake.IsValid() {
			break
		}
		v = fake
	}
	return v.Interface()
}
