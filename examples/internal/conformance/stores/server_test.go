package stores

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

// A site is a namespace on the real server.
type site struct {
	*testing.T
	cfg       *rest.Config
	client    client.Client
	namespace string
	// mgr is never started, so a read through its cache would fail.
	mgr ctrl.Manager
}

func (s site) managerStore() *finalizer.Store[*corev1.ConfigMap] {
	return ctrlruntime.Store(s.mgr, &corev1.ConfigMap{})
}

func (s site) create(name, parent string, finalizers ...string) *corev1.ConfigMap {
	s.Helper()
	obj := configMapIn(s.namespace)
	obj.Name, obj.Labels, obj.Finalizers = name, map[string]string{"parent": parent}, finalizers
	expect.NoError(s.T, s.client.Create(s.Context(), obj))
	return obj
}

func (s site) refresh(obj *corev1.ConfigMap) *corev1.ConfigMap {
	s.Helper()
	live := &corev1.ConfigMap{}
	expect.NoError(s.T, s.client.Get(s.Context(), client.ObjectKeyFromObject(obj), live))
	return live
}

func (s site) terminating(name string) *corev1.ConfigMap {
	s.Helper()
	obj := s.create(name, "", ours)
	expect.NoError(s.T, s.client.Delete(s.Context(), obj))
	return s.refresh(obj)
}

func TestOnARealServer(t *testing.T) {
	ctrl.SetLogger(klog.Background())
	cfg := controlplane.Start(t).Config()
	c, err := client.New(cfg, client.Options{})
	expect.NoError(t, err)
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
	expect.NoError(t, err)
	clientset := kubernetes.NewForConfigOrDie(cfg)

	for namespace, test := range map[string]func(site){
		"typed": func(s site) {
			store := finalizer.TypedStore(clientset.CoreV1().ConfigMaps)
			lifecycle(s.T, onClient(s.T, store, c, configMapIn(s.namespace), &corev1.ConfigMap{}))
		},
		"typed-cluster-scoped": func(s site) {
			store := finalizer.TypedClusterStore(clientset.RbacV1().ClusterRoles())
			lifecycle(s.T, onClient(s.T, store, c, &rbacv1.ClusterRole{}, &rbacv1.ClusterRole{}))
		},
		"dynamic": func(s site) {
			store := finalizer.DynamicStore(dynamic.NewForConfigOrDie(cfg).Resource(configMaps))
			lifecycle(s.T, onClient(s.T, store, c, configMapIn(s.namespace), untypedConfigMap()))
		},
		"metadata": func(s site) {
			store := finalizer.MetadataStore(metadata.NewForConfigOrDie(cfg).Resource(configMaps))
			lifecycle(s.T, onClient(s.T, store, c, configMapIn(s.namespace), &metav1.PartialObjectMetadata{TypeMeta: configMapType}))
		},
		"manager": func(s site) {
			lifecycle(s.T, onClient(s.T, s.managerStore(), c, configMapIn(s.namespace), &corev1.ConfigMap{}))
		},
		"manager-unstructured": func(s site) {
			store := ctrlruntime.Store(mgr, untypedConfigMap())
			lifecycle(s.T, onClient(s.T, store, c, configMapIn(s.namespace), untypedConfigMap()))
		},
		"manager-metadata": func(s site) {
			blank := &metav1.PartialObjectMetadata{TypeMeta: configMapType}
			lifecycle(s.T, onClient(s.T, ctrlruntime.Store(mgr, blank), c, configMapIn(s.namespace), blank))
		},
		"misuse-is-refused":             misuseIsRefused,
		"lists-follow-pages":            listsFollowPages,
		"deletes-carry-preconditions":   deletesCarryPreconditions,
		"other-writers-cause-no-retry":  otherWritersCauseNoRetry,
		"concurrent-owners-all-survive": concurrentOwnersAllSurvive,
		"namesake-is-left-alone":        namesakeIsLeftAlone,
		"unknown-kind-is-not-gone":      unknownKindIsNotGone,
	} {
		t.Run(namespace, func(t *testing.T) {
			expect.NoError(t, c.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}))
			test(site{t, cfg, c, namespace, mgr})
		})
	}
}

func misuseIsRefused(s site) {
	obj, list := &corev1.ConfigMap{}, &corev1.ConfigMapList{}
	var noManager ctrl.Manager
	owning, err := ctrl.NewManager(s.cfg, ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"},
		Client: client.Options{FieldOwner: "me", Cache: &client.CacheOptions{EnableReadYourWritesConsistency: new(true)}}})
	expect.NoError(s.T, err)
	for want, store := range map[string]*finalizer.Store[*corev1.ConfigMap]{
		"reads from a cache":      ctrlruntime.ClientStore(s.client, s.mgr.GetClient(), client.RawPatch, obj, list),
		"pass mgr.GetAPIReader()": ctrlruntime.ClientStore(s.client, s.mgr.GetCache(), client.RawPatch, obj, list),
		"apiReader reads":         ctrlruntime.ClientStore(s.client, owning.GetClient(), client.RawPatch, obj, list),
		"a nil cluster, client":   ctrlruntime.ClientStore(nil, s.client, client.RawPatch, obj, list),
		"nil cluster":             ctrlruntime.Store(noManager, obj),
	} {
		if _, err := finalizer.New(ours, store); err == nil || !strings.Contains(err.Error(), want) {
			s.Errorf("got %v, want %q", err, want)
		}
	}
	if err := ctrlruntime.Watch[ctrl.Request](s.mgr.GetCache(), obj).Start(s.Context(), nil); err == nil {
		s.Error("a watch with no handler started")
	}
	_, err = finalizer.New(ours, ctrlruntime.ClientStore(s.client, owning.GetAPIReader(), client.RawPatch, obj, list))
	expect.NoError(s.T, err)
}

func (s site) waiter(policy finalizer.Policy) (*finalizer.Finalizer[*corev1.ConfigMap], *finalizer.Relation[*corev1.ConfigMap, *corev1.ConfigMap]) {
	store := s.managerStore()
	tree := finalizer.Relate(store, store, labelLink[*corev1.ConfigMap](policy))
	fin, err := finalizer.New(ours, store, tree.WaitForChildren())
	expect.NoError(s.T, err)
	return fin, tree
}

func listsFollowPages(s site) {
	const children = 520
	for i := range children {
		s.create(fmt.Sprint("child-", i), "parent")
	}
	fin, _ := s.waiter(finalizer.Block)
	_, res, err := fin.Reconcile(s.Context(), s.terminating("parent"))
	if err != nil || res.BlockerCount != children {
		s.Errorf("got %+v, %v; want %d blockers", res, err, children)
	}
}

func deletesCarryPreconditions(s site) {
	fin, tree := s.waiter(finalizer.DeleteAll)
	cache := tree.Handler(func(types.NamespacedName) {})
	left, replaced, doomed := s.create("left", "parent"), s.create("replaced", "parent"), s.create("doomed", "parent")
	for _, child := range []*corev1.ConfigMap{left, replaced, doomed} {
		cache.OnAdd(child.DeepCopy(), true)
	}
	left.Labels = nil
	expect.NoError(s.T, s.client.Update(s.Context(), left))
	expect.NoError(s.T, s.client.Delete(s.Context(), replaced))
	s.create("replaced", "")

	_, _, err := fin.Reconcile(s.Context(), s.terminating("parent"))
	expect.NoError(s.T, err)
	s.refresh(left)
	s.refresh(replaced)
	if err := s.client.Get(s.Context(), client.ObjectKeyFromObject(doomed), doomed); !apierrors.IsNotFound(err) {
		s.Errorf("the unchanged child was not deleted: %v", err)
	}
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func otherWritersCauseNoRetry(s site) {
	obj := s.create("a", "", theirs)
	var methods []string
	cfg := rest.CopyConfig(s.cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(r *http.Request) (*http.Response, error) {
			methods = append(methods, r.Method)
			live := s.refresh(obj)
			live.Data = map[string]string{"tick": fmt.Sprint(len(methods))}
			expect.NoError(s.T, s.client.Update(s.Context(), live))
			return next.RoundTrip(r)
		})
	})
	fin, err := finalizer.New(ours, finalizer.TypedStore(kubernetes.NewForConfigOrDie(cfg).CoreV1().ConfigMaps))
	expect.NoError(s.T, err)
	_, _, err = fin.Reconcile(s.Context(), obj)
	expect.NoError(s.T, err)
	expect.NoError(s.T, s.client.Delete(s.Context(), obj))
	_, _, err = fin.Reconcile(s.Context(), s.refresh(obj))
	expect.NoError(s.T, err)
	if want := []string{"PATCH", "GET", "PATCH"}; !slices.Equal(methods, want) {
		s.Errorf("sent %v, want %v", methods, want)
	}
}

func concurrentOwnersAllSurvive(s site) {
	owners := []string{"a.example.com/x", "b.example.com/x", "c.example.com/x"}
	for i := range 20 {
		snapshot := s.create(fmt.Sprint("shared-", i), "")
		var adds errgroup.Group
		for _, owner := range owners {
			adds.Go(func() error {
				_, _, err := finalizer.Add(s.Context(), s.managerStore(), snapshot, owner)
				return err
			})
		}
		expect.NoError(s.T, adds.Wait())
		if got := slices.Sorted(slices.Values(s.refresh(snapshot).Finalizers)); !slices.Equal(got, owners) {
			s.Fatalf("got %v", got)
		}
	}
}

func namesakeIsLeftAlone(s site) {
	fin, err := finalizer.New(ours, s.managerStore())
	expect.NoError(s.T, err)
	stale := s.create("a", "")
	expect.NoError(s.T, s.client.Delete(s.Context(), stale))
	s.create("a", "")
	_, res, err := fin.Reconcile(s.Context(), stale)
	if got := s.refresh(stale).Finalizers; err != nil || res.Proceed || len(got) > 0 {
		s.Errorf("got %+v, %v, and the namesake has %v", res, err, got)
	}
}

func unknownKindIsNotGone(s site) {
	unknown := schema.GroupVersionResource{Group: "absent.example.com", Version: "v1", Resource: "things"}
	store := finalizer.MetadataStore(metadata.NewForConfigOrDie(s.cfg).Resource(unknown))
	parent := s.terminating("parent")

	fin, err := finalizer.New(ours, store, finalizer.Step("never", func(context.Context, *metav1.PartialObjectMetadata) error {
		s.Error("a step ran")
		return nil
	}))
	expect.NoError(s.T, err)
	if _, _, err := fin.Reconcile(s.Context(), &metav1.PartialObjectMetadata{ObjectMeta: parent.ObjectMeta}); client.IgnoreNotFound(err) == nil {
		s.Errorf("a 404 for the kind was taken for the object's: %v", err)
	}

	for _, optional := range []bool{false, true} {
		link := labelLink[*metav1.PartialObjectMetadata](finalizer.Block)
		link.Optional = optional
		fin, err := finalizer.New(ours, s.managerStore(), finalizer.Relate(s.managerStore(), store, link).WaitForChildren())
		expect.NoError(s.T, err)
		if _, _, err := fin.Reconcile(s.Context(), parent); (client.IgnoreNotFound(err) == nil) != optional {
			s.Errorf("with Optional %t: %v", optional, err)
		}
	}
}
