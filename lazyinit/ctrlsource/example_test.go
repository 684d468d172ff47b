package ctrlsource_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/ctrlsource"
)

// Bucket stands for your kind, and its annotations for its spec.
type Bucket = corev1.PersistentVolumeClaim

func secretOf(b *Bucket) types.NamespacedName {
	return types.NamespacedName{Namespace: b.Namespace, Name: b.Annotations["secret"]}
}

// login stands for an SDK's constructor.
func login(_ context.Context, _ types.NamespacedName, creds lazyinit.Credentials) (string, error) {
	return creds.Text("user")
}

// A unit test needs no manager.
func ExampleSecretsFrom() {
	fakeClient := fake.NewFakeClient(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "cloud"},
		Data:       map[string][]byte{"user": []byte("blue")},
	})
	clouds := lazyinit.NewPool(ctrlsource.SecretsFrom(fakeClient), login)
	defer func() { _ = clouds.Close() }()

	for _, secret := range []string{"cloud", "other"} {
		b := &Bucket{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "photos", Annotations: map[string]string{"secret": secret}}}
		cloud, err := clouds.Get(context.Background(), b, secretOf(b))
		fmt.Printf("%s %q\n", lazyinit.ConditionReason(err), cloud)
	}
	// Output:
	// Ready "blue"
	// CredentialsMissing ""
}

// A bucket is reconciled when its Secret is created, and when that is rotated.
func ExampleNewPool() {
	mgr, cluster := newCluster(map[string]string{"secret": "cloud"}) // In a controller: your manager.
	defer cluster.stop()

	controller := builder.ControllerManagedBy(mgr).For(&Bucket{})
	clouds := ctrlsource.NewPool(mgr, controller, &Bucket{}, ctrlsource.Secrets(mgr), login)

	conditions := make(chan string, 10)
	reconcileBucket := func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
		var b Bucket
		if err := mgr.GetClient().Get(ctx, req.NamespacedName, &b); err != nil {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
		cloud, err := clouds.Get(ctx, &b, secretOf(&b))
		conditions <- fmt.Sprintf("%s %q", lazyinit.ConditionReason(err), cloud)
		// A failure needs no requeue: a change of the credentials and the end of a
		// pause both reconcile the bucket again.
		return reconcile.Result{}, nil
	}
	if err := controller.Complete(reconcile.Func(reconcileBucket)); err != nil {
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
	// Ready "blue"
	// Ready "green"
}
