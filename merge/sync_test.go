package merge_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"pgregory.net/rapid"

	"github.com/safereconcile/safereconcile/merge"
	"github.com/safereconcile/safereconcile/merge/internal/testkit"
)

const (
	applied     = "example.com/applied"
	appliedPath = `metadata.annotations["example.com/applied"]`
)

type syncable interface {
	metav1.Object
	runtime.Object
}

// synced is Sync, with a check of all that holds for every call.
func synced[T syncable](t tester, live, desired T, opts ...merge.Option) (next T, paths []string) {
	t.Helper()
	before := encode(t, []T{live, desired})
	next, changed, err := merge.Sync(live, desired, applied, opts...)
	must(t, err)
	paths, err = merge.SyncDiff(live, desired, applied, opts...)
	must(t, err)
	assertEqual(t, "the arguments", encode(t, []T{live, desired}), before)
	assertDisjoint(t, next, live, desired)
	if differs := encode(t, next) != encode(t, live); changed != differs || changed != (len(paths) > 0) {
		t.Fatalf("changed is %v, but next differs: %v, and the paths are %q", changed, differs, paths)
	}
	again, err := merge.SyncDiff(next, desired, applied, opts...)
	must(t, err)
	assertEqual(t, "what a second Sync changes", again, nil)
	return next, slices.DeleteFunc(paths, func(path string) bool { return path == appliedPath })
}

func created[T syncable](t tester, desired T, opts ...merge.Option) T {
	t.Helper()
	var none T
	next, _ := synced(t, none, desired, opts...)
	return next
}

// withRecordOf gives object the annotation that from has.
func withRecordOf[T syncable](from, object T) T {
	annotations := object.GetAnnotations()
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[applied] = from.GetAnnotations()[applied]
	object.SetAnnotations(annotations)
	return object
}

// syncCase is explained in testdata/sync.yaml.
type syncCase struct {
	Name, Kind                string
	Last, Live, Desired, Want json.RawMessage
	Paths                     []string
	Schemaless                bool // it also holds for an Unstructured of an unknown kind

	apiVersion string
}

func TestSyncCases(t *testing.T) {
	file, err := os.ReadFile("testdata/sync.yaml")
	must(t, err)
	for _, c := range decode[[]syncCase](t, string(file)) {
		t.Run(c.Name, func(t *testing.T) {
			map[string]func(*testing.T, syncCase){
				"Container": checkSyncForms[*appsv1.Deployment], "Pod": checkSyncForms[*appsv1.Deployment],
				"Deployment": checkSyncForms[*appsv1.Deployment], "NetworkPolicy": checkSyncForms[*networkingv1.NetworkPolicy],
				"Service": checkSyncForms[*corev1.Service], "Secret": checkSyncForms[*corev1.Secret],
				"PersistentVolumeClaim": checkSyncForms[*corev1.PersistentVolumeClaim], "ServiceAccount": checkSyncForms[*corev1.ServiceAccount],
				"RoleBinding": checkSyncForms[*rbacv1.RoleBinding], "ClusterRole": checkSyncForms[*rbacv1.ClusterRole],
				"HorizontalPodAutoscaler": checkSyncForms[*autoscalingv2.HorizontalPodAutoscaler],
			}[c.Kind](t, c)
		})
	}
}

func checkSyncForms[T syncable](t *testing.T, c syncCase) {
	c.apiVersion = cmp.Or(map[string]string{
		"Container": "apps/v1", "Pod": "apps/v1", "Deployment": "apps/v1", "NetworkPolicy": "networking.k8s.io/v1",
		"RoleBinding": "rbac.authorization.k8s.io/v1", "ClusterRole": "rbac.authorization.k8s.io/v1", "HorizontalPodAutoscaler": "autoscaling/v2",
	}[c.Kind], "v1")
	t.Run("typed", func(t *testing.T) { checkSyncCase[T](t, c) })
	t.Run("with a schema", func(t *testing.T) { checkSyncCase[*unstructured.Unstructured](t, c, merge.WithSchema[T]("")) })
	t.Run("unstructured", func(t *testing.T) { checkSyncCase[*unstructured.Unstructured](t, c) })
	if c.Schemaless {
		c.apiVersion = "example.com/v1"
		t.Run("of an unknown kind", func(t *testing.T) { checkSyncCase[*unstructured.Unstructured](t, c) })
	}
}

func checkSyncCase[T syncable](t *testing.T, c syncCase, opts ...merge.Option) {
	prefix := ""
	object := func(text, otherwise json.RawMessage) T {
		if text == nil {
			text = otherwise
		}
		fields := decode[map[string]any](t, string(text))
		switch c.Kind {
		case "Container":
			fields["name"], prefix = "app", "spec.template.spec.containers[name=app]."
			fields = map[string]any{"spec": map[string]any{"template": map[string]any{"spec": map[string]any{"containers": []any{fields}}}}}
		case "Pod":
			fields, prefix = map[string]any{"spec": map[string]any{"template": map[string]any{"spec": fields}}}, "spec.template.spec."
		}
		fields["apiVersion"], fields["kind"] = cmp.Or(c.apiVersion, "example.com/v1"), c.Kind
		if prefix != "" {
			fields["kind"] = "Deployment"
		}
		return decode[T](t, encode(t, fields))
	}
	live := object(c.Live, nil)
	if c.Last != nil {
		live = withRecordOf(created(t, object(c.Last, nil), opts...), live)
	}
	next, paths := synced(t, live, object(c.Desired, c.Last), opts...)
	assertEqual(t, "next", next, withRecordOf(next, object(c.Want, c.Live)))
	for i := range paths {
		paths[i] = strings.TrimPrefix(paths[i], prefix)
	}
	assertEqual(t, "the paths", paths, c.Paths)
	if c.Desired == nil && c.Want == nil {
		assertEqual(t, "an object at rest", next, live)
	}
}

// With no server and no other writer, nothing is left of any earlier desired.
func TestSyncLeavesExactlyTheLastDesired(t *testing.T) {
	deployments := rapid.Map(testkit.Values[appsv1.DeploymentSpec](), func(spec appsv1.DeploymentSpec) *appsv1.Deployment {
		return &appsv1.Deployment{Spec: spec}
	})
	rapid.Check(t, func(t *rapid.T) {
		first, second := deployments.Draw(t, "first"), deployments.Draw(t, "second")
		next, _ := synced(t, created(t, first), second)
		assertEqual(t, "next", sortSets(decode[any](t, encode(t, next))), sortSets(decode[any](t, encode(t, withRecordOf(next, second)))))
	})
}

// sortSets sorts a pod's lists whose order is no difference.
func sortSets(tree any) any {
	switch tree := tree.(type) {
	case []any:
		for _, entry := range tree {
			sortSets(entry)
		}
	case map[string]any:
		for name, field := range tree {
			if list, ok := sortSets(field).([]any); ok && slices.Contains([]string{"finalizers", "values", "bindMountOptions"}, name) {
				slices.SortFunc(list, func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
			}
		}
	}
	return tree
}

func TestSyncCreates(t *testing.T) {
	desired := decode[*corev1.Secret](t, `{metadata: {name: a, namespace: b, uid: copied, resourceVersion: "3"}, stringData: {k: v}, data: {empty: null}}`)
	want := decode[*corev1.Secret](t, `{metadata: {name: a, namespace: b}, data: {k: dg==, empty: ""}}`)
	next := created(t, desired)
	assertEqual(t, "the object to create", next, withRecordOf(next, want))

	// As CreateOrUpdate calls it, and through an interface.
	fromEmpty, _ := synced[syncable](t, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "a", Namespace: "b"}}, desired)
	assertEqual(t, "the result for an empty object", fromEmpty.(*corev1.Secret), next)
}

func TestSyncKeepsTheWorkOfTwoControllersApart(t *testing.T) {
	ours, theirs := decode[*corev1.ConfigMap](t, `data: {a: a}`), decode[*corev1.ConfigMap](t, `data: {z: z}`)
	live, _, err := merge.Sync(created(t, ours), theirs, "example.org/applied")
	must(t, err)
	next, _ := synced(t, live, &corev1.ConfigMap{})
	assertEqual(t, "data", next.Data, theirs.Data)
}

func TestSyncIgnoresItsAnnotationInDesired(t *testing.T) {
	live := created(t, decode[*corev1.ConfigMap](t, `data: {a: a}`))
	next, _ := synced(t, live, live)
	assertEqual(t, "next", next, live)
}

func TestSyncTakesAnEditedCopyOfLive(t *testing.T) {
	live := created(t, decode[*appsv1.Deployment](t, `{metadata: {labels: {a: a}}, spec: {replicas: 1}}`))
	desired := live.DeepCopy()
	desired.ResourceVersion, desired.Status.Replicas, desired.Labels, desired.Spec.Paused = "1", 1, nil, true
	live.ResourceVersion, live.Status.Replicas = "2", 2

	next, _ := synced(t, live, desired)
	want := decode[*appsv1.Deployment](t, `{metadata: {resourceVersion: "2"}, spec: {replicas: 1, paused: true}, status: {replicas: 2}}`)
	assertEqual(t, "next", next, withRecordOf(next, want))
}

// The protobuf form, which clients use for built-in kinds, has no place for them.
func TestSyncDoesNotMissTheKindOfAClaimTemplate(t *testing.T) {
	desired := decode[*appsv1.StatefulSet](t, `spec: {volumeClaimTemplates: [{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a}}]}`)
	wire, err := created(t, desired).Marshal()
	must(t, err)
	live := &appsv1.StatefulSet{}
	must(t, live.Unmarshal(wire))
	_, paths := synced(t, live, desired)
	assertEqual(t, "the paths", paths, nil)
}

func TestSyncRefusesMisuse(t *testing.T) {
	named := func(name string) *corev1.Secret { return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}} }
	untyped := func(fields map[string]any) metav1.Object { return &unstructured.Unstructured{Object: fields} }
	cycle := map[string]any{}
	cycle["self"] = cycle
	for _, c := range []struct {
		live, desired            metav1.Object
		annotation, path, reason string
	}{
		{named("a"), (*corev1.Secret)(nil), applied, "", "desired is nil"},
		{named("a"), named("a"), "", "", "not a valid name"},
		{named("a"), named("a"), "a b\n", "", "not a valid name"},
		{named("a"), named("b"), applied, "", "differ in metadata.name"},
		{named("a"), &corev1.ConfigMap{}, applied, "", "two of one type"},
		{untyped(map[string]any{"kind": "A"}), untyped(map[string]any{"kind": "B"}), applied, "", "differ in kind"},
		{nil, untyped(map[string]any{"spec": func() {}}), applied, "", "cannot be encoded"},
		{nil, untyped(cycle), applied, "self", "itself"},
		{nil, untyped(decode[map[string]any](t, `{apiVersion: v1, kind: Secret, stringData: {pin: 1234}}`)), applied, "stringData.pin", "not a string"},
		{nil, &metav1.ObjectMeta{}, applied, "metadata.annotations", "cannot hold"},
	} {
		next, changed, err := merge.Sync(c.live, c.desired, c.annotation)
		assertOneLine(t, err)
		if text := err.Error(); !strings.Contains(text, c.path) || !strings.Contains(text, c.reason) || next != nil || changed {
			t.Errorf("got %v, %v and %q; want only an error at %q with %q", next, changed, err, c.path, c.reason)
		}
	}
	_, _, err := merge.Sync(nil, named("a"), applied, merge.WithSet("dta"))
	assertError(t, err, "dta", "no such field")
}

func TestSyncKeepsTheSchemaOfAnUnstructuredWhateverTheOptions(t *testing.T) {
	object := func(containers string) *unstructured.Unstructured {
		return decode[*unstructured.Unstructured](t, "{apiVersion: apps/v1, kind: Deployment, spec: {template: {spec: {containers: ["+containers+"]}}}}")
	}
	desired := object("{name: app}")
	live := withRecordOf(created(t, desired), object("{name: app}, {name: injected}"))

	_, _, err := merge.Sync(live, desired, applied, merge.WithKey("spec.template.spec.contianers", "name"))
	assertError(t, err, "spec.template.spec.contianers", "no such field")

	templatesLock := merge.WithLocked("spec.containers[name=app].image")
	next, _ := synced(t, live, desired, templatesLock)
	assertEqual(t, "next", next, live)
	created(t, &appsv1.Deployment{}, templatesLock)
}

func TestSyncLetsOwnersShareAnObject(t *testing.T) {
	ownedBy := func(references string) *corev1.ServiceAccount {
		return decode[*corev1.ServiceAccount](t, "metadata: {ownerReferences: ["+references+"]}")
	}
	const a, b = "{kind: K, name: a, uid: a, controller: true}", "{kind: K, name: b, uid: b}"
	live, _ := synced(t, created(t, ownedBy(a)), ownedBy(b))
	assertEqual(t, "the owners", live.OwnerReferences, ownedBy(a+", "+b).OwnerReferences)
	withTwin, _ := synced(t, live, ownedBy("{apiVersion: other/v1, kind: K, name: b, uid: twin}"))
	assertEqual(t, "the owners beside one of the same name in another group", len(withTwin.OwnerReferences), 3)
	for _, reference := range []string{a, b, ""} {
		next, _ := synced(t, live, ownedBy(reference))
		assertEqual(t, "next", next, live)
	}

	for _, name := range []string{"a", "c"} {
		_, _, err := merge.Sync(live, ownedBy("{kind: K, name: "+name+", uid: c, controller: true}"), applied)
		assertError(t, err, "metadata.ownerReferences", "controlled by K a")
	}
}

func TestSyncKeepsWhatAGoTypeLacksInAnUnstructured(t *testing.T) {
	live := decode[*unstructured.Unstructured](t, "{apiVersion: v1, kind: Pod, spec: {containers: [{name: app, image: a, newer: z}]}}")
	next, paths := synced[syncable](t, live, decode[*corev1.Pod](t, "spec: {containers: [{name: app, image: b}]}"))
	assertEqual(t, "the spec", next.(*unstructured.Unstructured).Object["spec"], decode[any](t, "containers: [{name: app, image: b, newer: z}]"))
	assertEqual(t, "the paths", paths, []string{"spec.containers[name=app].image"})
}
