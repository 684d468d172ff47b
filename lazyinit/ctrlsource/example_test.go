package ctrlsource_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/ctrlsource"
	"github.com/safereconcile/safereconcile/lazyinit/secretsource"
)

// Bucket stands for your kind, and its annotations for its spec.
type Bucket = corev1.PersistentVolumeClaim

// A bucket is reconciled when its Secret is created, and when that is rotated.
func ExampleFor() {
	// In a controller: your manager, and kubernetes.NewForConfig(mgr.GetConfig()).
	mgr, cluster := newCluster(map[string]string{"secret": "cloud", "endpoint": "east"})
	defer cluster.stop()

	type connection struct{ namespace, secret, endpoint string }
	clouds := lazyinit.NewPool(
		func(c connection) lazyinit.Source { return secretsource.Watch(cluster.Secrets, c.namespace, c.secret) },
		func(_ context.Context, c connection, creds lazyinit.Credentials) (string, error) {
			user, err := creds.Text("user")
			return user + " at " + c.endpoint, err
		})

	conditions := make(chan string, 10)
	reconcileBucket := func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
		var b Bucket
		if err := mgr.GetClient().Get(ctx, req.NamespacedName, &b); err != nil {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
		cloud, err := clouds.Get(ctx, &b, connection{b.Namespace, b.Annotations["secret"], b.Annotations["endpoint"]})
		conditions <- fmt.Sprintf("%s %q", lazyinit.ConditionReason(err), cloud)
		// A failure needs no requeue: a change of the credentials and the end of a
		// pause both reconcile the bucket again.
		return reconcile.Result{}, nil
	}
	if err := builder.ControllerManagedBy(mgr).
		For(&Bucket{}).
		WatchesRawSource(ctrlsource.For(mgr, &Bucket{}, clouds)).
		Complete(reconcile.Func(reconcileBucket)); err != nil {
		log.Fatal(err)
	}
	cluster.start(mgr)

	fmt.Println(<-conditions)
	cluster.setSecret("cloud", "user", "blue")
	fmt.Println(<-conditions)
	cluster.setSecret("cloud", "user", "green")
	fmt.Println(<-conditions)
	// Output:
	// CredentialsMissing ""
	// Ready "blue at east"
	// Ready "green at east"
}
