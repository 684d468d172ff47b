package children_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"
	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/safereconcile/safereconcile/merge/children"
)

const annotation = "example.com/applied"

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "ns", Name: name} }

func configMap(name, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: named(name), Data: map[string]string{"key": value}}
}

// fixture has an owner on the fake client, which gives it no UID.
type fixture struct {
	*testing.T
	client.WithWatch
	ctx   context.Context
	logs  []string
	owner *appsv1.Deployment
	set   *children.Set
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{T: t, owner: &appsv1.Deployment{ObjectMeta: named("owner")}}
	f.WithWatch = fake.NewClientBuilder().WithObjects(f.owner).Build()
	f.ctx = log.IntoContext(context.Background(), funcr.New(func(_, line string) { f.logs = append(f.logs, line) }, funcr.Options{}))
	f.intercept(interceptor.Funcs{})
	return f
}

func (f *fixture) intercept(funcs interceptor.Funcs) {
	f.set = children.New(interceptor.NewClient(f.WithWatch, funcs), annotation, &corev1.ConfigMap{})
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) sync(desired ...client.Object) []client.Object {
	f.Helper()
	stored, err := f.set.Sync(f.ctx, f.owner, desired...)
	f.must(err)
	return stored
}

func (f *fixture) assertFails(desired []client.Object, texts ...string) error {
	f.Helper()
	_, err := f.set.Sync(f.ctx, f.owner, desired...)
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "\n") {
			f.Fatalf("got %v, want one line with %q", err, text)
		}
	}
	return err
}

// assertConfigMaps takes name=value pairs.
func (f *fixture) assertConfigMaps(want ...string) {
	f.Helper()
	var list corev1.ConfigMapList
	f.must(f.List(f.ctx, &list))
	var got []string
	for _, item := range list.Items {
		got = append(got, item.Name+"="+item.Data["key"])
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		f.Fatalf("got %v, want %v", got, want)
	}
}

func TestSyncCreatesPatchesAndDeletes(t *testing.T) {
	f := newFixture(t)
	a, secret := configMap("a", "hunter1"), &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Secret"}}
	secret.SetNamespace("ns")
	secret.SetName("a")
	stored := f.sync(a, configMap("b", "hunter1"), secret)
	if diff := cmp.Diff(configMap("a", "hunter1"), a); diff != "" {
		t.Errorf("the argument was written to:\n%s", diff)
	}
	if first := stored[0].(*corev1.ConfigMap); first.ResourceVersion == "" || metav1.GetControllerOf(first).Name != "owner" {
		t.Errorf("got %v, want it as stored", first)
	}

	if patched := f.sync(configMap("a", "hunter2"))[0].(*corev1.ConfigMap); patched.Data["key"] != "hunter2" || patched.ResourceVersion == stored[0].GetResourceVersion() {
		t.Errorf("got %v, want it as stored", patched)
	}
	f.assertConfigMaps("a=hunter2")
	f.must(f.Get(f.ctx, client.ObjectKeyFromObject(secret), secret)) // Its kind was not named.

	f.sync(configMap("a", "hunter2"))
	if logs := strings.Join(f.logs, "\n"); len(f.logs) != 5 || !strings.Contains(logs, "data.key") || strings.Contains(logs, "hunter") {
		t.Errorf("want five writes, with a path and no value, got:\n%s", logs)
	}
}

func TestSyncDeletesOnlyWhatThisSetWroteForThisOwner(t *testing.T) {
	f := newFixture(t)
	_, err := f.set.Sync(f.ctx, &appsv1.Deployment{ObjectMeta: named("neighbour")}, configMap("neighbours", ""))
	f.must(err)
	_, err = children.New(f, "example.com/other").Sync(f.ctx, f.owner, configMap("other-sets", ""))
	f.must(err)
	f.must(f.Create(f.ctx, configMap("unowned", "")))
	f.sync(configMap("ours", ""))
	f.sync()
	f.assertConfigMaps("neighbours=", "other-sets=", "unowned=")
}

func TestSyncTakesNothingFromOthers(t *testing.T) {
	f := newFixture(t)
	_, err := f.set.Sync(f.ctx, &appsv1.Deployment{ObjectMeta: named("neighbour")}, configMap("a", "theirs"))
	f.must(err)
	f.must(f.Create(f.ctx, configMap("b", "theirs")))
	f.sync(configMap("unwanted", "ours"))

	desired := []client.Object{configMap("a", "ours"), configMap("b", "ours"), configMap("c", "ours")}
	err = f.assertFails(desired, "ConfigMap ns/a: the name is taken: Deployment neighbour", "ConfigMap ns/b: the name is taken", "hand it over")
	if !errors.Is(err, children.ErrNameTaken) {
		t.Errorf("%v is not ErrNameTaken", err)
	}
	f.assertConfigMaps("a=theirs", "b=theirs", "c=ours", "unwanted=ours")

	for _, name := range []string{"a", "b"} { // as the error advises
		handed := configMap(name, "theirs")
		handed.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(f.owner, appsv1.SchemeGroupVersion.WithKind("Deployment"))}
		f.must(f.Patch(f.ctx, handed, client.Merge))
	}
	f.sync(desired...)
	f.assertConfigMaps("a=ours", "b=ours", "c=ours")
}

func TestSyncPutsBackALostReference(t *testing.T) {
	f := newFixture(t)
	a := f.sync(configMap("a", ""))[0]
	a.SetOwnerReferences(nil)
	f.must(f.Update(f.ctx, a))
	if stored := f.sync(configMap("a", ""))[0]; metav1.GetControllerOf(stored) == nil {
		t.Error("the child has no controller")
	}
}

func TestSyncRefusesMisuseBeforeAnyWrite(t *testing.T) {
	for reason, bad := range map[string]client.Object{
		"is nil":           (*corev1.Secret)(nil),
		"desired twice":    configMap("a", "again"),
		"has no name":      &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", GenerateName: "a-"}},
		"has no namespace": &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "a"}},
		"cross-namespace":  &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "other", Name: "a"}},
		"cluster-scoped":   &rbacv1.ClusterRole{ObjectMeta: named("a")},
	} {
		f := newFixture(t)
		f.WithWatch = fake.NewClientBuilder().WithRESTMapper(testrestmapper.TestOnlyStaticRESTMapper(scheme.Scheme)).Build()
		f.intercept(interceptor.Funcs{})
		_ = f.assertFails([]client.Object{configMap("a", ""), bad}, reason)
		f.assertConfigMaps()
	}
}

func TestSyncGetsPastACacheThatIsBehind(t *testing.T) {
	f := newFixture(t)
	f.sync(configMap("a", "old"))
	f.intercept(interceptor.Funcs{Get: func(_ context.Context, _ client.WithWatch, key client.ObjectKey, _ client.Object, _ ...client.GetOption) error {
		return apierrors.NewNotFound(corev1.Resource("configmaps"), key.Name)
	}})
	f.sync(configMap("a", "new"))
	f.assertConfigMaps("a=new")
}

func TestARefusedDeleteIsTriedAgain(t *testing.T) {
	f := newFixture(t)
	f.sync(configMap("a", ""), configMap("b", ""))
	f.intercept(interceptor.Funcs{Delete: func(ctx context.Context, c client.WithWatch, object client.Object, opts ...client.DeleteOption) error {
		if object.GetName() == "a" {
			return apierrors.NewServiceUnavailable("busy")
		}
		return c.Delete(ctx, object, opts...)
	}})
	_ = f.assertFails(nil, "deleting unwanted children: ConfigMap ns/a: busy")
	f.assertConfigMaps("a=")
	f.intercept(interceptor.Funcs{})
	f.sync()
	f.assertConfigMaps()
}

func TestAMissingNamespaceIsNotTakenForSuccess(t *testing.T) {
	f := newFixture(t)
	f.intercept(interceptor.Funcs{Create: func(context.Context, client.WithWatch, client.Object, ...client.CreateOption) error {
		return apierrors.NewNotFound(corev1.Resource("namespaces"), "ns")
	}})
	if err := f.assertFails([]client.Object{configMap("a", "")}, `namespaces "ns" not found`); apierrors.IsNotFound(err) {
		t.Error("client.IgnoreNotFound would drop the error")
	}
}

func TestAnOwnerThatIsBeingDeletedGetsNoNewChild(t *testing.T) {
	f := newFixture(t)
	now := metav1.Now()
	f.owner.DeletionTimestamp = &now
	if stored := f.sync(configMap("a", ""))[0]; stored.GetName() != "a" {
		t.Errorf("got %v", stored)
	}
	f.assertConfigMaps()
}

func TestSyncAcceptsAnUnstructuredThatWasWrittenByHand(t *testing.T) {
	f := newFixture(t)
	service := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "v1", "kind": "Service",
		"metadata": map[string]string{"namespace": "ns", "name": "a"},
		"spec":     map[string]any{"ports": []map[string]any{{"port": 80}}, "externalIPs": []string{"192.0.2.1"}},
	}}
	created := f.sync(service)[0]
	if again := f.sync(service)[0]; again.GetResourceVersion() != created.GetResourceVersion() {
		t.Error("the second call wrote")
	}
	var stored corev1.Service
	f.must(f.Get(f.ctx, client.ObjectKeyFromObject(created), &stored))
	if stored.Spec.Ports[0].Port != 80 || len(stored.Spec.ExternalIPs) != 1 {
		t.Errorf("got %v", stored.Spec)
	}

	service.Object["spec"] = func() {}
	_ = f.assertFails([]client.Object{service}, "Service", "unsupported type")
}

func TestAnOutdatedOwnerWithoutAGenerationDeletesNothing(t *testing.T) {
	for patch, want := range map[string][]string{
		`{"spec":{"externalName":"new"}}`:                 {"a="},
		`{"metadata":{"labels":{"new":"new"}}}`:           {"a="},
		`{"metadata":{"annotations":{"new":"new"}}}`:      {"a="},
		`{"metadata":{"finalizers":["example.com/new"]}}`: nil, // This cannot change which children are wanted.
	} {
		t.Run(patch, func(t *testing.T) {
			f, owner := newFixture(t), &corev1.Service{ObjectMeta: named("owner")}
			f.must(f.Create(f.ctx, owner))
			_, err := f.set.Sync(f.ctx, owner, configMap("a", ""))
			f.must(err)
			current := owner.DeepCopy()
			f.must(f.Patch(f.ctx, current, client.RawPatch(types.MergePatchType, []byte(patch))))

			_, err = f.set.Sync(f.ctx, owner)
			f.must(err)
			f.assertConfigMaps(want...)
			_, err = f.set.Sync(f.ctx, current)
			f.must(err)
			f.assertConfigMaps()
		})
	}
}

func TestAKindThatIsNotInstalledHasNothingToDelete(t *testing.T) {
	// A client that has seen the kind before it was uninstalled gets NotFound.
	for _, missing := range []error{&meta.NoKindMatchError{}, apierrors.NewNotFound(corev1.Resource("configmaps"), "")} {
		f := newFixture(t)
		f.intercept(interceptor.Funcs{List: func(context.Context, client.WithWatch, client.ObjectList, ...client.ListOption) error { return missing }})
		f.sync()
	}
}

func TestARefusalOfTheWholeObjectNamesNoField(t *testing.T) {
	refusal := apierrors.NewInvalid(corev1.SchemeGroupVersion.WithKind("ConfigMap").GroupKind(), "a", field.ErrorList{field.Invalid(nil, "hunter2", "a rule failed")})
	refusal.ErrStatus.Details.Causes = append(refusal.ErrStatus.Details.Causes, metav1.StatusCause{Message: "a policy denied it"})
	f := newFixture(t)
	f.intercept(interceptor.Funcs{Create: func(context.Context, client.WithWatch, client.Object, ...client.CreateOption) error { return refusal }})
	_ = f.assertFails([]client.Object{configMap("a", "")}, "ConfigMap ns/a: Invalid value: a rule failed, a policy denied it")
}
