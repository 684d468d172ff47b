//go:build apiserver

// The tests under this build tag need a kubeconfig for a real API server, in the variable
// below. Package examples/internal/conformance/ctrlruntime starts one, and runs them with the
// oldest and with the newest controller-runtime.

package ctrlruntime_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

const kubeconfigVariable = "SAFERECONCILE_TEST_KUBECONFIG"

// A budget stands for a custom resource, since it has a generation and ordinary
// conditions. The labels in its selector stand for the fields of a spec.
type budget = *policyv1.PodDisruptionBudget

func field(b budget, name string) string { return b.Spec.Selector.MatchLabels[name] }

// A site is one test's namespace, and a manager that caches only that.
type site struct {
	*testing.T
	client.Client
	cfg       *rest.Config
	mgr       ctrl.Manager
	namespace string
	// transport, if set, stands around the manager's requests.
	transport func(*http.Request, http.RoundTripper) (*http.Response, error)

	requests, logs, did lines
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func newSite(t *testing.T, edits ...func(*ctrl.Options)) *site {
	t.Parallel()
	path := os.Getenv(kubeconfigVariable)
	if path == "" {
		t.Fatalf("%s is not set", kubeconfigVariable)
	}
	s := &site{T: t, cfg: must(clientcmd.BuildConfigFromFlags("", path))}
	s.cfg.QPS = -1
	s.Client = must(client.New(s.cfg, client.Options{}))
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "site-"}}
	check(s.Create(background, namespace))
	s.namespace = namespace.Name
	s.newManager(edits...)
	return s
}

func (s *site) newManager(edits ...func(*ctrl.Options)) {
	opts := ctrl.Options{
		Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{s.namespace: {}}},
		Logger:     funcr.New(func(_, line string) { s.logs.add(line) }, funcr.Options{}),
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: ptr.To(true)},
	}
	for _, edit := range edits {
		edit(&opts)
	}
	cfg := rest.CopyConfig(s.cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			s.requests.add(fmt.Sprint(r.Method, " ", r.URL.RequestURI(), " ", r.Header.Get("Accept")))
			if s.transport != nil {
				return s.transport(r, next)
			}
			return next.RoundTrip(r)
		})
	})
	s.mgr = must(ctrl.NewManager(cfg, opts))
}

func (s *site) start() (stop func()) {
	ctx, cancel := context.WithCancel(background)
	done, mgr := make(chan error), s.mgr
	go func() { done <- mgr.Start(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			s.Errorf("the manager ended: %v", err)
		}
	})
	s.Cleanup(stop)
	return stop
}

// await fails only its own test, and shows the manager's log.
func (s *site) await(what string, holds func() bool) {
	s.Helper()
	if err := poll(holds); err != nil {
		s.Fatalf("waiting for %s; the controller did %q and logged:\n%s", what, s.did.with(""), strings.Join(s.logs.with(""), "\n"))
	}
}

func (s *site) awaitDid(text string, times int) {
	s.Helper()
	s.await(fmt.Sprintf("%q, %d times", text, times), func() bool { return len(s.did.with(text)) >= times })
}

func (s *site) never(in *lines, text string) {
	s.Helper()
	if found := in.with(text); len(found) > 0 {
		s.Errorf("unexpected: %q", found)
	}
}

func (s *site) budgets() *finalizer.Store[budget] {
	return ctrlruntime.Store(s.mgr, &policyv1.PodDisruptionBudget{})
}

func (s *site) forBudgets() *ctrl.Builder {
	return ctrl.NewControllerManagedBy(s.mgr).For(&policyv1.PodDisruptionBudget{})
}

func (s *site) finalizer(opts ...finalizer.Option[budget]) *finalizer.Finalizer[budget] {
	return must(finalizer.New(ours, s.budgets(), opts...))
}

func (s *site) provision(_ context.Context, b budget) (ctrl.Result, error) {
	s.did.add("provisioned " + b.Name)
	return ctrl.Result{}, nil
}

func (s *site) destroy(_ context.Context, b budget) error {
	s.did.add("destroyed " + b.Name)
	return nil
}

// holdName is the site's own, since a release lists the users in all namespaces.
func (s *site) holdName() string { return "example.com/" + s.namespace }

// refersTo returns the references in a field, which are joined by dots.
func refersTo(name string) func(budget) []types.NamespacedName {
	return func(b budget) (keys []types.NamespacedName) {
		for _, used := range strings.FieldsFunc(field(b, name), func(r rune) bool { return r == '.' }) {
			keys = append(keys, types.NamespacedName{Namespace: b.Namespace, Name: used})
		}
		return keys
	}
}

func (s *site) holdSecrets() finalizer.Option[budget] {
	return finalizer.NewHold(s.holdName(), s.budgets(), ctrlruntime.Store(s.mgr, &corev1.Secret{}), refersTo("secret")).Acquire()
}

func (s *site) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: s.namespace, Name: name}
}

// budget creates one. Its fields are pairs of name and value.
func (s *site) budget(name string, fields ...string) budget {
	b := &policyv1.PodDisruptionBudget{ObjectMeta: s.meta(name)}
	b.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"name": name}}
	for pair := range slices.Chunk(fields, 2) {
		b.Spec.Selector.MatchLabels[pair[0]] = pair[1]
	}
	check(s.Create(background, b))
	return b
}

func (s *site) secret(name string) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: s.meta(name)}
	check(s.Create(background, secret))
	return secret
}

func (s *site) patch(obj client.Object, mergePatch string) {
	check(s.Patch(background, obj, client.RawPatch(types.MergePatchType, []byte(mergePatch))))
}

func (s *site) set(b budget, name, value string) {
	s.patch(b, fmt.Sprintf(`{"spec":{"selector":{"matchLabels":{%q:%q}}}}`, name, value))
}

func (s *site) stripFinalizers(obj client.Object) { s.patch(obj, `{"metadata":{"finalizers":null}}`) }

func (s *site) delete(obj client.Object) { check(s.Delete(background, obj)) }

// exists also refreshes obj.
func (s *site) exists(obj client.Object) bool {
	obj.SetFinalizers(nil)
	err := s.Get(background, client.ObjectKeyFromObject(obj), obj)
	check(client.IgnoreNotFound(err))
	return !apierrors.IsNotFound(err)
}

func (s *site) awaitGone(obj client.Object) {
	s.Helper()
	s.await(obj.GetName()+" to go", func() bool { return !s.exists(obj) })
}

func (s *site) isHeld(obj client.Object) bool {
	return s.exists(obj) && slices.Contains(obj.GetFinalizers(), s.holdName())
}

// drainQueue returns once the controller has dealt with all earlier events of budgets.
func (s *site) drainQueue() {
	s.Helper()
	name := fmt.Sprint("witness-", len(s.did.with("")))
	witness := s.budget(name)
	s.awaitDid("provisioned "+name, 1)
	s.delete(witness)
	s.awaitGone(witness)
}

// awaitCondition waits for one that reads like "Ready=False ReferenceMissing", for b's generation.
func (s *site) awaitCondition(b budget, want string) *metav1.Condition {
	s.Helper()
	conditionType, _, _ := strings.Cut(want, "=")
	var got *metav1.Condition
	s.await(want, func() bool {
		s.exists(b)
		got = meta.FindStatusCondition(b.Status.Conditions, conditionType)
		return got != nil && fmt.Sprint(got.Type, "=", got.Status, " ", got.Reason) == want && got.ObservedGeneration == b.Generation
	})
	return got
}

func (s *site) awaitEvent(obj client.Object, reason, text string) {
	s.Helper()
	s.await(fmt.Sprintf("an Event %s with %q", reason, text), func() bool {
		var events corev1.EventList
		check(s.List(background, &events, client.InNamespace(s.namespace), client.MatchingFields{"involvedObject.uid": string(obj.GetUID()), "reason": reason}))
		return slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, text) })
	})
}
