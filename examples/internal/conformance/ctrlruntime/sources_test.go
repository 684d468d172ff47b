package ctrlruntime

import (
	"context"
	"fmt"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

func forConfigMaps(mgr ctrl.Manager) *ctrl.Builder {
	return ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{})
}

func (s *site) widgetsUnderConfigMaps(mgr ctrl.Manager, optional bool) (*finalizer.Finalizer[configMap], *finalizer.Relation[configMap, custom]) {
	parents, link := ctrlruntime.Store(mgr, &corev1.ConfigMap{}), byLabel[custom]()
	link.Optional = optional
	link.ParentName = func(obj custom) string {
		s.did.add("saw " + obj.GetName())
		return obj.GetLabels()["parent"]
	}
	widgets := finalizer.Relate(parents, ctrlruntime.Store(mgr, s.widget()), link)
	return newFinalizer(s, parents, widgets.WaitForChildren()), widgets
}

func (s *site) completeParents(mgr ctrl.Manager, optional bool) {
	fin, _ := s.widgetsUnderConfigMaps(mgr, optional)
	expect.NoError(s.T, ctrlruntime.Complete(forConfigMaps(mgr), fin, provision[configMap](s)))
}

func (s *site) parentComesAndGoes(name string) {
	s.Helper()
	parent := create(s, &corev1.ConfigMap{}, name)
	s.await(&s.did, "provisioned ConfigMap/"+name)
	s.delete(parent)
	s.awaitGone(parent)
}

func lateCRDIsWatchedOnceItExists(s *site) {
	mgr := s.manager()
	s.completeParents(mgr, true)
	s.start(mgr)
	s.parentComesAndGoes("before")

	s.installWidgets(s.cfg, "")
	create(s, s.widget(), "child", "parent", "nobody")
	s.await(&s.did, "saw child") // No parent is being deleted, so only a watch can have shown it.

	s.removeWidgets()
	s.parentComesAndGoes("after")
}

func watchOutlastsALateCRD(s *site) {
	mgr := s.manager()
	_, widgets := s.widgetsUnderConfigMaps(mgr, true)
	expect.NoError(s.T, forConfigMaps(mgr).
		WatchesRawSource(ctrlruntime.Watch[ctrl.Request](mgr.GetCache(), s.widget(), widgets.Handler)).
		Complete(reconcile.Func(func(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
			s.did.add("reconciled " + req.Name)
			return ctrl.Result{}, nil
		})))
	s.start(mgr)
	create(s, &corev1.ConfigMap{}, "first")
	s.await(&s.did, "reconciled first")

	s.installWidgets(s.cfg, "")
	child := create(s, s.widget(), "child", "parent", "woken")
	s.await(&s.did, "saw child")
	s.delete(child)
	s.await(&s.did, "reconciled woken")

	s.removeWidgets()
	create(s, &corev1.ConfigMap{}, "last")
	s.await(&s.did, "reconciled last")
}

func removedCRDStopsNothing(s *site) {
	s.installWidgets(s.cfg, "")
	mgr := s.manager()
	_, err := mgr.GetRESTMapper().RESTMapping(s.widget().GroupVersionKind().GroupKind(), "v1") // It now remembers the kind.
	expect.NoError(s.T, err)
	s.removeWidgets()
	s.completeParents(mgr, true)
	s.start(mgr)
	s.parentComesAndGoes("parent")
}

// failedStart returns the error of a manager whose parents' kind is fine.
func (s *site) failedStart() string {
	mgr := s.manager(func(o *ctrl.Options) { o.Controller.CacheSyncTimeout = 3 * time.Second })
	_, err := mgr.GetCache().GetInformer(s.Context(), &corev1.ConfigMap{}) // It syncs before the timeout begins.
	expect.NoError(s.T, err)
	s.completeParents(mgr, false)
	create(s, &corev1.ConfigMap{}, "parent")
	ctx, cancel := context.WithTimeout(s.Context(), time.Minute)
	defer cancel()
	err = mgr.Start(ctx)
	s.never(&s.did, "provisioned")
	return fmt.Sprint(err)
}

func requiredCRDFailsTheStart(s *site) {
	if got := s.failedStart(); !strings.Contains(got, "timed out waiting to watch Widget") {
		s.Errorf("the start ended with %s", got)
	}
}

// The controller's own source waits for all informers, and may time out first.
func unlistableKindFailsTheStart(s *site) {
	s.installWidgets(s.cfg, "")
	s.refuse = "/widgets"
	if got := s.failedStart(); !strings.Contains(got, "timed out waiting") {
		s.Errorf("the start ended with %s", got)
	}
	s.await(&s.logs, "timed out waiting to watch Widget", "list and watch are allowed")
}

func onlyMine(o *ctrl.Options) {
	o.Cache.DefaultLabelSelector = labels.SelectorFromSet(labels.Set{"class": "mine"})
}

const leaveClass = `{"metadata":{"labels":{"class":null}}}`

func (s *site) completeTree(mgr ctrl.Manager, link finalizer.Link[configMap]) {
	store := ctrlruntime.Store(mgr, &corev1.ConfigMap{})
	tree := finalizer.Relate(store, store, link)
	fin := newFinalizer(s, store, tree.WaitForChildren(), tree.Admit(), clean[configMap](s))
	expect.NoError(s.T, ctrlruntime.Complete(forConfigMaps(mgr), fin, provision[configMap](s)))
}

func warmStandbyCleansUpNothingThatItSaw(s *site) {
	lease := create(s, &coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{HolderIdentity: new("the-leader"), LeaseDurationSeconds: new(int32(3600))}}, "leader")
	leaver := create(s, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Finalizers: []string{ours}}}, "leaver", "class", "mine")
	mgr := s.manager(onlyMine, func(o *ctrl.Options) {
		o.LeaderElection, o.LeaderElectionID, o.LeaderElectionNamespace = true, lease.Name, s.namespace
		o.RetryPeriod, o.RenewDeadline, o.LeaseDuration = new(200*time.Millisecond), new(time.Minute), new(time.Hour)
		o.Controller.EnableWarmup = new(true)
	})
	link := byLabel[configMap]()
	link.ParentName = func(obj configMap) string {
		s.did.add("saw " + obj.Name)
		return ""
	}
	s.completeTree(mgr, link)
	s.start(mgr)
	s.await(&s.did, "saw leaver")

	s.patch(leaver, leaveClass)
	s.patch(leaver, `{"metadata":{"finalizers":null}}`)
	s.delete(leaver)
	create(s, &corev1.ConfigMap{}, "waiting", "class", "mine")
	s.await(&s.did, "saw waiting")
	s.never(&s.requests, "PATCH")

	s.delete(lease)
	s.await(&s.did, "provisioned ConfigMap/waiting")
	last := create(s, &corev1.ConfigMap{}, "last", "class", "mine")
	s.await(&s.did, "provisioned ConfigMap/last")
	s.delete(last)
	s.awaitGone(last)
	s.never(&s.did, "cleaned ConfigMap/leaver")
}

func cacheLimitedByLabel(s *site) {
	mgr := s.manager(onlyMine)
	s.completeTree(mgr, byLabel[configMap]())
	s.start(mgr)
	parent := create(s, &corev1.ConfigMap{}, "parent", "class", "mine")
	leaver := create(s, &corev1.ConfigMap{}, "leaver", "class", "mine", "parent", "parent")
	s.await(&s.did, "provisioned ConfigMap/leaver")

	s.patch(leaver, leaveClass)
	s.await(&s.logs, "leaver", string(finalizer.LostNameInUse))
	s.delete(parent)
	s.await(&s.logs, "ChildrenRemain", s.namespace+"/leaver") // The cache cannot see it.
	s.never(&s.did, "cleaned")

	s.patch(leaver, `{"metadata":{"labels":{"class":"mine"}}}`)
	s.delete(leaver)
	s.awaitGone(parent)
	s.await(&s.did, "cleaned ConfigMap/leaver")
}

func cacheLimitedByNamespace(s *site) {
	second, uncached := s.namespace+"-2", s.namespace+"-uncached"
	for _, name := range []string{second, uncached} {
		expect.NoError(s.T, s.client.Create(s.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	}
	mgr := s.manager(func(o *ctrl.Options) { o.Cache.DefaultNamespaces[second] = cache.Config{} })
	link := byLabel[configMap]()
	link.ParentName = func(obj configMap) string { return obj.Labels["far-parent"] } // It lists the other sites' objects too.
	link.ParentNamespace = func(obj configMap) string { return obj.Labels["in"] }
	s.completeTree(mgr, link)
	s.start(mgr)

	far := create(s, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: uncached, Finalizers: []string{ours}}}, "far")
	parent := create(s, &corev1.ConfigMap{}, "parent", "far-parent", far.Name, "in", uncached)
	child := create(s, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: second}}, "child", "far-parent", parent.Name, "in", s.namespace)
	s.await(&s.did, "provisioned ConfigMap/parent")
	s.await(&s.did, "provisioned ConfigMap/child")
	s.delete(parent)
	s.await(&s.logs, "ChildrenRemain", second+"/child")
	s.delete(child)
	s.awaitGone(parent)
	s.parentComesAndGoes("last")
	s.never(&s.logs, "Reconciler error") // The cache refuses to read the parent that it does not cover.
}

// A child that is not woken asks again only after five minutes, which is past the test's patience.
func parentWakesChildren(s *site) {
	mgr := s.manager()
	children := ctrlruntime.Store(mgr, &corev1.ConfigMap{})
	secrets := finalizer.Relate(ctrlruntime.Store(mgr, &corev1.Secret{}), children, byLabel[configMap]())
	expect.NoError(s.T, ctrlruntime.Complete(forConfigMaps(mgr).WithEventFilter(predicate.GenerationChangedPredicate{}),
		newFinalizer(s, children, secrets.Admit()), provision[configMap](s)))
	s.start(mgr)
	create(s, &corev1.ConfigMap{}, "child", "parent", "parent")
	s.await(&s.logs, "ParentMissing")
	parent := create(s, &corev1.Secret{}, "parent")
	s.await(&s.logs, "ParentNotReady")
	s.patch(parent, `{"metadata":{"finalizers":["`+ours+`"]}}`) // Its controller is in another process.
	s.await(&s.did, "provisioned ConfigMap/child")
	if watches := s.requests.with("/secrets?", "watch=true"); len(watches) != len(s.requests.with("/secrets?", "watch=true", "PartialObjectMetadata")) {
		s.Errorf("more than the parents' metadata is watched: %q", watches)
	}
}

func clusterScopedKindWaitsForItsChildren(s *site) {
	mgr := s.manager(onlyMine)
	roles, link := ctrlruntime.Store(mgr, &rbacv1.ClusterRole{}), byLabel[configMap]()
	link.ParentNamespace = func(configMap) string { return "" }
	children := finalizer.Relate(roles, ctrlruntime.Store(mgr, &corev1.ConfigMap{}), link)
	expect.NoError(s.T, ctrlruntime.Complete(ctrl.NewControllerManagedBy(mgr).For(&rbacv1.ClusterRole{}),
		newFinalizer(s, roles, children.WaitForChildren(), clean[*rbacv1.ClusterRole](s)), provision[*rbacv1.ClusterRole](s)))
	s.start(mgr)
	role := create(s, &rbacv1.ClusterRole{}, s.namespace, "class", "mine")
	child := create(s, &corev1.ConfigMap{}, "child", "class", "mine", "parent", role.Name)
	s.await(&s.did, "provisioned ClusterRole/"+role.Name)
	s.delete(role)
	s.await(&s.logs, "ChildrenRemain", s.namespace+"/child")
	s.delete(child)
	s.awaitGone(role)
	s.await(&s.did, "cleaned ClusterRole/"+role.Name)
}

// The Secret's requests pass through the user's queue, with the user's priority and rate limiter.
func holdSharesTheUsersQueue(s *site) {
	mgr := s.manager()
	users := ctrlruntime.Store(mgr, &corev1.ConfigMap{})
	hold := finalizer.NewHold("example.com/used", users, ctrlruntime.Store(mgr, &corev1.Secret{}), func(obj configMap) []types.NamespacedName {
		return []types.NamespacedName{{Namespace: obj.Namespace, Name: obj.Labels["queued-secret"]}}
	})
	options := controller.Options{NewQueue: func(name string, limiter workqueue.TypedRateLimiter[ctrl.Request]) workqueue.TypedRateLimitingInterface[ctrl.Request] {
		return priorityqueue.New(name, func(o *priorityqueue.Opts[ctrl.Request]) { o.RateLimiter = limiter })
	}}
	expect.NoError(s.T, ctrlruntime.Complete(forConfigMaps(mgr).Named("users").WithOptions(options), newFinalizer(s, users, hold.Acquire()),
		func(_ context.Context, obj configMap) (ctrl.Result, error) {
			s.did.add("provisioned with " + obj.Labels["queued-secret"])
			return ctrl.Result{Priority: new(handler.LowPriority)}, nil // It asks for no requeue, so it has succeeded.
		}))
	s.start(mgr)
	old := create(s, &corev1.Secret{}, "old")
	create(s, &corev1.Secret{}, "new")
	user := create(s, &corev1.ConfigMap{}, "user", "queued-secret", "old")
	s.await(&s.did, "provisioned with old")
	s.delete(old)
	s.await(&s.logs, "InUse", `"name"="example.com/used/Secret/old"`)
	s.patch(user, `{"metadata":{"labels":{"queued-secret":"new"}}}`)
	s.awaitGone(old)
}

func usersWatchesKeepWorking(s *site) {
	mgr := s.manager()
	b := forConfigMaps(mgr).Owns(&corev1.Secret{}).Watches(&corev1.ServiceAccount{}, &handler.EnqueueRequestForObject{})
	expect.NoError(s.T, ctrlruntime.Complete(b, newFinalizer(s, ctrlruntime.Store(mgr, &corev1.ConfigMap{})),
		func(ctx context.Context, obj configMap) (ctrl.Result, error) {
			for _, other := range []client.Object{&corev1.Secret{}, &corev1.ServiceAccount{}} {
				if err := mgr.GetClient().Get(ctx, client.ObjectKeyFromObject(obj), other); !apierrors.IsNotFound(err) {
					s.did.add("found " + describe(other))
				}
			}
			return provision[configMap](s)(ctx, obj)
		}))
	s.start(mgr)
	owner := create(s, &corev1.ConfigMap{}, "a")
	s.await(&s.did, "provisioned")
	owned := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace}}
	expect.NoError(s.T, controllerutil.SetControllerReference(owner, owned, mgr.GetScheme()))
	create(s, owned, "a")
	s.await(&s.did, "found Secret/a")
	create(s, &corev1.ServiceAccount{}, "a")
	s.await(&s.did, "found ServiceAccount/a")
}
