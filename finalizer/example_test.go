package finalizer_test

import (
	"context"
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/finalizertest"
)

// In these examples an in-memory server stands in for the cluster, and ConfigMaps
// for a custom resource. In a controller the store is one line, such as
// finalizer.TypedStore(clientset.CoreV1().ConfigMaps).

// userCreates and userDeletes act as kubectl would, and return what the
// controller's cache would then hold.
func userCreates[T finalizer.Object](kind *finalizertest.Kind[T], obj T) T {
	obj, err := kind.Create(context.Background(), obj)
	if err != nil {
		log.Fatal(err)
	}
	return obj
}

func userDeletes[T finalizer.Object](kind *finalizertest.Kind[T], name string) T {
	ctx, key := context.Background(), types.NamespacedName{Name: name, Namespace: "default"}
	if err := kind.Delete(ctx, key, metav1.DeleteOptions{}); err != nil {
		log.Fatal(err)
	}
	obj, err := kind.Get(ctx, key)
	if err != nil {
		log.Fatal(err)
	}
	return obj
}

func objectNamed(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "default", Name: name}
}

func newConfigMaps(world *finalizertest.World) *finalizertest.Kind[*corev1.ConfigMap] {
	return finalizertest.NewKind[*corev1.ConfigMap](world, corev1.SchemeGroupVersion.WithKind("ConfigMap"))
}

// reconcileAndTell stands for a controller's Reconcile.
func reconcileAndTell[T finalizer.Object](fin *finalizer.Finalizer[T], obj T) {
	obj, res, err := fin.Reconcile(context.Background(), obj)
	switch {
	case err != nil:
		log.Fatal(err)
	case res.Proceed:
		fmt.Printf("%s: provision\n", obj.GetName())
	case res.Stuck():
		fmt.Printf("%s: %s: %s\n", obj.GetName(), res.Reason, res.Message)
	default:
		fmt.Printf("%s: done\n", obj.GetName())
	}
}

func ExampleNew() {
	servers := newConfigMaps(new(finalizertest.World))
	running := true
	fin, err := finalizer.New("example.com/server", servers.Store(),
		finalizer.Step("stop-server", func(context.Context, *corev1.ConfigMap) error {
			if running {
				return finalizer.NotYet("the server is shutting down", 20*time.Second)
			}
			return nil
		}),
		finalizer.Step("delete-disk", func(_ context.Context, server *corev1.ConfigMap) error {
			fmt.Println("deleting the disk of", server.Name)
			return nil
		}))
	if err != nil {
		log.Fatal(err)
	}

	reconcileAndTell(fin, userCreates(servers, &corev1.ConfigMap{ObjectMeta: objectNamed("db")}))
	deleted := userDeletes(servers, "db")
	reconcileAndTell(fin, deleted)
	running = false
	reconcileAndTell(fin, deleted)
	// Output:
	// db: provision
	// db: StepWaiting: step "stop-server" is waiting: the server is shutting down
	// deleting the disk of db
	// db: done
}

// A tree of one kind: deleting the parent deletes its child, which gives its
// range back before the parent goes.
func ExampleRelate() {
	subnets := newConfigMaps(new(finalizertest.World))
	store := subnets.Store()
	tree := finalizer.Relate(store, store, finalizer.Link[*corev1.ConfigMap]{
		Annotation:      "example.com/parent",
		ParentFinalizer: "example.com/release",
		ParentName:      func(subnet *corev1.ConfigMap) string { return subnet.Data["parent"] },
		Policy:          finalizer.DeleteAll,
	})
	fin, err := finalizer.New("example.com/release", store,
		tree.WaitForChildren(),
		tree.Release(func(_ context.Context, parent, child *corev1.ConfigMap) error {
			fmt.Println(child.Name, "returns its range to", parent.Name)
			return nil
		}))
	if err != nil {
		log.Fatal(err)
	}

	reconcileAndTell(fin, userCreates(subnets, &corev1.ConfigMap{ObjectMeta: objectNamed("zone")}))
	reconcileAndTell(fin, userCreates(subnets, &corev1.ConfigMap{ObjectMeta: objectNamed("rack"), Data: map[string]string{"parent": "zone"}}))

	zone := userDeletes(subnets, "zone")
	reconcileAndTell(fin, zone)
	rack, err := subnets.Get(context.Background(), types.NamespacedName{Namespace: "default", Name: "rack"})
	if err != nil {
		log.Fatal(err)
	}
	reconcileAndTell(fin, rack)
	reconcileAndTell(fin, zone)
	// Output:
	// zone: provision
	// rack: provision
	// zone: ChildrenRemain: waiting for 1 child: default/rack; deletion is under way
	// rack returns its range to zone
	// rack: done
	// zone: done
}

// A credentials Secret is the parent of the objects whose cleanup needs it, so
// it outlasts them even when all are deleted at once, as with their namespace.
func ExampleRelate_secret() {
	world := new(finalizertest.World)
	secrets := finalizertest.NewKind[*corev1.Secret](world, corev1.SchemeGroupVersion.WithKind("Secret"))
	buckets := newConfigMaps(world)
	uses := finalizer.Relate(secrets.Store(), buckets.Store(), finalizer.Link[*corev1.ConfigMap]{
		Annotation:      "example.com/credentials",
		ParentFinalizer: "example.com/in-use",
		ParentName:      func(bucket *corev1.ConfigMap) string { return bucket.Data["secretName"] },
		Policy:          finalizer.Block,
	})
	secretFin, err := finalizer.New("example.com/in-use", secrets.Store(), uses.WaitForChildren())
	if err != nil {
		log.Fatal(err)
	}
	bucketFin, err := finalizer.New("example.com/bucket", buckets.Store(),
		uses.Release(func(_ context.Context, secret *corev1.Secret, bucket *corev1.ConfigMap) error {
			fmt.Println("deleting bucket", bucket.Name, "with the key in", secret.Name)
			return nil
		}))
	if err != nil {
		log.Fatal(err)
	}

	reconcileAndTell(secretFin, userCreates(secrets, &corev1.Secret{ObjectMeta: objectNamed("account")}))
	reconcileAndTell(bucketFin, userCreates(buckets, &corev1.ConfigMap{ObjectMeta: objectNamed("photos"), Data: map[string]string{"secretName": "account"}}))

	secret, bucket := userDeletes(secrets, "account"), userDeletes(buckets, "photos")
	reconcileAndTell(secretFin, secret)
	reconcileAndTell(bucketFin, bucket)
	reconcileAndTell(secretFin, secret)
	// Output:
	// account: provision
	// photos: provision
	// account: ChildrenRemain: waiting for 1 child: default/photos; deletion is under way
	// deleting bucket photos with the key in account
	// photos: done
	// account: done
}

func ExampleFinalizer_ReconcileGone() {
	servers := newConfigMaps(new(finalizertest.World))
	fin, err := finalizer.New("example.com/server", servers.Store(),
		finalizer.Step("delete-disk", func(_ context.Context, server *corev1.ConfigMap) error {
			fmt.Println("deleting the disk of", server.Name)
			return nil
		}))
	if err != nil {
		log.Fatal(err)
	}
	var queue []types.NamespacedName
	handler := fin.Handler(func(key types.NamespacedName) { queue = append(queue, key) })

	// The informer reports a deleted object that still had the finalizer and
	// was never terminating.
	handler.OnDelete(fin.Preset(&corev1.ConfigMap{ObjectMeta: objectNamed("db")}))

	// The reconcile for its key finds nothing in the cache.
	res, err := fin.ReconcileGone(context.Background(), queue[0])
	fmt.Println(res.RequeueAfter, err)
	// Output:
	// deleting the disk of db
	// 0s <nil>
}

func ExampleAdd() {
	ctx := context.Background()
	servers := newConfigMaps(new(finalizertest.World))
	stale := userCreates(servers, &corev1.ConfigMap{ObjectMeta: objectNamed("db")})

	// Both owners start from the same copy, and neither entry is lost.
	for _, name := range []string{"a.example.com/backup", "b.example.com/dns"} {
		newest, stored, err := finalizer.Add(ctx, servers.Store(), stale, name)
		fmt.Println(newest.Finalizers, stored, err)
	}
	// Output:
	// [a.example.com/backup] true <nil>
	// [a.example.com/backup b.example.com/dns] true <nil>
}
