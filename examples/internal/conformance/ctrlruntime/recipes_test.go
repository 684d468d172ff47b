package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/examples/internal/callsites"
	"github.com/safereconcile/safereconcile/examples/internal/embedded"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

func TestThePageQuotesTheRecipes(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/migrating-from-controllerutil.md")
	expect.NoError(t, err)
	source, err := os.ReadFile("../../callsites/recipes.go")
	expect.NoError(t, err)
	holdSource, err := os.ReadFile("../../callsites/hold_recipe.go")
	expect.NoError(t, err)
	source = append(source, holdSource...)
	words := func(text []byte) string { return strings.Join(strings.Fields(string(text)), " ") }
	blocks := regexp.MustCompile("(?s)```go(.*?)```").FindAllSubmatch(page, -1)
	expect.NoError(t, expect.That(len(blocks) > 0, "the page has no code"))
	for _, block := range blocks {
		if !strings.Contains(words(source), words(block[1])) {
			t.Errorf("package callsites does not have:%s", block[1])
		}
	}
}

type service = *corev1.Service

func (s *site) createService(name string, labels ...string) service {
	return create(s, &corev1.Service{Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 80}}}}, name, labels...)
}

// patchHelper works as cluster-api's and Flux's do: it keeps a copy, and later
// patches the object and then its status, each only if it differs.
type patchHelper struct {
	client client.Client
	before service
}

func newPatchHelper(obj client.Object, c client.Client) (callsites.PatchHelper, error) {
	return patchHelper{c, obj.(service).DeepCopy()}, nil
}

func (h patchHelper) Patch(ctx context.Context, obj client.Object) error {
	withoutStatus, onlyStatus := obj.(service).DeepCopy(), h.before.DeepCopy()
	withoutStatus.Status, onlyStatus.Status = onlyStatus.Status, withoutStatus.Status
	var err error
	if !equality.Semantic.DeepEqual(h.before, withoutStatus) {
		err = h.client.Patch(ctx, withoutStatus, client.MergeFrom(h.before))
	}
	if !equality.Semantic.DeepEqual(h.before, onlyStatus) {
		err = errors.Join(err, h.client.Status().Patch(ctx, onlyStatus, client.MergeFrom(h.before)))
	}
	return err
}

func patchHelperRecipe(s *site) {
	// Reading from the server makes a second creation the recipe's fault, and not a slow cache's.
	mgr := s.manager(func(o *ctrl.Options) {
		o.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&corev1.Service{}}}
	})
	r := &callsites.ServiceReconciler{
		Client: mgr.GetClient(), NewPatchHelper: newPatchHelper,
		Provision: func(_ context.Context, obj service) (ctrl.Result, error) {
			if balancer := &obj.Status.LoadBalancer; len(balancer.Ingress) == 0 {
				s.did.add("created")
				balancer.Ingress = []corev1.LoadBalancerIngress{{Hostname: fmt.Sprint("lb-", len(s.did.with("created")))}}
			} else {
				s.did.add("found")
			}
			return ctrl.Result{}, nil
		},
		Cleanup: func(_ context.Context, obj service) error {
			if obj.Labels["drained"] == "" {
				return finalizer.NotYet("connections are draining", time.Hour)
			}
			s.did.add("deleted " + obj.Status.LoadBalancer.Ingress[0].Hostname)
			return nil
		},
	}
	expect.NoError(s.T, r.SetupWithManager(mgr))
	s.start(mgr)
	web := s.createService("web")
	s.await(&s.did, "found")

	s.delete(web)
	expect.Eventually(s.T, func() error {
		expect.NoError(s.T, s.client.Get(s.Context(), client.ObjectKeyFromObject(web), web))
		blocked := meta.FindStatusCondition(web.Status.Conditions, "Blocked")
		return expect.That(blocked.Reason == "StepWaiting" && strings.Contains(blocked.Message, "draining"), "got %v", blocked)
	})
	s.patch(web, `{"metadata":{"labels":{"drained":"true"}}}`)
	s.awaitGone(web)
	s.await(&s.did, "deleted lb-1") // The first status write was saved.

	s.createService("last") // There is one worker, so the last reconcile of web has ended when this begins.
	s.await(&s.requests, "PATCH", "/services/last")
	s.never(&s.logs, "Reconciler error", "not found")
}

type objectReconciler struct {
	*site
	fin *finalizer.Finalizer[service]
}

func (r objectReconciler) Reconcile(ctx context.Context, obj service) (ctrl.Result, error) {
	obj, res, err := r.fin.Reconcile(ctx, obj)
	if !res.Proceed {
		return ctrl.Result{RequeueAfter: res.RequeueAfter}, err
	}
	return provision[service](r.site)(ctx, obj)
}

// racingInformer tells the handlers of ctrlruntime.Watch of each deletion as the API
// server does when an object is removed just as it gets its first finalizer.
type racingInformer struct{ toolscache.SharedIndexInformer }

func (r racingInformer) AddEventHandler(h toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return r.SharedIndexInformer.AddEventHandler(racingHandler{h})
}

type racingHandler struct {
	toolscache.ResourceEventHandler
}

func (r racingHandler) OnDelete(event any) {
	last := event.(service).DeepCopy()
	last.DeletionTimestamp = nil
	r.ResourceEventHandler.OnDelete(last)
}

func asReconcilerRecipe(s *site) {
	mgr := s.manager(func(o *ctrl.Options) {
		o.Cache.NewInformer = func(lw toolscache.ListerWatcher, obj runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
			return racingInformer{toolscache.NewSharedIndexInformer(lw, obj, resync, indexers)}
		}
	})
	fin := newFinalizer(s, ctrlruntime.Store(mgr, &corev1.Service{}), clean[service](s))
	expect.NoError(s.T, callsites.WithAsReconciler(mgr, fin, objectReconciler{s, fin}))
	s.start(mgr)
	web := s.createService("web")
	s.await(&s.did, "provisioned Service/web")
	s.delete(web)
	s.awaitGone(web)
	s.await(&s.did, "cleaned Service/web")
	s.await(&s.logs, string(finalizer.LostCleaned))
}

func secondClusterRecipe(s *site) {
	server, err := embedded.Start(s.Context())
	expect.NoError(s.T, err)
	s.Cleanup(func() { expect.NoError(s.T, server.Close()) })
	s.installWidgets(server.Config(), "")
	c, err := client.New(server.Config(), client.Options{})
	expect.NoError(s.T, err)
	workload := &site{T: s.T, client: c, namespace: s.namespace}

	mgr := s.manager()
	workloadConfig := server.Config()
	workloadConfig.Wrap(func(next http.RoundTripper) http.RoundTripper { return noting{workload, next} })
	expect.NoError(s.T, callsites.WithSecondCluster(mgr, workloadConfig, s.widget(), provision[service](s)))
	s.start(mgr)
	web, child := s.createService("web"), s.widget()
	child.SetFinalizers([]string{"example.com/theirs"})
	create(workload, child, "child", "example.com/service", "web")
	s.await(&s.did, "provisioned Service/web")
	s.await(&workload.requests, "/widgets?", "watch=true")

	s.delete(web)
	s.await(&s.logs, "ChildrenRemain", "/child")
	workload.patch(child, `{"metadata":{"finalizers":null}}`)
	workload.awaitGone(child)
	s.awaitGone(web)
}

func holdRecipe(s *site) {
	mgr := s.manager()
	r := &callsites.HoldingReconciler{
		Client: mgr.GetClient(),
		SecretsOf: func(obj service) []types.NamespacedName {
			if name := obj.Labels["recipe-secret"]; name != "" {
				return []types.NamespacedName{{Namespace: obj.Namespace, Name: name}}
			}
			return nil
		},
		Provision: func(_ context.Context, obj service) error {
			s.did.add("provisioned with " + obj.Labels["recipe-secret"] + ".")
			return nil
		},
		Cleanup: func(ctx context.Context, obj service) error {
			return s.client.Get(ctx, types.NamespacedName{Namespace: obj.Namespace, Name: "new"}, &corev1.Secret{})
		},
	}
	expect.NoError(s.T, r.SetupWithManager(mgr))
	s.start(mgr)
	web := s.createService("web")
	for _, name := range []string{"old", "new"} {
		s.patch(web, `{"metadata":{"labels":{"recipe-secret":"`+name+`"}}}`)
		secret := create(s, &corev1.Secret{}, name)
		s.await(&s.did, "provisioned with "+name)
		s.delete(secret)
		expect.NoError(s.T, s.client.Get(s.Context(), client.ObjectKeyFromObject(secret), secret))
	}
	s.awaitGone(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "old"}})
	s.delete(web)
	s.awaitGone(web)
	s.awaitGone(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "new"}})
}
