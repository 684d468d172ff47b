package sync_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/merge"
	"github.com/safereconcile/safereconcile/merge/children"
)

const annotation = "example.com/applied"

// cached reads one Deployment from memory, as a manager's client does, and counts requests.
type cached struct {
	client.Client
	object   *appsv1.Deployment
	requests int
}

func (c *cached) Get(ctx context.Context, key client.ObjectKey, into client.Object, opts ...client.GetOption) error {
	if typed, ok := into.(*appsv1.Deployment); ok {
		c.object.DeepCopyInto(typed)
		return nil
	}
	c.requests++
	return c.Client.Get(ctx, key, into, opts...)
}

func (c *cached) SubResource(name string) client.SubResourceClient {
	c.requests++
	return c.Client.SubResource(name)
}

func (c *cached) Update(ctx context.Context, object client.Object, opts ...client.UpdateOption) error {
	c.requests++
	return c.Client.Update(ctx, object, opts...)
}

func (c *cached) Patch(ctx context.Context, object client.Object, patch client.Patch, opts ...client.PatchOption) error {
	c.requests++
	return c.Client.Patch(ctx, object, patch, opts...)
}

func init() { log.SetLogger(logr.Discard()) }

// owner controls the Deployments. No garbage collector runs, so it need not exist.
var owner = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "owner", UID: "owner"}}

var contenders = []struct {
	name      string
	reconcile func(ctx context.Context, c client.Client, live, desired *appsv1.Deployment) error
}{
	{"Sync", func(ctx context.Context, c client.Client, live, desired *appsv1.Deployment) error {
		next, changed, err := merge.Sync(live, desired, annotation)
		if err != nil || !changed {
			return err
		}
		return c.Update(ctx, next)
	}},
	{"children", func(ctx context.Context, c client.Client, _, desired *appsv1.Deployment) error {
		_, err := children.New(c, annotation).Sync(ctx, owner, desired)
		return err
	}},
	{"CreateOrUpdate", func(ctx context.Context, c client.Client, live, desired *appsv1.Deployment) error {
		_, err := controllerutil.CreateOrUpdate(ctx, c, live, func() error {
			live.Spec = *desired.Spec.DeepCopy()
			return nil
		})
		return err
	}},
	{"DeepDerivative", func(ctx context.Context, c client.Client, live, desired *appsv1.Deployment) error {
		if equality.Semantic.DeepDerivative(desired.Spec, live.Spec) {
			return nil
		}
		live.Spec = *desired.Spec.DeepCopy()
		return c.Update(ctx, live)
	}},
	{"Hash", func(ctx context.Context, c client.Client, live, desired *appsv1.Deployment) error {
		text, err := json.Marshal(desired.Spec)
		hash := fmt.Sprintf("%x", sha256.Sum256(text))
		if err != nil || live.Annotations[annotation] == hash {
			return err
		}
		live.Spec, live.Annotations = *desired.Spec.DeepCopy(), map[string]string{annotation: hash}
		return c.Update(ctx, live)
	}},
	{"Apply", func(ctx context.Context, c client.Client, live, desired *appsv1.Deployment) error {
		text, err := json.Marshal(desired)
		if err != nil {
			return err
		}
		return c.Patch(ctx, live, client.RawPatch(types.ApplyPatchType, text), client.FieldOwner("controller"), client.ForceOwnership)
	}},
}

// BenchmarkAtRest times a reconcile that has nothing to do, and then finds out
// what each contender notices. DeepDerivative takes a number that the server has
// defaulted for a difference, so it runs again with the probes' numbers spelled out.
func BenchmarkAtRest(b *testing.B) {
	server, err := client.New(controlplane.StartAPIServer(b).Config(), client.Options{})
	expect.NoError(b, err)
	for _, probes := range []string{"defaulted", "explicit"} {
		for _, contender := range contenders {
			if probes == "explicit" && contender.name != "DeepDerivative" {
				continue
			}
			b.Run(contender.name+"/probes="+probes, func(b *testing.B) {
				ctx, desired := b.Context(), deployment(strings.ToLower(contender.name), 3, 20)
				pod := &desired.Spec.Template.Spec
				for _, container := range pod.Containers {
					if probe := container.LivenessProbe; probes == "explicit" {
						probe.TimeoutSeconds, probe.SuccessThreshold, probe.FailureThreshold = 1, 1, 3
					}
				}
				// It starts small, so that the contender is the one that adds the rest.
				c := &cached{Client: server, object: deployment(desired.Name, 1, 0)}
				expect.NoError(b, controllerutil.SetControllerReference(owner, c.object, server.Scheme()))
				expect.NoError(b, server.Create(ctx, c.object))
				defer func() { expect.NoError(b, server.Delete(ctx, c.object)) }()
				reconcile := func() { expect.NoError(b, contender.reconcile(ctx, c, c.object.DeepCopy(), desired)) }
				settle := func() *corev1.PodSpec {
					reconcile()
					c.object = &appsv1.Deployment{}
					expect.NoError(b, server.Get(ctx, client.ObjectKeyFromObject(desired), c.object))
					return &c.object.Spec.Template.Spec
				}
				report := func(unit string, holds bool) { b.ReportMetric(map[bool]float64{true: 1}[holds], unit) }

				settle()
				c.requests = 0
				for b.Loop() {
					reconcile()
				}
				b.ReportMetric(float64(c.requests)/float64(b.N), "requests/op")
				b.ReportMetric(float64(len(c.object.Annotations[annotation])), "annotation-bytes")

				pod.Containers = pod.Containers[:2]
				report("sees-removal", len(settle().Containers) == 2)
				c.object.Spec.Template.Spec.Containers[0].Image = "edited"
				expect.NoError(b, server.Update(ctx, c.object, client.FieldOwner("other")))
				report("sees-drift", settle().Containers[0].Image != "edited")
				c.object.Spec.Template.Spec.Containers = append(c.object.Spec.Template.Spec.Containers, corev1.Container{Name: "injected", Image: "a"})
				expect.NoError(b, server.Update(ctx, c.object, client.FieldOwner("other")))
				pod.Containers[0].Image = "example.com/app:2"
				report("keeps-sidecar", slices.ContainsFunc(settle().Containers, func(c corev1.Container) bool { return c.Name == "injected" }))
			})
		}
	}
}

func BenchmarkGrowth(b *testing.B) {
	for _, variables := range []int{1000, 10_000} {
		desired := deployment("a", 1, variables)
		live, _, err := merge.Sync(nil, desired, annotation)
		expect.NoError(b, err)
		reversed := deployment("a", 1, variables)
		env := &reversed.Spec.Template.Spec.Containers[0].Env
		slices.Reverse(*env)
		*env = (*env)[:variables/2]
		for _, desired := range []*appsv1.Deployment{desired, reversed} {
			b.Run(fmt.Sprintf("changed=%v/env=%d", desired == reversed, variables), func(b *testing.B) {
				for b.Loop() {
					if _, changed, err := merge.Sync(live, desired, annotation); err != nil || changed != (desired == reversed) {
						b.Fatal(changed, err)
					}
				}
			})
		}
	}
}

func TestTheAnnotationOfThreeContainersFitsIn4KiB(t *testing.T) {
	next, _, err := merge.Sync(nil, deployment("a", 3, 20), annotation)
	expect.NoError(t, err)
	if size := len(next.Annotations[annotation]); size == 0 || size > 4<<10 {
		t.Errorf("it takes %d bytes", size)
	}
}
