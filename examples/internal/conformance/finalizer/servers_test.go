package finalizer

import (
	"context"
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/finalizer/finalizertest"
)

type object = *unstructured.Unstructured

// client is what finalizertest.Kind offers.
type client[T any] interface {
	Get(context.Context, types.NamespacedName) (T, error)
	List(ctx context.Context, namespace string, opts metav1.ListOptions) (items []T, next string, err error)
	Create(context.Context, T) (T, error)
	Update(context.Context, T) (T, error)
	UpdateStatus(context.Context, T) (T, error)
	Patch(ctx context.Context, key types.NamespacedName, format types.PatchType, patch []byte, subresources ...string) (T, error)
	Delete(context.Context, types.NamespacedName, metav1.DeleteOptions) error
}

var (
	configMapKind = corev1.SchemeGroupVersion.WithKind("ConfigMap")
	widgetKind    = schema.GroupVersionKind{Group: "conformance.example.com", Version: "v1", Kind: "Widget"}
	kinds         = []schema.GroupVersionKind{configMapKind, widgetKind}
)

// runCases gives each case, for each kind, a server whose namespace is its own.
func runCases(t *testing.T, open func(*testing.T, schema.GroupVersionKind) *server) {
	for _, kind := range kinds {
		for name, run := range cases {
			t.Run(kind.Kind+"/"+name, func(t *testing.T) {
				t.Parallel()
				run(open(t, kind))
			})
		}
	}
}

func TestModel(t *testing.T) {
	runCases(t, func(t *testing.T, kind schema.GroupVersionKind) *server {
		world := &finalizertest.World{}
		s := &server{T: t, kind: kind, namespace: "ns"}
		// One of each, since the model handles typed and unstructured objects apart.
		if s.client = finalizertest.NewKind[object](world, widgetKind); kind == configMapKind {
			s.client = typedConfigMaps{finalizertest.NewKind[*corev1.ConfigMap](world, kind)}
		}
		s.collected = func(done func() bool) bool {
			world.CollectGarbage()
			return done()
		}
		s.watchDeletion = func() func() object { return modelLastState(s.client) }
		return s
	})
}

func modelLastState(c client[object]) func() object {
	return func() object {
		if typed, ok := c.(typedConfigMaps); ok {
			last, _ := fromConfigMap(typed.kind.Deleted()[0], nil)
			return last
		}
		return c.(*finalizertest.Kind[object]).Deleted()[0]
	}
}

func TestControlPlane(t *testing.T) {
	config := controlplane.Start(t, os.DirFS("testdata")).Config()
	config.WarningHandler = rest.NoWarnings{}
	namespaces, resources := corev1client.NewForConfigOrDie(config).Namespaces(), dynamic.NewForConfigOrDie(config)
	open := func(t *testing.T, kind schema.GroupVersionKind) *server {
		s := &server{T: t, kind: kind}
		namespace, err := namespaces.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "case-"}}, metav1.CreateOptions{})
		s.ok(err)
		plural, _ := meta.UnsafeGuessKindToResource(kind)
		resource := resources.Resource(plural).Namespace(namespace.Name)
		s.namespace, s.client = namespace.Name, realClient{resource}
		s.collected = func(done func() bool) bool {
			return wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, time.Minute, true,
				func(context.Context) (bool, error) { return done(), nil }) == nil
		}
		s.watchDeletion = func() func() object { return watchForDeletion(s, resource) }
		return s
	}
	runCases(t, open)
	t.Run("forests", func(t *testing.T) { compareForests(t, config, open) })
	for name, run := range relationCases {
		t.Run(name, func(t *testing.T) { run(open(t, widgetKind), config) })
	}
}

func watchForDeletion(s *server, resource dynamic.ResourceInterface) func() object {
	list, err := resource.List(s.Context(), metav1.ListOptions{})
	s.ok(err)
	events, err := resource.Watch(s.Context(), metav1.ListOptions{ResourceVersion: list.GetResourceVersion(), TimeoutSeconds: new(int64(60))})
	s.ok(err)
	s.Cleanup(events.Stop)
	return func() object {
		for event := range events.ResultChan() {
			if event.Type == "DELETED" {
				return event.Object.(object)
			}
		}
		s.Fatal("the watch reported no deletion")
		return nil
	}
}

// realClient serves one namespace.
type realClient struct{ resource dynamic.ResourceInterface }

func (c realClient) Get(ctx context.Context, key types.NamespacedName) (object, error) {
	return c.resource.Get(ctx, key.Name, metav1.GetOptions{})
}

func (c realClient) List(ctx context.Context, _ string, opts metav1.ListOptions) (items []object, next string, err error) {
	page, err := c.resource.List(ctx, opts)
	if err != nil {
		return nil, "", err
	}
	for i := range page.Items {
		items = append(items, &page.Items[i])
	}
	return items, page.GetContinue(), nil
}

func (c realClient) Create(ctx context.Context, obj object) (object, error) {
	return c.resource.Create(ctx, obj, metav1.CreateOptions{})
}

func (c realClient) Update(ctx context.Context, obj object) (object, error) {
	return c.resource.Update(ctx, obj, metav1.UpdateOptions{})
}

func (c realClient) UpdateStatus(ctx context.Context, obj object) (object, error) {
	return c.resource.UpdateStatus(ctx, obj, metav1.UpdateOptions{})
}

func (c realClient) Patch(ctx context.Context, key types.NamespacedName, format types.PatchType, patch []byte, subresources ...string) (object, error) {
	return c.resource.Patch(ctx, key.Name, format, patch, metav1.PatchOptions{}, subresources...)
}

func (c realClient) Delete(ctx context.Context, key types.NamespacedName, opts metav1.DeleteOptions) error {
	return c.resource.Delete(ctx, key.Name, opts)
}

// typedConfigMaps lets the cases reach a typed kind of the model.
type typedConfigMaps struct {
	kind *finalizertest.Kind[*corev1.ConfigMap]
}

func toConfigMap(obj object) *corev1.ConfigMap {
	typed := &corev1.ConfigMap{}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, typed); err != nil {
		panic(err)
	}
	return typed
}

func fromConfigMap(typed *corev1.ConfigMap, err error) (object, error) {
	if err != nil {
		return nil, err
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	return &unstructured.Unstructured{Object: content}, err
}

func (c typedConfigMaps) Get(ctx context.Context, key types.NamespacedName) (object, error) {
	return fromConfigMap(c.kind.Get(ctx, key))
}

func (c typedConfigMaps) List(ctx context.Context, namespace string, opts metav1.ListOptions) (items []object, next string, err error) {
	page, next, err := c.kind.List(ctx, namespace, opts)
	items = make([]object, len(page))
	for i := range page {
		items[i], err = fromConfigMap(page[i], err)
	}
	return items, next, err
}

func (c typedConfigMaps) Create(ctx context.Context, obj object) (object, error) {
	return fromConfigMap(c.kind.Create(ctx, toConfigMap(obj)))
}

func (c typedConfigMaps) Update(ctx context.Context, obj object) (object, error) {
	return fromConfigMap(c.kind.Update(ctx, toConfigMap(obj)))
}

func (c typedConfigMaps) UpdateStatus(ctx context.Context, obj object) (object, error) {
	return fromConfigMap(c.kind.UpdateStatus(ctx, toConfigMap(obj)))
}

func (c typedConfigMaps) Patch(ctx context.Context, key types.NamespacedName, format types.PatchType, patch []byte, subresources ...string) (object, error) {
	return fromConfigMap(c.kind.Patch(ctx, key, format, patch, subresources...))
}

func (c typedConfigMaps) Delete(ctx context.Context, key types.NamespacedName, opts metav1.DeleteOptions) error {
	return c.kind.Delete(ctx, key, opts)
}
