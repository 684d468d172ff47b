package controller_test

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/examples/internal/kubeconfig"
	"github.com/safereconcile/safereconcile/examples/templates/controller"
)

var (
	statefulSets = appsv1.SchemeGroupVersion.WithResource("statefulsets")
	claims       = corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims")
	crds         = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
)

func TestController(t *testing.T) {
	cluster := controlplane.Start(t, os.DirFS("../crds"))
	admin, cfg := cluster.Config(), must(kubeconfig.Load(cluster.KubeconfigFor(t, "../rbac.yaml")))
	subtest := func(name string, test func(user)) {
		t.Run(name, func(t *testing.T) { test(newUser(t, admin)) })
	}

	first := run(t, cfg)
	subtest("the sample has all three layers", testSample)
	subtest("a bad patch harms only its own Database", testBadPatches)
	subtest("a bad template harms only its users", testTemplates)
	subtest("edits to the StatefulSet are reverted", testDrift)
	subtest("what a patch no longer sets goes, and what others set stays", testRemoval)
	subtest("someone else's StatefulSet of the same name is left alone", testNameTaken)
	subtest("deletion removes the StatefulSet before the claims", testDeletion)
	subtest("orphaning keeps the StatefulSet and the claims", testOrphaning)
	subtest("a second reconcile writes nothing", func(u user) {
		applySample(u)
		u.setDatabase("bad", "", "replica: 1")
		u.awaitApplied("orders")
		u.awaitCondition("bad", controller.ConditionApplied, "InvalidPatch", "")
		first.stop()

		second := run(u.T, cfg)
		expect.Eventually(u.T, func() error {
			for _, name := range []string{"orders", "bad"} {
				if _, ok := second.reconciled.Load(u.namespace + "/" + name); !ok {
					return fmt.Errorf("%s was not reconciled", name)
				}
			}
			return nil
		})
		second.stop()
		for request := range second.requests.Range {
			if strings.Contains(request.(string), u.namespace) {
				u.Errorf("sent %s", request)
			}
		}
	})
	subtest("objects from before Sync are taken over", func(u user) { testUpgrade(u, cfg) })
	subtest("cleanup completes while the CRDs are deleted, across a restart", func(u user) { testCRDDeletion(u, cfg) })
}

func applySample(u user) {
	for manifest := range bytes.SplitSeq(must(os.ReadFile("../sample.yaml")), []byte("\n---\n")) {
		u.apply(manifest)
	}
}

func testSample(u user) {
	applySample(u)
	spec := u.awaitApplied("orders").Spec
	pod := spec.Template.Spec
	c := pod.Containers[0]
	for _, field := range []struct {
		name      string
		got, want any
	}{
		{"containers", len(pod.Containers), 1},
		{"default image", c.Image, "clickhouse/clickhouse-server:24.8"},
		{"claim templates", len(spec.VolumeClaimTemplates), 1},
		{"template's storage", spec.VolumeClaimTemplates[0].Spec.Resources.Requests.Storage().String(), "500M"},
		{"template's probe alone", c.ReadinessProbe.Exec != nil && c.ReadinessProbe.HTTPGet == nil, true},
		{"default probe period", c.ReadinessProbe.PeriodSeconds, int32(3)},
		{"patched replicas", *spec.Replicas, int32(3)},
		{"patched to false", *pod.EnableServiceLinks, false},
		{"patched cpu", c.Resources.Requests.Cpu().String(), "500m"},
		{"limits after null", len(c.Resources.Limits), 0},
	} {
		if field.got != field.want {
			u.Errorf("%s: got %v, want %v", field.name, field.got, field.want)
		}
	}
	if want := []corev1.EnvVar{{Name: "PROFILE", Value: "small"}, {Name: "SHARD", Value: "orders"}}; !slices.Equal(c.Env, want) {
		u.Errorf("env: got %v, want %v", c.Env, want)
	}
}

func testBadPatches(u user) {
	u.setTemplate("shared", "replicas: 2")
	u.setDatabase("a", "shared", "")
	before := u.awaitApplied("a")
	for i, bad := range []struct{ patch, reason, message string }{
		{"replica: 3", "InvalidPatch", "replicas"},
		{"replicas: [", "InvalidPatch", "line"},
		{"template: {spec: {containers: [{image: other}]}}", "InvalidPatch", "template.spec.containers[0]"},
		{"selector: null", "InvalidSelector", "remove it"},
		{"replicas: -1", "InvalidStatefulSet", "spec.replicas"},
		{"volumeClaimTemplates: [{metadata: {name: data}, spec: {resources: {requests: {storage: 2Gi}}}}]", "InvalidStatefulSet", "Forbidden"},
	} {
		u.setDatabase("a", "shared", bad.patch)
		u.awaitCondition("a", controller.ConditionApplied, bad.reason, bad.message)
		if u.statefulSet("a").ResourceVersion != before.ResourceVersion {
			u.Errorf("%q changed the StatefulSet", bad.patch)
		}
		u.setDatabase("b", "shared", fmt.Sprint("minReadySeconds: ", i))
		if spec := u.awaitApplied("b").Spec; *spec.Replicas != 2 || int(spec.MinReadySeconds) != i {
			u.Errorf("beside %q, the other Database got %v", bad.patch, spec)
		}
	}
	u.setDatabase("a", "shared", "replicas: 0")
	if replicas := *u.awaitApplied("a").Spec.Replicas; replicas != 0 {
		u.Errorf("after the repair: %d replicas", replicas)
	}
}

func testTemplates(u user) {
	u.setDatabase("a", "late", "")
	u.awaitCondition("a", controller.ConditionApplied, "TemplateNotFound", `"late"`)
	u.setTemplate("late", "replica: 2")
	u.awaitCondition("a", controller.ConditionApplied, "InvalidTemplate", "spec.replica")
	u.setTemplate("late", "replicas: many")
	u.awaitCondition("a", controller.ConditionApplied, "InvalidTemplate", "replicas")

	u.setTemplate("good", "replicas: 4")
	u.setDatabase("b", "good", "")
	u.awaitReplicas("b", 4)

	for _, replicas := range []int32{2, 5} {
		u.setTemplate("late", fmt.Sprint("replicas: ", replicas))
		u.awaitReplicas("a", replicas)
	}
	u.awaitApplied("a")
}

func testDrift(u user) {
	u.setDatabase("a", "", "replicas: 2")
	u.awaitApplied("a")
	u.patch(statefulSets, "a", `{"spec":{"replicas":9}}`)
	u.awaitReplicas("a", 2)
	expect.NoError(u.T, u.resource(statefulSets).Delete(u.Context(), "a", metav1.DeleteOptions{}))
	u.awaitReplicas("a", 2)
}

func testRemoval(u user) {
	u.setDatabase("a", "", "template: {spec: {containers: [{name: sidecar, image: a}]}}")
	u.awaitApplied("a")
	u.patch(statefulSets, "a", `{"spec":{"template":{"metadata":{"annotations":{"kubectl.kubernetes.io/restartedAt":"now"}}}}}`)
	u.setDatabase("a", "", "{}")
	if pod := u.awaitApplied("a").Spec.Template; len(pod.Spec.Containers) != 1 || len(pod.Annotations) != 1 {
		u.Errorf("want no sidecar and the restart annotation, got %v", pod)
	}
}

func testUpgrade(u user, cfg *rest.Config) {
	first := run(u.T, cfg)
	applySample(u)
	u.setDatabase("edited", "", "minReadySeconds: 5")
	before := u.awaitApplied("orders")
	u.awaitApplied("edited")
	first.stop()
	for _, name := range []string{"orders", "edited"} {
		u.patch(statefulSets, name, `{"metadata":{"annotations":null}}`)
	}
	u.setDatabase("edited", "", "{}")

	run(u.T, cfg)
	expect.Eventually(u.T, func() error {
		return expect.That(u.statefulSet("orders").Annotations[controller.AppliedAnnotation] != "", "the StatefulSet has no annotation")
	})
	if after := u.statefulSet("orders"); after.Generation != before.Generation {
		u.Errorf("the spec went from %v to %v", before.Spec, after.Spec)
	}
	if u.awaitApplied("edited").Spec.MinReadySeconds != 0 {
		u.Error("a field that was dropped during the upgrade has stayed")
	}
}

func testNameTaken(u user) {
	u.apply([]byte(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: a}, spec: {selector: {matchLabels: {app: a}},
  template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: a}]}}}}`))
	u.setDatabase("a", "", "")
	u.awaitCondition("a", controller.ConditionApplied, "NameTaken", "")
	expect.NoError(u.T, u.resource(controller.Databases).Delete(u.Context(), "a", metav1.DeleteOptions{}))
	u.awaitGone(controller.Databases, "a")
	u.untouched(statefulSets, "a")

	u.setDatabase("a", "", "")
	u.awaitCondition("a", controller.ConditionApplied, "NameTaken", "")
	expect.NoError(u.T, u.resource(statefulSets).Delete(u.Context(), "a", metav1.DeleteOptions{}))
	u.awaitApplied("a")
}

func testDeletion(u user) {
	u.setDatabase("a", "", "")
	u.setDatabase("b", "", "")
	set := u.awaitApplied("a")
	claim, neighbours := u.addClaim(set), u.addClaim(u.awaitApplied("b"))
	u.patch(statefulSets, "a", `{"metadata":{"finalizers":["example.com/slow"]}}`)
	u.setDatabase("a", "missing", "not: [valid")

	expect.NoError(u.T, u.resource(controller.Databases).Delete(u.Context(), "a", metav1.DeleteOptions{}))
	u.awaitCondition("a", controller.ConditionBlocked, "StepWaiting", "the StatefulSet is being deleted")
	u.untouched(claims, claim)
	u.release(statefulSets, "a")
	u.awaitCondition("a", controller.ConditionBlocked, "StepWaiting", claim)
	u.release(claims, claim)
	u.awaitGone(controller.Databases, "a")
	if u.exists(statefulSets, "a") || u.exists(claims, claim) {
		u.Error("the StatefulSet or its claim outlived the Database")
	}
	u.untouched(claims, neighbours)
	u.release(claims, neighbours)
}

func testOrphaning(u user) {
	u.setDatabase("a", "", "")
	claim := u.addClaim(u.awaitApplied("a"))
	expect.NoError(u.T, u.resource(controller.Databases).Delete(u.Context(), "a", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	u.awaitGone(controller.Databases, "a")
	u.untouched(statefulSets, "a")
	u.untouched(claims, claim)
}

func testCRDDeletion(u user, cfg *rest.Config) {
	first := run(u.T, cfg)
	applySample(u)
	claim := u.addClaim(u.awaitApplied("orders"))
	u.release(claims, claim)
	first.stop()
	for _, resource := range []schema.GroupVersionResource{controller.Templates, controller.Databases} {
		expect.NoError(u.T, u.dynamic.Resource(crds).Delete(u.Context(), resource.GroupResource().String(), metav1.DeleteOptions{}))
	}
	cluster := user{T: u.T, dynamic: u.dynamic}
	cluster.awaitGone(crds, controller.Templates.GroupResource().String())

	run(u.T, cfg)
	u.awaitGone(controller.Databases, "orders")
	if u.exists(statefulSets, "orders") || u.exists(claims, claim) {
		u.Error("the StatefulSet or its claim outlived the Database")
	}
	cluster.awaitGone(crds, controller.Databases.GroupResource().String())
}
