package finalizer_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/finalizertest"
)

func secretsOf(bucket *corev1.ConfigMap) []types.NamespacedName {
	return []types.NamespacedName{{Namespace: bucket.Namespace, Name: bucket.Data["secretName"]}}
}

func newSecrets(world *finalizertest.World, names ...string) *finalizertest.Kind[*corev1.Secret] {
	secrets := finalizertest.NewKind[*corev1.Secret](world, corev1.SchemeGroupVersion.WithKind("Secret"))
	for _, name := range names {
		userCreates(secrets, &corev1.Secret{ObjectMeta: objectNamed(name)})
	}
	return secrets
}

func bucketWith(secretName string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: objectNamed("photos"), Data: map[string]string{"secretName": secretName}}
}

// A Secret outlasts the bucket whose cleanup needs it, even when both are deleted
// at once, as with their namespace.
func ExampleNewHold() {
	world := new(finalizertest.World)
	buckets, secrets := newConfigMaps(world), newSecrets(world, "account")
	hold := finalizer.NewHold("example.com/used-by-buckets", buckets.Store(), secrets.Store(), secretsOf)
	fin, err := finalizer.New("example.com/cleanup", buckets.Store(),
		hold.Acquire(),
		finalizer.Step("delete-bucket", say("deleting the bucket")))
	if err != nil {
		log.Fatal(err)
	}
	// ctrlruntime.Complete does this whenever the Secret or its users change.
	reconcileSecret := func() {
		res, err := hold.Reconcile(context.Background(), types.NamespacedName{Namespace: "default", Name: "account"})
		fmt.Println("account waits for", res.Blockers, err)
	}

	reconcileAndTell(fin, userCreates(buckets, bucketWith("account")))
	userDeletes(secrets, "account")
	bucket := userDeletes(buckets, "photos")
	reconcileSecret()
	reconcileAndTell(fin, bucket)
	reconcileSecret()
	fmt.Println("Secrets removed:", len(secrets.Deleted()))
	// Output:
	// photos: provision
	// account waits for [default/photos] <nil>
	// deleting the bucket photos
	// photos: done
	// account waits for [] <nil>
	// Secrets removed: 1
}

// After an edit both Secrets are held, until the controller says that it has moved over.
func ExampleFinalizer_Provisioned() {
	ctx, world := context.Background(), new(finalizertest.World)
	buckets, secrets := newConfigMaps(world), newSecrets(world, "old", "new")
	hold := finalizer.NewHold("example.com/used-by-buckets", buckets.Store(), secrets.Store(), secretsOf)
	fin, err := finalizer.New("example.com/cleanup", buckets.Store(), hold.Acquire())
	if err != nil {
		log.Fatal(err)
	}
	reconcileAndTell(fin, userCreates(buckets, bucketWith("old")))

	bucket, res, err := fin.Reconcile(ctx, userSets(buckets, "photos", "secretName", "new"))
	fmt.Println(res.Proceed, hold.Held(bucket), err)
	// Provision with the new Secret here, and then:
	bucket, err = fin.Provisioned(ctx, bucket)
	fmt.Println(hold.Held(bucket), err)
	// Output:
	// photos: provision
	// true [default/old default/new] <nil>
	// [default/new] <nil>
}

func ExampleHold_Handlers() {
	world := new(finalizertest.World)
	buckets, secrets := newConfigMaps(world), newSecrets(world)
	hold := finalizer.NewHold("example.com/used-by-buckets", buckets.Store(), secrets.Store(), secretsOf)
	fin, err := finalizer.New("example.com/cleanup", buckets.Store(), hold.Acquire())
	if err != nil {
		log.Fatal(err)
	}
	// In a controller, pass the Add methods of two queues, and give the handlers to
	// the AddEventHandler methods of two informers.
	onBucket, onSecret := hold.Handlers(
		func(key types.NamespacedName) { fmt.Println("call fin.Reconcile for", key) },
		func(key types.NamespacedName) { fmt.Println("call hold.Reconcile for", key) })

	bucket := userCreates(buckets, fin.Preset(bucketWith("account")))
	onBucket.OnAdd(bucket, false)
	reconcileAndTell(fin, bucket)
	onSecret.OnAdd(userCreates(secrets, &corev1.Secret{ObjectMeta: objectNamed("account")}), false)
	reconcileAndTell(fin, bucket)
	// Output:
	// call fin.Reconcile for default/photos
	// photos: ReferenceMissing: Secret "default/account" does not exist: create it
	// call fin.Reconcile for default/photos
	// photos: provision
}
