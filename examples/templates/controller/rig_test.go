package controller_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/examples/templates/controller"
	"github.com/safereconcile/safereconcile/safe/worker"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// running is a controller whose requests and reconciles are recorded.
type running struct {
	stop       func()
	requests   sync.Map // "METHOD path", lists and watches aside
	reconciled sync.Map // namespace/name
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// run delays the list of templates, so that Databases are met before them.
func run(t *testing.T, cfg *rest.Config) *running {
	r := &running{}
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			if strings.Contains(req.URL.Path, "/namespaces/") { // The informers ask for all namespaces.
				r.requests.Store(req.Method+" "+req.URL.Path, true)
			}
			if strings.HasSuffix(req.URL.Path, controller.Templates.Resource) {
				time.Sleep(300 * time.Millisecond)
			}
			return next.RoundTrip(req)
		})
	})
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() {
		done <- must(controller.New(cfg)).Run(ctx, worker.WithObserver(func(_ context.Context, e worker.Event) {
			if e.Reason == worker.Panicked {
				t.Errorf("%s: %v", e.Key, e.Err)
			}
			if e.Reason == worker.Succeeded {
				r.reconciled.Store(e.Key, true)
			}
		}))
	}()
	r.stop = sync.OnceFunc(func() { cancel(); expect.NoError(t, <-done) })
	t.Cleanup(r.stop)
	return r
}

// user acts in a namespace of their own.
type user struct {
	*testing.T
	namespace string
	kube      kubernetes.Interface
	dynamic   dynamic.Interface
}

func newUser(t *testing.T, admin *rest.Config) user {
	kube := kubernetes.NewForConfigOrDie(admin)
	ns := must(kube.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, metav1.CreateOptions{}))
	return user{t, ns.Name, kube, dynamic.NewForConfigOrDie(admin)}
}

func (u user) resource(r schema.GroupVersionResource) dynamic.ResourceInterface {
	return u.dynamic.Resource(r).Namespace(u.namespace)
}

func (u user) apply(manifest []byte) *unstructured.Unstructured {
	var object unstructured.Unstructured
	expect.NoError(u.T, yaml.Unmarshal(manifest, &object))
	resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	return must(u.resource(resource).Apply(u.Context(), object.GetName(), &object, metav1.ApplyOptions{FieldManager: "user", Force: true}))
}

func (u user) applySpec(kind, name string, spec any) *unstructured.Unstructured {
	return u.apply(must(json.Marshal(map[string]any{
		"apiVersion": controller.Databases.GroupVersion().String(), "kind": kind, "metadata": map[string]any{"name": name}, "spec": spec,
	})))
}

func (u user) setDatabase(name, template, patch string) types.UID {
	return u.applySpec("Database", name, controller.DatabaseSpec{TemplateName: template, Patch: patch}).GetUID()
}

func (u user) setTemplate(name, spec string) {
	u.applySpec("DatabaseTemplate", name, json.RawMessage(must(yaml.YAMLToJSON([]byte(spec)))))
}

func (u user) awaitCondition(name, conditionType, reason, message string) {
	u.Helper()
	expect.Eventually(u.T, func() error {
		var db controller.Database
		object := must(u.resource(controller.Databases).Get(u.Context(), name, metav1.GetOptions{}))
		expect.NoError(u.T, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &db))
		c := meta.FindStatusCondition(db.Status.Conditions, conditionType)
		wantTrue := conditionType == controller.ConditionBlocked || reason == "UpToDate"
		if c == nil || c.ObservedGeneration != db.Generation || c.Reason != reason || !strings.Contains(c.Message, message) ||
			(c.Status == metav1.ConditionTrue) != wantTrue {
			return fmt.Errorf("%s has %v, want %s with %q", name, c, reason, message)
		}
		return nil
	})
}

func (u user) awaitApplied(name string) *appsv1.StatefulSet {
	u.Helper()
	u.awaitCondition(name, controller.ConditionApplied, "UpToDate", "")
	return u.statefulSet(name)
}

func (u user) statefulSet(name string) *appsv1.StatefulSet {
	return must(u.kube.AppsV1().StatefulSets(u.namespace).Get(u.Context(), name, metav1.GetOptions{}))
}

func (u user) awaitReplicas(name string, want int32) {
	u.Helper()
	expect.Eventually(u.T, func() error {
		set, err := u.kube.AppsV1().StatefulSets(u.namespace).Get(u.Context(), name, metav1.GetOptions{})
		if err == nil && *set.Spec.Replicas != want {
			err = fmt.Errorf("%s has %d replicas, want %d", name, *set.Spec.Replicas, want)
		}
		return err
	})
}

func (u user) exists(r schema.GroupVersionResource, name string) bool {
	object, err := u.resource(r).Get(u.Context(), name, metav1.GetOptions{})
	return !apierrors.IsNotFound(err) && must(object, err) != nil
}

func (u user) awaitGone(r schema.GroupVersionResource, name string) {
	u.Helper()
	expect.Eventually(u.T, func() error {
		if u.exists(r, name) {
			return fmt.Errorf("%s %s still exists", r.Resource, name)
		}
		return nil
	})
}

func (u user) patch(r schema.GroupVersionResource, name, patch string) {
	must(u.resource(r).Patch(u.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
}

// addClaim does what the StatefulSet controller would. The claim is held by
// Kubernetes' protection finalizer, which nothing here removes but release.
func (u user) addClaim(set *appsv1.StatefulSet) string {
	claim := set.Spec.VolumeClaimTemplates[0]
	claim.Name, claim.Labels = claim.Name+"-"+set.Name+"-0", set.Spec.Selector.MatchLabels
	return must(u.kube.CoreV1().PersistentVolumeClaims(u.namespace).Create(u.Context(), &claim, metav1.CreateOptions{})).Name
}

func (u user) release(r schema.GroupVersionResource, name string) {
	u.patch(r, name, `{"metadata":{"finalizers":null}}`)
}

func (u user) untouched(r schema.GroupVersionResource, name string) {
	u.Helper()
	if object, err := u.resource(r).Get(u.Context(), name, metav1.GetOptions{}); err != nil || object.GetDeletionTimestamp() != nil {
		u.Errorf("%s %s was deleted (%v)", r.Resource, name, err)
	}
}
