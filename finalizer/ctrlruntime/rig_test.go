package ctrlruntime_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	clienttesting "k8s.io/client-go/testing"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/safereconcile/safereconcile/finalizer"
)

const ours = "example.com/cleanup"

var background = context.Background()

// A fakeManager is a real manager, with real informers, over a fake client. What
// depends on the API server is tested in examples/internal/conformance/ctrlruntime.
type fakeManager struct {
	ctrl.Manager
	server       client.WithWatch
	storage      clienttesting.ObjectTracker
	events, logs lines
}

// newManager's client, unlike its API reader, goes through intercept.
func newManager(intercept interceptor.Funcs) *fakeManager {
	m := &fakeManager{storage: clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder())}
	m.server = fake.NewClientBuilder().WithObjectTracker(m.storage).Build()
	cfg := &rest.Config{Host: "http://cluster.invalid", Transport: unreachable{}}
	m.Manager = must(ctrl.NewManager(cfg, ctrl.Options{
		Logger:     funcr.New(func(_, line string) { m.logs.add(line) }, funcr.Options{}),
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: ptr.To(true)},
		MapperProvider: func(*rest.Config, *http.Client) (meta.RESTMapper, error) {
			return testrestmapper.TestOnlyStaticRESTMapper(scheme.Scheme), nil
		},
		NewCache: func(*rest.Config, cache.Options) (cache.Cache, error) {
			return &fakeCache{server: m.server, informers: map[string]cache.Informer{}, stopped: make(chan struct{})}, nil
		},
		NewClient: func(*rest.Config, client.Options) (client.Client, error) {
			return interceptor.NewClient(m.server, intercept), nil
		},
	}))
	return m
}

type unreachable struct{}

func (unreachable) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("there is no API server")
}

func (m *fakeManager) GetAPIReader() client.Reader { return m.server }

func (m *fakeManager) GetEventRecorderFor(string) record.EventRecorder {
	return recorder{events: &m.events}
}

type recorder struct {
	record.EventRecorder
	events *lines
}

func (r recorder) Event(obj runtime.Object, eventType, reason, message string) {
	r.events.add(fmt.Sprintf("%s %s %s: %s", obj.(client.Object).GetName(), eventType, reason, message))
}

// start runs the manager until the returned function is called.
func (m *fakeManager) start() (stop func()) {
	ctx, cancel := context.WithCancel(background)
	done := make(chan error)
	go func() { done <- m.Start(ctx) }()
	return sync.OnceFunc(func() {
		cancel()
		check(<-done)
	})
}

type fakeCache struct {
	cache.Cache
	server    client.WithWatch
	stopped   chan struct{}
	mu        sync.Mutex
	informers map[string]cache.Informer
}

func (c *fakeCache) Start(ctx context.Context) error {
	<-ctx.Done()
	close(c.stopped)
	return nil
}

func (c *fakeCache) WaitForCacheSync(context.Context) bool { return true }

func (c *fakeCache) GetInformer(ctx context.Context, obj client.Object, _ ...cache.InformerGetOption) (cache.Informer, error) {
	gvk := must(c.server.GroupVersionKindFor(obj))
	id := fmt.Sprintf("%T %s", obj, gvk)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.informers[id] == nil {
		list := must(scheme.Scheme.New(gvk.GroupVersion().WithKind(gvk.Kind + "List"))).(client.ObjectList)
		events := must(c.server.Watch(ctx, list)) // Before the list, since a fake watch replays nothing.
		check(c.server.List(ctx, list))
		informer := toolscache.NewSharedIndexInformer(listWatch{list, events}, must(scheme.Scheme.New(gvk)), 0, nil)
		if _, ok := obj.(*metav1.PartialObjectMetadata); ok {
			check(informer.SetTransform(func(obj any) (any, error) {
				metadata := meta.AsPartialObjectMetadata(obj.(metav1.Object))
				metadata.SetGroupVersionKind(gvk)
				return metadata, nil
			}))
		}
		go informer.Run(c.stopped)
		c.informers[id] = informer
	}
	return c.informers[id], nil
}

type listWatch struct {
	list   runtime.Object
	events watch.Interface
}

func (l listWatch) List(metav1.ListOptions) (runtime.Object, error)   { return l.list, nil }
func (l listWatch) Watch(metav1.ListOptions) (watch.Interface, error) { return l.events, nil }
func (listWatch) IsWatchListSemanticsUnSupported() bool               { return true }

// lines is a log that is safe for concurrent use.
type lines struct {
	mu  sync.Mutex
	all []string
}

func (l *lines) add(line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(l.all, line)
}

func (l *lines) with(text string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.all), func(line string) bool { return !strings.Contains(line, text) })
}

func (l *lines) await(text string, times int) {
	await(fmt.Sprintf("%q, %d times", text, times), func() bool { return len(l.with(text)) >= times })
}

func poll(holds func() bool) error {
	return wait.PollUntilContextTimeout(background, 5*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return holds(), nil })
}

func await(what string, holds func() bool) {
	if err := poll(holds); err != nil {
		log.Panicf("waiting for %s: %v", what, err)
	}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[V any](value V, err error) V {
	check(err)
	return value
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "default", Name: name, UID: uuid.NewUUID()}
}

// create makes a Service, the built-in kind that has ordinary conditions.
func (m *fakeManager) create(name string, labels map[string]string) *corev1.Service {
	obj := &corev1.Service{ObjectMeta: named(name)}
	obj.Labels = labels
	check(m.server.Create(background, obj))
	return obj
}

// get returns nil if the Service is gone.
func (m *fakeManager) get(name string) *corev1.Service {
	obj := &corev1.Service{}
	if err := m.server.Get(background, client.ObjectKey{Namespace: "default", Name: name}, obj); err != nil {
		check(client.IgnoreNotFound(err))
		return nil
	}
	return obj
}

func (m *fakeManager) edit(name string, change func(*corev1.Service)) {
	check(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		obj := m.get(name)
		change(obj)
		return m.server.Update(background, obj)
	}))
}

func (m *fakeManager) delete(name string) { check(m.server.Delete(background, m.get(name))) }

func (m *fakeManager) awaitGone(name string) {
	await(name+" to go", func() bool { return m.get(name) == nil })
}

// provisioning returns a provision function that succeeds, and notes each object's name.
func provisioning[T client.Object](into *lines) func(context.Context, T) (ctrl.Result, error) {
	return func(_ context.Context, obj T) (ctrl.Result, error) {
		into.add(obj.GetName())
		return ctrl.Result{}, nil
	}
}

func byLabel[T client.Object]() finalizer.Link[T] {
	return finalizer.Link[T]{
		Annotation: "example.com/parent", ParentFinalizer: ours, Policy: finalizer.Block,
		ParentName: func(obj T) string { return obj.GetLabels()["parent"] },
	}
}

func under(parent string) map[string]string { return map[string]string{"parent": parent} }

func awaitGauge(kind string, reason finalizer.Reason, want float64) {
	await(fmt.Sprintf("%v of %s to be %s", want, kind, reason), func() bool {
		for _, family := range must(metrics.Registry.Gather()) {
			for _, m := range family.GetMetric() {
				labels := m.GetLabel()
				if family.GetName() == "safereconcile_waiting_objects" && labels[0].GetValue() == kind && labels[1].GetValue() == string(reason) {
					return m.GetGauge().GetValue() == want
				}
			}
		}
		return false
	})
}
