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

// userCreates, userSets and userDeletes act as kubectl would, and return what the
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

func userSets(kind *finalizertest.Kind[*corev1.ConfigMap], name, field, value string) *corev1.ConfigMap {
	obj, err := kind.Get(context.Background(), types.NamespacedName{Name: name, Namespace: "default"})
	if err == nil {
		obj.Data[field] = value
		obj, err = kind.Update(context.Background(), obj)
	}
	if err != nil {
		log.Fatal(err)
	}
	return obj
}

// say returns a step that only prints.
func say(what string) func(context.Context, *corev1.ConfigMap) error {
	return func(_ context.Context, obj *corev1.ConfigMap) error {
		fmt.Println(what, obj.Name)
		return nil
	}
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
	// zone: ChildrenRemain: waiting for 1 child: ConfigMap default/rack; deletion is under way
	// rack returns its range to zone
	// rack: done
	// zone: done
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

	// A delete overtakes the finalizer, so the informer reports a deleted object that
	// still has the finalizer and was never terminating.
	server, _, err := fin.Reconcile(context.Background(), userCreates(servers, &corev1.ConfigMap{ObjectMeta: objectNamed("db")}))
	if err != nil {
		log.Fatal(err)
	}
	userDeletes(servers, "db")
	if err := finalizer.Remove(context.Background(), servers.Store(), server, "example.com/server"); err != nil { // This stands for the race.
		log.Fatal(err)
	}
	handler.OnDelete(server)

	// The reconcile for its key finds nothing in the cache.
	res, err := fin.ReconcileGone(context.Background(), queue[0])
	fmt.Println(res.RequeueAfter, err)
	// Output:
	// deleting the disk of db
	// 0s <nil>
}

// An object that asks to be retained keeps its disk, and loses only its DNS name.
func ExampleStepIf() {
	servers := newConfigMaps(new(finalizertest.World))
	fin, err := finalizer.New("example.com/server", servers.Store(),
		finalizer.Step("delete-dns", say("deleting the DNS name of")),
		finalizer.StepIf("delete-disk",
			func(server *corev1.ConfigMap) bool { return server.Data["deletionPolicy"] != "Retain" },
			say("deleting the disk of")))
	if err != nil {
		log.Fatal(err)
	}

	reconcileAndTell(fin, userCreates(servers, &corev1.ConfigMap{ObjectMeta: objectNamed("db"), Data: map[string]string{"deletionPolicy": "Retain"}}))
	reconcileAndTell(fin, userDeletes(servers, "db"))
	// Output:
	// db: provision
	// deleting the DNS name of db
	// db: done
}

// An object that changes its class is cleaned up, although it stays.
func ExampleWithScope() {
	servers := newConfigMaps(new(finalizertest.World))
	fin, err := finalizer.New("example.com/server", servers.Store(),
		finalizer.WithScope(func(server *corev1.ConfigMap) bool { return server.Data["class"] == "ours" }),
		finalizer.Step("delete-disk", say("deleting the disk of")))
	if err != nil {
		log.Fatal(err)
	}

	reconcileAndTell(fin, userCreates(servers, &corev1.ConfigMap{ObjectMeta: objectNamed("db"), Data: map[string]string{"class": "ours"}}))
	reconcileAndTell(fin, userSets(servers, "db", "class", "theirs"))
	// Output:
	// db: provision
	// deleting the disk of db
	// db: done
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
