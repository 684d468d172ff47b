package ctrlsource_test

import (
	"context"
	"log"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/ctrlsource"
	"github.com/safereconcile/safereconcile/lazyinit/secretsource"
)

// Bucket stands for your kind, and its annotations for its spec.
type Bucket = corev1.PersistentVolumeClaim

// Client stands for an SDK's client.
type Client struct{ Endpoint, Token string }

type connection struct{ namespace, secret, ca, endpoint string }

func login(_ context.Context, c connection, creds lazyinit.Credentials) (*Client, error) {
	token, err := creds.Text("auth/token")
	return &Client{c.endpoint, token}, err
}

func setupWithManager(mgr manager.Manager) error {
	core, err := corev1client.NewForConfig(mgr.GetConfig())
	if err != nil {
		return err
	}
	clouds := lazyinit.NewPool(func(c connection) lazyinit.Source {
		return lazyinit.Join(map[string]lazyinit.Source{
			"auth": secretsource.Watch(core.Secrets, c.namespace, c.secret),
			"ca":   secretsource.WatchConfigMap(core.ConfigMaps, c.namespace, c.ca).Optional(),
		})
	}, login)

	return builder.ControllerManagedBy(mgr).
		For(&Bucket{}).
		WatchesRawSource(ctrlsource.For(mgr, &Bucket{}, clouds)).
		Complete(reconcile.AsReconciler(mgr.GetClient(), &reconciler{clouds}))
}

type reconciler struct {
	clouds *lazyinit.Pool[connection, *Client]
}

func (r *reconciler) Reconcile(ctx context.Context, b *Bucket) (reconcile.Result, error) {
	spec := b.Annotations
	cloud, err := r.clouds.Get(ctx, b, connection{b.Namespace, spec["secret"], spec["ca"], spec["endpoint"]})
	if err != nil {
		// Put these in a condition. No requeue is needed: an edit of the bucket, a
		// change of its credentials and the end of a pause all reconcile it again.
		log.Println(lazyinit.ConditionReason(err), err)
		return reconcile.Result{}, nil
	}
	log.Println("provisioning at", cloud.Endpoint)
	return reconcile.Result{}, nil
}

// Each bucket names a Secret, an optional CA and an endpoint. This needs a cluster.
func ExampleFor() {
	mgr, err := manager.New(config.GetConfigOrDie(), manager.Options{})
	if err != nil {
		log.Fatal(err)
	}
	if err := setupWithManager(mgr); err != nil {
		log.Fatal(err)
	}
	if err := mgr.Start(signals.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}
