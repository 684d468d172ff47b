package crashtest

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/safereconcile/safereconcile/examples/internal/conformance/crashtest/widget"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/finalizer/crashtest"
)

// correct has a whole sweep of each correct controller. Among them are the planted bugs once they are fixed.
func correct() map[string]func(testing.TB, *rest.Config) {
	sweeps := map[string]func(testing.TB, *rest.Config){
		"leader election, Events, a heartbeat, apply and a cluster-scoped child": func(t testing.TB, cfg *rest.Config) {
			busybody().sweep(t, cfg)
		},
		"several workers, generated names and random IDs": func(t testing.TB, cfg *rest.Config) { generator(false).sweep(t, cfg) },
		"the first to ask gets the first address": func(t testing.TB, cfg *rest.Config) {
			child := func(name string) runtime.Object { return widget.New(name, widget.Spec{Parent: "w"}) }
			subject{run: widget.Addresses(false).Run, scenario: []crashtest.Stage{crashtest.Create(sized(1), child("a"), child("b"))}}.sweep(t, cfg)
		},
		"client-go alone, with the user's own transport, rate limit and exec credentials": func(t testing.TB, cfg *rest.Config) {
			var wrapped atomic.Int64
			cfg = rest.CopyConfig(cfg)
			cfg.QPS, cfg.Burst = 0.01, 1
			cfg.BearerToken, cfg.ExecProvider = "", &clientcmdapi.ExecConfig{
				APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode, Command: "echo",
				Args: []string{fmt.Sprintf(`{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":%q}}`, cfg.BearerToken)},
			}
			cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
				return roundTripper(func(req *http.Request) (*http.Response, error) {
					if req.UserAgent() == "copier" {
						wrapped.Add(1)
					}
					return next.RoundTrip(req)
				})
			})
			source := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a", Namespace: "default"}, Data: map[string]string{"home": crashtest.Namespace}}
			crashtest.Sweep(t, cfg, copier, []crashtest.Stage{crashtest.Create(source).Until(func(ctx context.Context, namespace string) error {
				copied, err := kubernetes.NewForConfigOrDie(unlimited(cfg)).CoreV1().Secrets(namespace).Get(ctx, "a", metav1.GetOptions{})
				return errors.Join(err, expect.That(string(copied.Data["home"]) == namespace, "the copy holds %q", copied.Data))
			})})
			if wrapped.Load() == 0 {
				t.Error("the controller's requests bypassed the config's own WrapTransport")
			}
		},
		"package finalizer cleans up by name, and a restart sees a former object": func(t testing.TB, cfg *rest.Config) { recreatedOnLibrary().sweep(t, cfg) },
		"the controller serves a webhook":                                         func(t testing.TB, cfg *rest.Config) { withWebhook(t, cfg, "", "*").sweep(t, cfg) },
		"the scenario stands in for a missing controller": func(t testing.TB, cfg *rest.Config) {
			mirror := widget.ForWidgets(func(ctx context.Context, c client.Client, w *widget.Widget) error {
				set := &appsv1.StatefulSet{}
				if err := c.Get(ctx, client.ObjectKeyFromObject(w), set); apierrors.IsNotFound(err) {
					return c.Create(ctx, widget.StatefulSet(w, 1))
				} else if err != nil || set.Status.ReadyReplicas == 0 {
					return err
				}
				w.Status.Value = "ready"
				return c.Status().Update(ctx, w)
			}, &appsv1.StatefulSet{})
			ready := crashtest.Edit(&appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: "w"}}, func(s *appsv1.StatefulSet) {
				s.Status.Replicas, s.Status.ReadyReplicas = 1, 1
			})
			subject{run: mirror.Run, scenario: []crashtest.Stage{crashtest.Create(sized(1)), ready.Until(hasValue(cfg, "ready")), crashtest.Delete(sized(0))}}.sweep(t, cfg)
		},
		"the cloud is called over HTTP": func(t testing.TB, cfg *rest.Config) { overHTTP(t, false).sweep(t, cfg) },
		"the controller is a program": func(t testing.TB, cfg *rest.Config) {
			binary("correct", []crashtest.Stage{crashtest.Create(sized(1))}).sweep(t, cfg)
		},
	}
	for name, bug := range planted {
		if sameOnceFixed[name] == "" {
			sweeps["fixed: "+name] = func(t testing.TB, cfg *rest.Config) { bug.build(false).sweep(t, cfg) }
		}
	}
	return sweeps
}

func testCorrect(t *testing.T, cfg *rest.Config) {
	tests := map[string]func(*testing.T){}
	for name, sweep := range correct() {
		tests[name] = func(t *testing.T) { sweep(t, cfg) }
	}
	together(t, tests)
}

// testShapes tries chosen faults and bugs in controllers with the habits of real ones.
func testShapes(t *testing.T, cfg *rest.Config) {
	together(t, map[string]func(*testing.T){
		"a duplicate among generated names is found": func(t *testing.T) {
			generator(true).mustFail(t, cfg, []string{`FAULT: .*create configmaps`, `configmaps/\*`}, crashtest.WithTimeout(3*time.Second))
		},
		"a stuck finalizer under a subdomain of kubernetes.io is found": func(t *testing.T) {
			s := inCloud(func(cloud *widget.Cloud) widget.Setup {
				return widget.ForWidgets(func(ctx context.Context, c client.Client, w *widget.Widget) error {
					if w.DeletionTimestamp != nil {
						if err := cloud.Delete(ctx, w.Name); err != nil {
							return err
						}
						w.Finalizers = nil
						return c.Update(ctx, w)
					} else if controllerutil.AddFinalizer(w, "service.kubernetes.io/load-balancer-cleanup") {
						return c.Update(ctx, w)
					}
					return cloud.Put(ctx, w.Name, w.Spec.Size)
				})
			})
			s.mustFail(t, cfg, []string{`FAULT`, `load-balancer-cleanup`}, crashtest.WithReplay("stage 3: refuse update widgets/w"), crashtest.WithTimeout(3*time.Second))
		},
		"a deleted Namespace takes what it holds, however stale": func(t *testing.T) {
			tenant := widget.ForWidgets(func(ctx context.Context, c client.Client, w *widget.Widget) error {
				plan := corev1apply.ConfigMap("plan", "tenant").WithData(map[string]string{fmt.Sprint("size-", w.Spec.Size): ""})
				if err := c.Apply(ctx, plan, client.FieldOwner("tenant")); err != nil {
					return err
				}
				w.Status.Value = "planned"
				return c.Status().Update(ctx, w)
			})
			home := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "tenant"}}
			subject{run: tenant.Run, scenario: []crashtest.Stage{crashtest.Create(home, sized(1)), resize(2), crashtest.Delete(sized(0), home)}}.
				sweep(t, cfg, crashtest.WithReplay("stage 1: crash and stay down before update widgets/w/status"))
		},
		"all namespaces are watched, and another test has left an object": func(t *testing.T) {
			limits := func(name string) *corev1.LimitRange {
				return &corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Name: name}}
			}
			others := kubernetes.NewForConfigOrDie(cfg).CoreV1().LimitRanges("default")
			_, err := others.Create(t.Context(), limits("left"), metav1.CreateOptions{})
			expect.NoError(t, err)
			crashtest.Sweep(t, cfg, labeller, []crashtest.Stage{crashtest.Create(limits("a"))},
				crashtest.WithReplay("stage 1: crash after patch limitranges/a"))
			expect.NoError(t, others.Delete(t.Context(), "left", metav1.DeleteOptions{}))
		},
	})
}

func recreatedOnLibrary() subject {
	s := inCloud(func(cloud *widget.Cloud) widget.Setup { return onLibrary(cloud, false, false) })
	s.scenario = append(s.scenario, crashtest.Create(sized(1)))
	return s
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func unlimited(cfg *rest.Config) *rest.Config {
	cfg = rest.CopyConfig(cfg)
	cfg.QPS = -1
	return cfg
}

func hasValue(cfg *rest.Config, want string) func(context.Context, string) error {
	c, err := client.New(cfg, client.Options{})
	return func(ctx context.Context, namespace string) error {
		if err != nil {
			return err
		}
		w := &widget.Widget{}
		err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "w"}, w)
		return errors.Join(err, expect.That(w.Status.Value == want, "the status is %q", w.Status.Value))
	}
}

// busybody is a manager as it runs in production, which writes on every reconcile.
func busybody() subject {
	const finalizer = "crash.example.com/role"
	var metricsAddress string
	run := func(ctx context.Context, cfg *rest.Config, namespace string) error {
		if metricsAddress == "" { // The same port for every start, as in production.
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				return err
			}
			metricsAddress = listener.Addr().String()
			_ = listener.Close()
		}
		mgr, err := ctrl.NewManager(cfg, ctrl.Options{
			Metrics:        metricsserver.Options{BindAddress: metricsAddress},
			Controller:     config.Controller{SkipNameValidation: new(true)},
			Cache:          cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}},
			LeaderElection: true, LeaderElectionNamespace: "default", LeaderElectionID: "busybody-" + namespace,
			LeaseDuration: new(time.Hour), RenewDeadline: new(time.Minute),
		})
		if err != nil {
			return err
		}
		c, events := mgr.GetClient(), mgr.GetEventRecorder("busybody")
		err = ctrl.NewControllerManagedBy(mgr).For(&widget.Widget{}).Complete(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
			w, role := &widget.Widget{}, &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "busybody-" + namespace}}
			if err := c.Get(ctx, req.NamespacedName, w); err != nil {
				return ctrl.Result{}, client.IgnoreNotFound(err)
			}
			events.Eventf(w, nil, corev1.EventTypeNormal, "Seen", "Reconcile", "at %d", time.Now().UnixNano())
			if w.DeletionTimestamp != nil {
				controllerutil.RemoveFinalizer(w, finalizer)
				if err := client.IgnoreNotFound(c.Delete(ctx, role)); err != nil {
					return ctrl.Result{}, err
				}
				return ctrl.Result{}, client.IgnoreNotFound(c.Update(ctx, w))
			}
			if controllerutil.AddFinalizer(w, finalizer) {
				return ctrl.Result{}, c.Update(ctx, w)
			}
			beat := corev1apply.ConfigMap("heartbeat", namespace).WithData(map[string]string{"at": time.Now().Format(time.RFC3339Nano)})
			return ctrl.Result{RequeueAfter: 200 * time.Millisecond},
				errors.Join(client.IgnoreAlreadyExists(c.Create(ctx, role)), c.Apply(ctx, beat, client.FieldOwner("busybody")))
		}))
		if err != nil {
			return err
		}
		return mgr.Start(ctx)
	}
	return subject{run: run, scenario: []crashtest.Stage{crashtest.Create(sized(1)), crashtest.Delete(sized(0))}}
}

// generator gives each Widget a ConfigMap with a generated name, and a server with a random
// ID. Its bug is to trust the status for whether the ConfigMap exists.
func generator(bug bool) subject {
	var mu sync.Mutex
	servers := map[string]string{}
	locked := func(f func()) { mu.Lock(); defer mu.Unlock(); f() }
	setup := widget.Setup(func(mgr ctrl.Manager) error {
		c := mgr.GetClient()
		return ctrl.NewControllerManagedBy(mgr).For(&widget.Widget{}).WithOptions(controller.Options{MaxConcurrentReconciles: 4}).
			Complete(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
				w, existing := &widget.Widget{}, &corev1.ConfigMapList{}
				if err := mgr.GetAPIReader().Get(ctx, req.NamespacedName, w); err != nil || w.Status.Value != "" {
					return ctrl.Result{}, client.IgnoreNotFound(err)
				}
				locked(func() {
					if !slices.Contains(slices.Collect(maps.Values(servers)), w.Name) {
						servers["i-"+rand.String(10)] = w.Name
					}
				})
				child := &corev1.ConfigMap{ObjectMeta: widget.Child(w, "")}
				child.GenerateName, child.Labels = w.Name+"-", map[string]string{"widget": w.Name}
				err := mgr.GetAPIReader().List(ctx, existing, client.InNamespace(w.Namespace), client.MatchingLabels(child.Labels))
				if len(existing.Items) > 0 && !bug {
					child = &existing.Items[0]
				} else if err == nil {
					err = c.Create(ctx, child)
				}
				if w.Status.Value = child.Name; err != nil {
					return ctrl.Result{}, err
				}
				return ctrl.Result{}, c.Status().Update(ctx, w)
			}))
	})
	snapshot := func() (copied map[string]string) { locked(func() { copied = maps.Clone(servers) }); return copied }
	return subject{setup.Run, []crashtest.Stage{crashtest.Create(widget.New("a", widget.Spec{}), widget.New("b", widget.Spec{}))},
		[]crashtest.Option{crashtest.WithOutside(snapshot, func() { locked(func() { clear(servers) }) })}}
}

// copier copies each ConfigMap to a Secret, with a clientset, an informer and a work queue.
func copier(ctx context.Context, cfg *rest.Config, namespace string) error {
	cfg.UserAgent, cfg.ContentType = "copier", runtime.ContentTypeProtobuf
	core := kubernetes.NewForConfigOrDie(cfg).CoreV1()
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[*corev1.ConfigMap]())
	defer context.AfterFunc(ctx, queue.ShutDown)()
	_, informer := toolscache.NewInformerWithOptions(toolscache.InformerOptions{
		ListerWatcher: toolscache.NewFilteredListWatchFromClient(core.RESTClient(), "configmaps", namespace, func(*metav1.ListOptions) {}),
		ObjectType:    &corev1.ConfigMap{},
		Handler:       toolscache.ResourceEventHandlerFuncs{AddFunc: func(obj any) { queue.Add(obj.(*corev1.ConfigMap)) }},
	})
	go informer.RunWithContext(ctx)
	for {
		source, done := queue.Get()
		if done {
			return nil
		}
		_, err := core.Secrets(namespace).Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: source.Name}, StringData: source.Data}, metav1.CreateOptions{})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			queue.AddRateLimited(source)
		}
		queue.Done(source)
	}
}

// withWebhook's Widget cannot be written unless its controller is up, and has been for a while.
func withWebhook(t testing.TB, cfg *rest.Config, bugs string, operations ...admissionv1.OperationType) subject {
	var up atomic.Bool
	hook := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !up.Load() {
			http.Error(w, "down", http.StatusBadGateway)
			return
		}
		allow := admission.HandlerFunc(func(context.Context, admission.Request) admission.Response { return admission.Allowed("") })
		(&admission.Webhook{Handler: allow}).ServeHTTP(w, req)
	}))
	t.Cleanup(hook.Close)
	name := rand.String(8)
	labels := map[string]string{"webhook": name}
	hooks := kubernetes.NewForConfigOrDie(cfg).AdmissionregistrationV1().ValidatingWebhookConfigurations()
	_, err := hooks.Create(t.Context(), &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "crash.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
			ClientConfig:   admissionv1.WebhookClientConfig{URL: &hook.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: hook.Certificate().Raw})},
			ObjectSelector: &metav1.LabelSelector{MatchLabels: labels},
			Rules: []admissionv1.RuleWithOperations{{Operations: operations,
				Rule: admissionv1.Rule{APIGroups: []string{"crash.example.com"}, APIVersions: []string{"v1"}, Resources: []string{"widgets"}}}},
		}},
	}, metav1.CreateOptions{})
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, hooks.Delete(context.Background(), name, metav1.DeleteOptions{})) })

	s := inCloud(func(cloud *widget.Cloud) widget.Setup { return widget.Disks(cloud, bugs) })
	run, w := s.run, sized(1)
	w.Labels, s.scenario = labels, []crashtest.Stage{crashtest.Create(w), resize(2), crashtest.Delete(w)}
	s.run = func(ctx context.Context, cfg *rest.Config, namespace string) error {
		time.Sleep(100 * time.Millisecond)
		up.Store(true)
		defer up.Store(false)
		return run(ctx, cfg, namespace)
	}
	return s
}

// labeller polls the LimitRanges of all namespaces, and patches each every time, without a pause.
func labeller(ctx context.Context, cfg *rest.Config, _ string) error {
	core := kubernetes.NewForConfigOrDie(cfg).CoreV1()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		list, _ := core.LimitRanges("").List(ctx, metav1.ListOptions{})
		for _, item := range list.Items {
			_, _ = core.LimitRanges(item.Namespace).Patch(ctx, item.Name, types.MergePatchType, []byte(`{"metadata":{"labels":{"seen":"true"}}}`), metav1.PatchOptions{})
		}
	}, 0)
	return nil
}
