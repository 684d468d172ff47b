package sync_test

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/finalizer/crashtest"
	"github.com/safereconcile/safereconcile/merge/children"
)

// family is an owner in a namespace of its own.
type family struct {
	*testing.T
	*server
	owner *widget
}

func (s *server) testChildren(t *testing.T) {
	for name, test := range map[string]func(family){
		"no request is sent at rest":                        family.testRest,
		"fields that the Go type lacks survive":             family.testUnknownFields,
		"a concurrent edit is not lost":                     family.testConcurrentEdit,
		"a cache that lags does no harm":                    family.testLag,
		"an owner that lags deletes and takes back nothing": family.testStaleOwner,
		"a cache that lags causes no clash of node ports":   family.testLagOnCreate,
		"a cache without managedFields undoes no edit":      family.testStrippedCache,
		"an immutable field is named, without its value":    family.testImmutable,
		"a program of the same name is another writer":      family.testSameProgramName,
		"a crash at any write changes nothing":              family.testCrashes,
	} {
		t.Run(name, func(t *testing.T) {
			namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "family-"}}
			expect.NoError(t, s.Create(t.Context(), namespace))
			f := family{t, s, &widget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name, Name: "owner"}}}
			f.must(s.Create(t.Context(), f.owner))
			test(f)
		})
	}
}

func (f family) must(err error) {
	f.Helper()
	expect.NoError(f.T, err)
}

func (f family) named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: f.owner.Namespace, Name: name}
}

func (f family) configMap(name, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: f.named(name), Data: map[string]string{"key": value}}
}

func (f family) sync(c client.Client, desired ...client.Object) []client.Object {
	f.Helper()
	stored, err := children.New(c, annotation, &corev1.ConfigMap{}).Sync(f.Context(), f.owner, desired...)
	f.must(err)
	return stored
}

func (f family) edit(object client.Object, patch string) {
	f.Helper()
	f.must(f.Patch(f.Context(), object, client.RawPatch(types.MergePatchType, []byte(patch)), client.FieldOwner("other")))
}

func (f family) get(name string) *corev1.ConfigMap {
	f.Helper()
	stored := &corev1.ConfigMap{}
	f.must(f.Get(f.Context(), client.ObjectKey{Namespace: f.owner.Namespace, Name: name}, stored))
	return stored
}

func podTemplate(image string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "a"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: image}}, Tolerations: []corev1.Toleration{{Key: "a"}}},
	}
}

var podSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": "a"}}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (f family) testRest() {
	informers, err := cache.New(f.config, cache.Options{})
	f.must(err)
	go func() { _ = informers.Start(f.Context()) }()
	informers.WaitForCacheSync(f.Context())
	var requests atomic.Int64
	counted := rest.CopyConfig(f.config)
	counted.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			requests.Add(1)
			return next.RoundTrip(r)
		})
	})
	c, err := client.New(counted, client.Options{Cache: &client.CacheOptions{Reader: informers}})
	f.must(err)

	desired := []client.Object{
		&appsv1.Deployment{ObjectMeta: f.named("a"), Spec: appsv1.DeploymentSpec{Selector: podSelector, Template: podTemplate("a")}},
		&corev1.Service{ObjectMeta: f.named("a"), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}},
		&corev1.Secret{ObjectMeta: f.named("a"), StringData: map[string]string{"a": "a", "empty": ""}},
	}
	stored := f.sync(c, append(desired, f.configMap("unwanted", ""))...)
	if stored[1].(*corev1.Service).Spec.ClusterIP == "" {
		f.Error("the Service is not returned as stored")
	}
	f.edit(stored[0], `{"spec":{"template":{"spec":{"tolerations":[{"key":"a","value":"edited"}]}}}}`)
	expect.Eventually(f.T, func() error {
		requests.Store(0)
		repaired := f.sync(c, desired...)[0].(*appsv1.Deployment)
		gone := apierrors.IsNotFound(f.Get(f.Context(), client.ObjectKeyFromObject(stored[3]), &corev1.ConfigMap{}))
		return expect.That(gone && repaired.Generation == 3 && requests.Load() == 0, "pruned: %v, generation %d, %d requests", gone, repaired.Generation, requests.Load())
	})
}

// oldWidget is a Go type that is older than the CRD.
type oldWidget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Listeners []oldListener `json:"listeners"`
	} `json:"spec"`
}

type oldListener struct {
	Port int `json:"port"`
}

func (w *oldWidget) DeepCopyObject() runtime.Object {
	return &oldWidget{TypeMeta: w.TypeMeta, ObjectMeta: *w.DeepCopy(), Spec: w.Spec}
}

func (f family) testUnknownFields() {
	old := runtime.NewScheme()
	old.AddKnownTypeWithName(widgetKind, &oldWidget{})
	metav1.AddToGroupVersion(old, widgetKind.GroupVersion())
	c, err := client.New(f.config, client.Options{Scheme: old})
	f.must(err)
	sync := func(listeners ...oldListener) {
		child := &oldWidget{ObjectMeta: f.named("child")}
		child.Spec.Listeners = listeners
		_, err := children.New(c, annotation).Sync(f.Context(), &oldWidget{ObjectMeta: f.owner.ObjectMeta}, child)
		f.must(err)
	}
	sync(oldListener{1}, oldListener{2})
	stored := &widget{ObjectMeta: f.named("child")}
	f.edit(stored, `{"spec":{"size":9,"listeners":[{"port":1},{"port":2,"note":"theirs"}]}}`)
	sync(oldListener{2}, oldListener{3})
	stored = &widget{}
	f.must(f.Get(f.Context(), client.ObjectKey{Namespace: f.owner.Namespace, Name: "child"}, stored))
	if l := stored.Spec.Listeners; stored.Spec.Size != 9 || len(l) != 2 || l[0].Note != "theirs" || l[1].Note != "" {
		f.Errorf("got %+v", stored.Spec)
	}
}

func (f family) intercepted(funcs interceptor.Funcs) client.Client {
	c, err := client.NewWithWatch(f.config, client.Options{})
	f.must(err)
	return interceptor.NewClient(c, funcs)
}

func (f family) testConcurrentEdit() {
	desired := f.configMap("a", "")
	f.sync(f.Client, desired)
	desired.Finalizers = []string{"example.com/ours"}
	edited := false
	f.sync(f.intercepted(interceptor.Funcs{Patch: func(ctx context.Context, c client.WithWatch, object client.Object, patch client.Patch, opts ...client.PatchOption) error {
		if !edited {
			edited = true
			f.edit(f.configMap("a", ""), `{"metadata":{"finalizers":["example.com/theirs"]}}`)
		}
		return c.Patch(ctx, object, patch, opts...)
	}}), desired)
	if finalizers := f.get("a").Finalizers; len(finalizers) != 2 {
		f.Errorf("got %v, want both finalizers", finalizers)
	}
}

// All writes here have the test program's name as their manager, except those of the Set.
func (f family) testSameProgramName() {
	desired := &widget{ObjectMeta: f.named("child")}
	desired.Spec.Hosts, desired.Spec.Backup, desired.Spec.Tags = []string{"a"}, &backend{Note: "ours"}, []string{"dropped"}
	before := desired.DeepCopyObject().(*widget)
	f.must(ctrl.SetControllerReference(f.owner, before, f.Scheme()))
	f.must(f.Create(f.Context(), before)) // as the controller did before it used a Set

	live := f.sync(f.Client, desired)[0].(*widget)
	live.Spec.Hosts, live.Spec.Backup.Name = []string{"a", "added"}, "store"
	f.must(f.Update(f.Context(), live))
	desired.Spec.Backup, desired.Spec.Tags = nil, nil
	if spec := f.sync(f.Client, desired)[0].(*widget).Spec; len(spec.Hosts) != 1 || spec.Tags != nil || spec.Backup == nil || spec.Backup.Note != "" {
		f.Errorf("got %+v with %+v", spec, spec.Backup)
	}
}

// withFrozenCache returns a client whose cache has only these objects, and never changes.
func (f family) withFrozenCache(cachesUnstructured bool, objects ...client.Object) client.Client {
	frozen := fake.NewClientBuilder().WithObjects(objects...).Build()
	c, err := client.New(f.config, client.Options{Cache: &client.CacheOptions{Reader: frozen, Unstructured: cachesUnstructured}})
	f.must(err)
	return c
}

func (f family) testLag() {
	before := f.sync(f.Client, f.configMap("changed", "1"), f.configMap("deleted", "1"), f.configMap("replaced", "1"), f.configMap("orphaned", "1"), f.configMap("touched", "1"))
	f.edit(f.configMap("changed", ""), `{"data":{"theirs":"z"}}`)
	f.edit(f.configMap("touched", ""), `{"data":{"theirs":"z"}}`)
	f.edit(f.configMap("orphaned", ""), `{"metadata":{"ownerReferences":null}}`)
	f.must(f.Delete(f.Context(), f.configMap("deleted", "")))
	f.must(f.Delete(f.Context(), f.configMap("replaced", "")))
	f.must(f.Create(f.Context(), f.configMap("replaced", "theirs")))

	for _, cachesUnstructured := range []bool{true, false} {
		c := f.withFrozenCache(cachesUnstructured, before...)
		for _, value := range []string{"2", "3"} {
			f.sync(c, f.configMap("changed", value), f.configMap("deleted", value), f.configMap("new", value))
			for _, name := range []string{"changed", "deleted", "new"} {
				if got := f.get(name).Data["key"]; got != value {
					f.Errorf("%s has %s, want %s", name, got, value)
				}
			}
		}
	}
	if f.get("changed").Data["theirs"] != "z" || f.get("replaced").Data["key"] != "theirs" || f.get("orphaned").Data["key"] != "1" {
		f.Error("another writer's edit was lost")
	}
	if err := f.Get(f.Context(), client.ObjectKeyFromObject(before[4]), &corev1.ConfigMap{}); !apierrors.IsNotFound(err) {
		f.Errorf("the unwanted child that had changed since: %v", err)
	}
}

// The server allocates the node port before it sees that the Service exists.
func (f family) testLagOnCreate() {
	service := &corev1.Service{ObjectMeta: f.named("a"), Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort, Ports: []corev1.ServicePort{{Port: 80}}}}
	created := f.sync(f.Client, service)[0].(*corev1.Service)
	service.Spec.Ports[0].NodePort = created.Spec.Ports[0].NodePort
	if stored := f.sync(f.withFrozenCache(true), service)[0]; stored.GetUID() != created.UID {
		f.Errorf("got %v, want the Service that exists", stored)
	}
}

func (f family) testStrippedCache() {
	desired := f.configMap("a", "ours")
	cached := f.sync(f.Client, desired)[0]
	f.edit(cached, `{"data":{"key":"theirs"}}`)
	cached.SetManagedFields(nil)
	desired.Data = nil
	f.sync(f.withFrozenCache(true, cached), desired)
	if data := f.get("a").Data; data["key"] != "theirs" {
		f.Errorf("got %v, want the value of the other writer", data)
	}
}

func (f family) testStaleOwner() {
	before := f.sync(f.Client, f.configMap("a", ""), f.configMap("b", ""))
	f.edit(&widget{ObjectMeta: f.named("owner")}, `{"spec":{"size":2}}`)
	for _, cachesUnstructured := range []bool{true, false} {
		f.sync(f.withFrozenCache(cachesUnstructured, before[0], before[1], f.owner.DeepCopyObject().(*widget)), f.configMap("a", ""))
		f.get("b")
	}

	// This server has no garbage collector, so the test does its work.
	owner := &unstructured.Unstructured{}
	owner.SetGroupVersionKind(widgetKind)
	owner.SetNamespace(f.owner.Namespace)
	owner.SetName("owner")
	f.must(f.Delete(f.Context(), owner, client.PropagationPolicy(metav1.DeletePropagationOrphan)))
	f.edit(f.configMap("a", ""), `{"metadata":{"ownerReferences":null}}`)
	f.sync(f.Client, f.configMap("a", ""))
	if references := f.get("a").OwnerReferences; references != nil {
		f.Errorf("the orphan has the owners %v", references)
	}
}

func (f family) testImmutable() {
	desired := func(version string) []client.Object {
		once := podTemplate(version)
		once.Spec.RestartPolicy = corev1.RestartPolicyNever
		return []client.Object{
			&batchv1.Job{ObjectMeta: f.named("a"), Spec: batchv1.JobSpec{Template: once}},
			&appsv1.StatefulSet{ObjectMeta: f.named("a"), Spec: appsv1.StatefulSetSpec{ServiceName: version, Selector: podSelector, Template: podTemplate("a")}},
			&corev1.Pod{ObjectMeta: f.named("a"), Spec: corev1.PodSpec{Hostname: version, Containers: podTemplate("a").Spec.Containers}},
			f.configMap("a", version),
		}
	}
	f.sync(f.Client, desired("hunter1")...)
	repeats := &widget{ObjectMeta: f.named("a")}
	repeats.Spec.Tags = []string{"hunter2", "hunter2"}
	stored, err := children.New(f.Client, annotation).Sync(f.Context(), f.owner, append(desired("hunter2"), repeats)...)
	if !apierrors.IsInvalid(err) || strings.Contains(err.Error(), "hunter") || stored[0] != nil || stored[3].(*corev1.ConfigMap).Data["key"] != "hunter2" {
		f.Fatalf("got %v and %v", stored, err)
	}
	for _, text := range []string{"spec.template: Invalid value: field is immutable", "spec.tags[1]: Duplicate value", "spec.serviceName", "spec.hostname"} {
		if !strings.Contains(err.Error(), text) {
			f.Errorf("%q is missing from %v", text, err)
		}
	}
}

// The owner is a Secret, and wants a ConfigMap for each of its keys.
func (f family) testCrashes() {
	run := func(ctx context.Context, cfg *rest.Config, namespace string) error {
		mgr, err := ctrl.NewManager(cfg, ctrl.Options{
			Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}},
			Metrics:    metricsserver.Options{BindAddress: "0"},
			Controller: config.Controller{SkipNameValidation: new(true)},
		})
		if err != nil {
			return err
		}
		set := children.New(mgr.GetClient(), annotation, &corev1.ConfigMap{})
		err = ctrl.NewControllerManagedBy(mgr).For(&corev1.Secret{}).Owns(&corev1.ConfigMap{}).
			Complete(reconcile.AsReconciler(mgr.GetClient(), reconcile.ObjectReconciler[*corev1.Secret](syncKeys{set})))
		if err != nil {
			return err
		}
		return mgr.Start(ctx)
	}
	owner := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "owner"}, Data: map[string][]byte{"a": []byte("1"), "b": []byte("1")}}
	crashtest.Sweep(f.T, f.config, run, []crashtest.Stage{
		crashtest.Create(owner),
		crashtest.Edit(owner, func(owner *corev1.Secret) { owner.Data = map[string][]byte{"a": []byte("2")} }),
	})
}

type syncKeys struct{ set *children.Set }

func (r syncKeys) Reconcile(ctx context.Context, owner *corev1.Secret) (ctrl.Result, error) {
	var desired []client.Object
	for _, name := range []string{"a", "b"} {
		if value, ok := owner.Data[name]; ok {
			desired = append(desired, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: owner.Namespace, Name: name}, Data: map[string]string{"key": string(value)}})
		}
	}
	_, err := r.set.Sync(ctx, owner, desired...)
	return ctrl.Result{}, err
}
