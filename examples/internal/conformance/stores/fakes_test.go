package stores

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	typedfake "k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	metadatafake "k8s.io/client-go/metadata/fake"
	"k8s.io/client-go/rest"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

var (
	configMaps    = corev1.SchemeGroupVersion.WithResource("configmaps")
	configMapType = metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}
)

func untypedConfigMap() *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(configMapType.GroupVersionKind())
	return obj
}

func untypedConfigMaps() *unstructured.UnstructuredList {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMapList"))
	return list
}

// onTracker arranges objects in one of client-go's fakes, which know nothing
// of finalizers and assign no UIDs.
func onTracker[T finalizer.Object](store *finalizer.Store[T], tracker clienttesting.ObjectTracker, blank T) subject[T] {
	const namespace = "ns"
	get := func(name string) (T, error) {
		obj, err := tracker.Get(configMaps, namespace, name)
		typed, _ := obj.(T)
		return typed, err
	}
	return subject[T]{
		store: store,
		get:   get,
		create: func(meta metav1.ObjectMeta) error {
			obj := blank.DeepCopyObject().(T)
			obj.SetNamespace(namespace)
			obj.SetName(meta.Name)
			obj.SetLabels(meta.Labels)
			return tracker.Create(configMaps, obj, namespace)
		},
		delete: func(name string) error {
			obj, err := get(name)
			if err != nil {
				return err
			}
			obj.SetDeletionTimestamp(new(metav1.Now()))
			return tracker.Update(configMaps, obj, namespace)
		},
		sweep: func(name string) error { return tracker.Delete(configMaps, namespace, name) },
	}
}

// onClient arranges objects like seed through controller-runtime, and reads
// them as T.
func onClient[T finalizer.Object](t *testing.T, store *finalizer.Store[T], c client.Client, seed client.Object, blank T) subject[T] {
	named := func(name string) client.Object {
		obj := seed.DeepCopyObject().(client.Object)
		obj.SetName(name)
		return obj
	}
	return subject[T]{
		store: store,
		create: func(meta metav1.ObjectMeta) error {
			obj := named(meta.Name)
			obj.SetLabels(meta.Labels)
			return c.Create(t.Context(), obj)
		},
		get: func(name string) (T, error) {
			obj := blank.DeepCopyObject().(T)
			return obj, c.Get(t.Context(), client.ObjectKeyFromObject(named(name)), obj)
		},
		delete: func(name string) error { return c.Delete(t.Context(), named(name)) },
	}
}

func configMapIn(namespace string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}}
}

// controller-runtime's first discovery reports an API whose server is down as
// an unknown kind, which Link.Optional would take for "no children".
func TestDiscoveryOutageIsNotAnUnknownKind(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		group, ok := map[string]string{
			"/api":  `{"metadata":{},"versions":[{"version":"v1","freshness":"Current"}]}`,
			"/apis": `{"metadata":{"name":"down.example.com"},"versions":[{"version":"v1","freshness":"Stale"}]}`,
		}[r.URL.Path]
		if !ok {
			http.Error(w, "the API is down", http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", discovery.AcceptV2)
		_, _ = fmt.Fprintf(w, `{"apiVersion":"apidiscovery.k8s.io/v2","kind":"APIGroupDiscoveryList","items":[%s]}`, group)
	}))
	defer server.Close()
	c, err := client.New(&rest.Config{Host: server.URL}, client.Options{})
	expect.NoError(t, err)
	children := ctrlruntime.ClientStore(c, c, client.RawPatch,
		&metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "down.example.com/v1", Kind: "Thing"}},
		&metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "down.example.com/v1", Kind: "ThingList"}})

	parent := configMapIn("ns")
	parent.Name, parent.Finalizers, parent.DeletionTimestamp = "parent", []string{ours}, new(metav1.Now())
	parents := finalizer.TypedStore(typedfake.NewClientset(parent).CoreV1().ConfigMaps)
	link := labelLink[*metav1.PartialObjectMetadata](finalizer.Block)
	link.Optional = true
	fin, err := finalizer.New(ours, parents, finalizer.Relate(parents, children, link).WaitForChildren())
	expect.NoError(t, err)
	if _, res, err := fin.Reconcile(t.Context(), parent); res.Reason != finalizer.StepFailed {
		t.Errorf("got %+v, %v; want the list to fail", res, err)
	}
}

func TestOnFakeClients(t *testing.T) {
	for name, clientset := range map[string]*typedfake.Clientset{
		"typed":        typedfake.NewClientset(),
		"typed simple": typedfake.NewSimpleClientset(),
	} {
		t.Run(name, func(t *testing.T) {
			lifecycle(t, onTracker(finalizer.TypedStore(clientset.CoreV1().ConfigMaps), clientset.Tracker(), &corev1.ConfigMap{}))
		})
	}
	t.Run("dynamic", func(t *testing.T) {
		c := dynamicfake.NewSimpleDynamicClient(scheme.Scheme)
		lifecycle(t, onTracker(finalizer.DynamicStore(c.Resource(configMaps)), c.Tracker(), untypedConfigMap()))
	})
	t.Run("metadata", func(t *testing.T) {
		metaScheme := runtime.NewScheme()
		expect.NoError(t, metav1.AddMetaToScheme(metaScheme))
		c := metadatafake.NewSimpleMetadataClient(metaScheme)
		lifecycle(t, onTracker(finalizer.MetadataStore(c.Resource(configMaps)), c.Tracker(), &metav1.PartialObjectMetadata{TypeMeta: configMapType}))
	})
	t.Run("controller-runtime", func(t *testing.T) {
		c := fake.NewClientBuilder().Build()
		store := ctrlruntime.ClientStore(c, c, client.RawPatch, &corev1.ConfigMap{}, &corev1.ConfigMapList{})
		lifecycle(t, onClient(t, store, c, configMapIn("ns"), &corev1.ConfigMap{}))
	})
	t.Run("controller-runtime unstructured", func(t *testing.T) {
		c := fake.NewClientBuilder().WithScheme(runtime.NewScheme()).Build()
		store := ctrlruntime.ClientStore(c, c, client.RawPatch, untypedConfigMap(), untypedConfigMaps())
		seed := untypedConfigMap()
		seed.SetNamespace("ns")
		lifecycle(t, onClient(t, store, c, seed, untypedConfigMap()))
	})
}
