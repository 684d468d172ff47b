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
// A refused or failed request gives [lazyinit.ErrSourceFailed], and is retried with
// backoff. Functions such as apierrors.IsForbidden work on that error. If the Secret
// has been read before, the guard keeps using what it read.
//
// A watch that ends is resumed at once, without a list. After a restart the API
// server may be unable to resume it, and each Secret is then listed again. Only a few
// of those lists run at a time, so that the clientset's other requests get through.
func Watch[C secretClient](inNamespace func(namespace string) C, namespace, name string) lazyinit.Source {
	return watched[*corev1.SecretList](inNamespace, secretKind, namespace, name)
}

// WatchConfigMap returns a source that watches one ConfigMap by name, as [Watch]
// does a Secret. Its keys are those of data and binaryData. They are not secret,
// so they stay readable in errors.
func WatchConfigMap[C configMapClient](inNamespace func(namespace string) C, namespace, name string) lazyinit.Source {
	return watched[*corev1.ConfigMapList](inNamespace, configMapKind, namespace, name, "")
}

func watched[L objectList, C listWatcher[L]](inNamespace func(string) C, kind, namespace, name string, public ...string) lazyinit.Source {
	if inNamespace == nil {
		return lazyinit.Source(feed.Misused("secretsource: inNamespace is nil"))
	}
	client := inNamespace(namespace)
	obj := object{kind, namespace, name, clientsetOf(client)}
	if !reflect.ValueOf(obj).Comparable() {
		obj.reader = &client // This source shares its watch with no other.
	}
	return obj.source(feed.Part{Public: public, Start: func(ctx context.Context, stream *feed.Stream) feed.Reading {
		w := watcher[L]{object: obj, client: client, stream: stream}
		go w.run(ctx)
		return feed.Reading{Pending: true}
	}})
}

// clientsetOf returns a value that is equal for all namespaced clients
// of one clientset.
func clientsetOf(client any) any {
	if typed, ok := client.(interface{ GetClient() rest.Interface }); ok {
		return typed.GetClient()
	}
	// The clients of a fake clientset point to it, through a chain of fields named Fake.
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
