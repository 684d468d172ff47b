package holds

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	ctrlcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

const (
	holdName      = "holds.example.com/used"
	markKey       = "releasing." + holdName
	finalizerName = "holds.example.com/cleanup"
	// An object with this label is another controller's.
	classLabel = "class"
)

type consumer = *unstructured.Unstructured

func blankConsumer() consumer {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": "holds.example.com/v1", "kind": "Consumer"}}
}

func secretsOf(c consumer) (keys []types.NamespacedName) {
	names, _, _ := unstructured.NestedStringSlice(c.Object, "spec", "secrets")
	for _, name := range names {
		key, _ := cache.ParseObjectName(name)
		if key.Namespace == "" {
			key.Namespace = c.GetNamespace()
		}
		keys = append(keys, key.AsNamespacedName())
	}
	return keys
}

// An operator provisions Consumers, behind a generation predicate. Whenever it
// works on one, it checks with the administrator's client that its Secrets are held.
type operator struct {
	*fixture
	config     *rest.Config
	namespaces []string
	// killEvery is after how many patches the process dies and starts again, or zero.
	killEvery int64
	// shard, if set, limits its cache to the Consumers with that label.
	shard string
	// stop ends the operator, which can then be started again.
	stop func()

	requests sync.Map    // Each request but a watch, as method and path.
	failing  atomic.Bool // Provisioning fails after it has used the Secrets.
	cleaned  sync.Map    // Each Secret that a cleanup has used, as "user with namespace/name".
	kills    atomic.Int64
	slow     atomic.Bool // Cleanup does not finish.
	attached sync.Map    // The Secrets that each Consumer's resource uses, by its name.
	unheld   sync.Map    // The names of the Secrets that were not held when needed.
}

// start runs the operator until the end of the test.
func (o *operator) start() *operator {
	stopped := make(chan struct{})
	running, stop := context.WithCancel(o.Context())
	go func() {
		defer close(stopped)
		for running.Err() == nil && !o.Failed() {
			ctx, kill := context.WithCancel(running)
			if err := o.run(ctx, kill); err != nil && ctx.Err() == nil {
				o.Error(err)
			}
			kill()
		}
	}()
	o.stop = func() {
		stop()
		<-stopped
	}
	o.Cleanup(o.stop)
	return o
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

var errKilled = errors.New("the process was killed")

func (o *operator) run(ctx context.Context, kill func()) error {
	var patches atomic.Int64
	cfg := rest.CopyConfig(o.config)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if strings.HasSuffix(r.URL.Path, "/secrets") && !strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata") {
				o.Errorf("%s lists or watches the data of Secrets", r.URL)
			}
			if ctx.Err() != nil {
				return nil, errKilled
			}
			if !r.URL.Query().Has("watch") {
				o.requests.Store(r.Method+" "+r.URL.Path, true)
			}
			reply, err := next.RoundTrip(r)
			if err == nil && r.Method == http.MethodPatch && patches.Add(1) == o.killEvery {
				o.kills.Add(1)
				kill()
				return nil, errors.Join(errKilled, reply.Body.Close())
			}
			return reply, err
		})
	})
	watched := map[string]ctrlcache.Config{o.namespace: {}}
	for _, namespace := range o.namespaces {
		watched[namespace] = ctrlcache.Config{}
	}
	cached := ctrlcache.Options{DefaultNamespaces: watched}
	if o.shard != "" {
		cached.ByObject = map[client.Object]ctrlcache.ByObject{blankConsumer(): {Label: labels.Set{"shard": o.shard}.AsSelector()}}
	}
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{
		Metrics: metricsserver.Options{BindAddress: "0"}, Cache: cached,
		Controller: config.Controller{SkipNameValidation: new(true), MaxConcurrentReconciles: 8},
	})
	if err != nil {
		return err
	}
	consumers := ctrlruntime.Store(mgr, blankConsumer())
	secrets := finalizer.NewHold(holdName, consumers, ctrlruntime.Store(mgr, &corev1.Secret{}), secretsOf)
	fin, err := finalizer.New(finalizerName, consumers,
		secrets.Acquire(),
		finalizer.WithScope(func(c consumer) bool { return c.GetLabels()[classLabel] == "" }),
		finalizer.Step("detach", o.detach),
		finalizer.Step("delete", func(ctx context.Context, c consumer) error {
			return secrets.Each(ctx, c, func(ctx context.Context, secret types.NamespacedName) error {
				o.cleaned.Store(c.GetName()+" with "+secret.String(), true)
				return o.client.Get(ctx, secret, &corev1.Secret{})
			})
		}))
	if err != nil {
		return err
	}
	b := ctrl.NewControllerManagedBy(mgr).For(blankConsumer()).WithEventFilter(predicate.GenerationChangedPredicate{})
	if err := ctrlruntime.Complete(b, fin, o.provision, ctrlruntime.WithCondition("Blocked")); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func (o *operator) provision(ctx context.Context, c consumer) (ctrl.Result, error) {
	if err := o.use(ctx, slices.Concat(o.attachedTo(c.GetName()), secretsOf(c))); err != nil {
		return ctrl.Result{}, err
	}
	if o.failing.Load() {
		return ctrl.Result{}, errors.New("the cloud is down")
	}
	o.attached.Store(c.GetName(), secretsOf(c))
	return ctrl.Result{}, nil
}

func (o *operator) detach(ctx context.Context, c consumer) error {
	if err := o.use(ctx, o.attachedTo(c.GetName())); err != nil {
		return err
	}
	if o.slow.Load() {
		return finalizer.NotYet("detaching", 50*time.Millisecond)
	}
	o.attached.Delete(c.GetName())
	return nil
}

func (o *operator) attachedTo(name string) []types.NamespacedName {
	value, _ := o.attached.Load(name)
	keys, _ := value.([]types.NamespacedName)
	return keys
}

func (o *operator) use(ctx context.Context, keys []types.NamespacedName) error {
	for _, key := range keys {
		var secret corev1.Secret
		if err := o.client.Get(ctx, key, &secret); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		if !slices.Contains(secret.Finalizers, holdName) {
			o.unheld.Store(key.Name, true)
		}
	}
	return nil
}
