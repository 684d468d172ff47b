package ctrlruntime

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/examples/internal/crd"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/finalizer"
)

const ours = "example.com/cleanup"

type (
	configMap = *corev1.ConfigMap
	custom    = *unstructured.Unstructured
)

func TestOnARealServer(t *testing.T) {
	ctrl.SetLogger(logr.Discard())
	cfg := controlplane.Start(t).Config()
	c, err := client.New(cfg, client.Options{})
	expect.NoError(t, err)
	for namespace, test := range map[string]func(*site){
		"late-crd":              lateCRDIsWatchedOnceItExists,
		"late-crd-with-watch":   watchOutlastsALateCRD,
		"removed-crd":           removedCRDStopsNothing,
		"required-crd":          requiredCRDFailsTheStart,
		"unlistable-kind":       unlistableKindFailsTheStart,
		"warm-standby":          warmStandbyCleansUpNothingThatItSaw,
		"cache-by-label":        cacheLimitedByLabel,
		"cache-by-namespace":    cacheLimitedByNamespace,
		"parent-wakes-children": parentWakesChildren,
		"replaced-parent":       replacedParentIsNamed,
		"moved-child":           movedChildOutlivesItsFormerParent,
		"cluster-scoped":        clusterScopedKindWaitsForItsChildren,
		"users-queue":           holdSharesTheUsersQueue,
		"users-watches":         usersWatchesKeepWorking,
		"event-and-condition":   waitReachesEventAndCondition,
		"no-status-subresource": missingStatusSubresourceIsNamed,
		"metadata-only":         metadataOnlyTransfersNoData,
		"selectors":             listsCarrySelectorsAndAskForMetadata,
		"read-your-writes":      patchStartsNoInformer,
		"delete-outside-cache":  deleteOutsideTheCacheBlocksNoRead,
		"reconcile-timeout":     timedOutStepReachesTheCondition,
		"own-reconcile-hold":    holdRecipe,
		"patch-helper":          patchHelperRecipe,
		"as-reconciler":         asReconcilerRecipe,
		"second-cluster":        secondClusterRecipe,
	} {
		t.Run(namespace, func(t *testing.T) {
			t.Parallel()
			expect.NoError(t, c.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}))
			test(&site{T: t, cfg: cfg, client: c, namespace: namespace})
		})
	}
}

// A site is a namespace, and an API group of the same name, on the real server.
type site struct {
	*testing.T
	cfg       *rest.Config
	client    client.Client
	namespace string
	refuse    string // The manager's requests whose path holds this are forbidden.

	// What the manager has sent and logged, and what its controllers did.
	requests, logs, did lines
}

// manager's cache is limited to the site's namespace.
func (s *site) manager(edits ...func(*ctrl.Options)) ctrl.Manager {
	opts := ctrl.Options{
		Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{s.namespace: {}}},
		Logger:     funcr.New(func(_, line string) { s.logs.add(line) }, funcr.Options{}),
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
	}
	for _, edit := range edits {
		edit(&opts)
	}
	cfg := rest.CopyConfig(s.cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return noting{s, next} })
	mgr, err := ctrl.NewManager(cfg, opts)
	expect.NoError(s.T, err)
	return mgr
}

type noting struct {
	*site
	next http.RoundTripper
}

func (n noting) RoundTrip(r *http.Request) (*http.Response, error) {
	n.requests.add(fmt.Sprint(r.Method, " ", r.URL.RequestURI(), " ", r.Header.Get("Accept")))
	if n.refuse != "" && strings.Contains(r.URL.Path, n.refuse) {
		r = r.Clone(r.Context())
		r.Header.Set("Impersonate-User", "someone-with-no-role")
	}
	return n.next.RoundTrip(r)
}

func (s *site) start(mgr ctrl.Manager) {
	var running sync.WaitGroup
	running.Go(func() {
		if err := mgr.Start(s.Context()); err != nil {
			s.Errorf("the manager ended: %v", err)
		}
	})
	s.Cleanup(running.Wait)
}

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

// with returns the lines that hold every part.
func (l *lines) with(parts ...string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.all), func(line string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) })
	})
}

func (s *site) await(l *lines, parts ...string) {
	s.Helper()
	expect.Eventually(s.T, func() error { return expect.That(len(l.with(parts...)) > 0, "no %q in %q", parts, l.with()) })
}

func (s *site) never(l *lines, parts ...string) {
	s.Helper()
	if found := l.with(parts...); len(found) > 0 {
		s.Errorf("unexpected: %q", found)
	}
}

func describe(obj client.Object) string {
	return obj.GetObjectKind().GroupVersionKind().Kind + "/" + obj.GetName()
}

func provision[T client.Object](s *site) func(context.Context, T) (ctrl.Result, error) {
	return func(_ context.Context, obj T) (ctrl.Result, error) {
		s.did.add("provisioned " + describe(obj))
		return ctrl.Result{}, nil
	}
}

func clean[T client.Object](s *site) finalizer.Option[T] {
	return finalizer.Step("clean", func(_ context.Context, obj T) error {
		s.did.add("cleaned " + describe(obj))
		return nil
	})
}

func newFinalizer[T client.Object](s *site, store *finalizer.Store[T], opts ...finalizer.Option[T]) *finalizer.Finalizer[T] {
	s.Helper()
	fin, err := finalizer.New(ours, store, opts...)
	expect.NoError(s.T, err)
	return fin
}

func byLabel[T client.Object]() finalizer.Link[T] {
	return finalizer.Link[T]{
		Annotation: "example.com/parent", ParentFinalizer: ours, Policy: finalizer.Block,
		ParentName: func(obj T) string { return obj.GetLabels()["parent"] },
	}
}

// create takes labels as pairs of key and value.
func create[T client.Object](s *site, obj T, name string, labels ...string) T {
	s.Helper()
	obj.SetName(name)
	obj.SetNamespace(cmp.Or(obj.GetNamespace(), s.namespace))
	set := map[string]string{}
	for pair := range slices.Chunk(labels, 2) {
		set[pair[0]] = pair[1]
	}
	obj.SetLabels(set)
	expect.NoError(s.T, s.client.Create(s.Context(), obj))
	return obj
}

func (s *site) patch(obj client.Object, mergePatch string) {
	s.Helper()
	expect.NoError(s.T, s.client.Patch(s.Context(), obj, client.RawPatch(types.MergePatchType, []byte(mergePatch))))
}

func (s *site) delete(obj client.Object) {
	s.Helper()
	expect.NoError(s.T, s.client.Delete(s.Context(), obj))
}

func (s *site) awaitGone(obj client.Object) {
	s.Helper()
	expect.Eventually(s.T, func() error {
		err := s.client.Get(s.Context(), client.ObjectKeyFromObject(obj), obj)
		return expect.That(apierrors.IsNotFound(err), "%s is still there (%v); the log: %q", obj.GetName(), err, s.logs.with())
	})
}

// widget returns an empty object of the site's own custom kind.
func (s *site) widget() custom {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": s.namespace + ".example.com/v1", "kind": "Widget"}}
}

func (s *site) installWidgets(cfg *rest.Config, subresources string) {
	s.Helper()
	expect.NoError(s.T, crd.Install(s.Context(), cfg, fstest.MapFS{"widgets.yaml": {Data: fmt.Appendf(nil, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.%[1]s.example.com}
spec:
  group: %[1]s.example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {%[2]s}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
`, s.namespace, subresources)}}))
}

func (s *site) removeWidgets() {
	s.Helper()
	definition := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}}
	definition.SetName("widgets." + s.namespace + ".example.com")
	s.delete(definition)
	s.awaitGone(definition)
	server := discovery.NewDiscoveryClientForConfigOrDie(s.cfg)
	expect.Eventually(s.T, func() error {
		_, err := server.ServerResourcesForGroupVersion(s.widget().GetAPIVersion())
		return expect.That(apierrors.IsNotFound(err), "discovery says %v", err)
	})
}
