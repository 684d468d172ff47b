package secretsource

import (
	"context"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

// listWatcher is the part of client-go's SecretInterface and ConfigMapInterface
// that is needed. Naming those types would compile every API group.
type listWatcher[L objectList] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

type (
	secretClient    = listWatcher[*corev1.SecretList]
	configMapClient = listWatcher[*corev1.ConfigMapList]
)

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
// Secret was read before, the guard goes on with it. A watch that ends is resumed
// at once, without a list. If the API server can no longer resume it, as after a
// restart, the lists take turns, so that the clientset's other requests get through.
func Watch[C secretClient](inNamespace func(namespace string) C, namespace, name string) lazyinit.Source {
	return watched[*corev1.SecretList](inNamespace, object{secretKind, namespace, name})
}

// WatchConfigMap returns a source that watches one ConfigMap by name, as [Watch]
// does a Secret. Its keys are those of data and binaryData. They are not secret,
// so they stay readable in errors.
func WatchConfigMap[C configMapClient](inNamespace func(namespace string) C, namespace, name string) lazyinit.Source {
	return watched[*corev1.ConfigMapList](inNamespace, object{configMapKind, namespace, name}, "")
}

type object struct{ kind, namespace, name string }

// watchID is equal for watches that see the same thing.
type watchID struct {
	object
	cluster any
}

func watched[L objectList, C listWatcher[L]](inNamespace func(string) C, obj object, public ...string) lazyinit.Source {
	if inNamespace == nil {
		return lazyinit.Source(feed.Misused("secretsource: inNamespace is nil"))
	}
	w := watcher[L]{client: inNamespace(obj.namespace), watchID: watchID{object: obj}}
	if w.cluster = clusterOf(w.client); !reflect.ValueOf(w.cluster).Comparable() {
		w.cluster = &w // It shares nothing.
	}
	return lazyinit.Source(feed.Of(feed.Part{
		Name:   obj.kind + " " + obj.namespace + "/" + obj.name,
		Misuse: validateName(obj.kind, obj.namespace, obj.name),
		Public: public,
		Open: func(streams *feed.Streams, changed func()) feed.Subscription {
			return streams.Follow(w.watchID, changed, w.run)
		},
	}))
}

// clusterOf returns what all namespaced clients of one clientset have in common.
// The name of a Secret is not enough: tenants may be in different clusters, or
// read as different users.
func clusterOf(client any) any {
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
