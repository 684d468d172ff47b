package stores

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	typedfake "k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	metadatafake "k8s.io/client-go/metadata/fake"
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
