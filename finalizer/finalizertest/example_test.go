package finalizertest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/finalizertest"
)

// bucketService is a fake of a cloud. Its calls go through the world, which can
// then make them fail.
type bucketService struct {
	world   *finalizertest.World
	buckets map[string]bool
}

var errNoSuchBucket = errors.New("no such bucket")

func (s bucketService) ensure(_ context.Context, obj *corev1.ConfigMap) error {
	return s.world.Call("create bucket", func() error {
		s.buckets[obj.Name] = true
		return nil
	})
}

func (s bucketService) remove(_ context.Context, obj *corev1.ConfigMap) error {
	return s.world.Call("delete bucket", func() error {
		if !s.buckets[obj.Name] {
			return errNoSuchBucket
		}
		delete(s.buckets, obj.Name)
		return nil
	})
}

var configMapKind = corev1.SchemeGroupVersion.WithKind("ConfigMap")

func configMap(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func Example() {
	err := finalizertest.Explore(func(w *finalizertest.World) {
		cloud := bucketService{w, map[string]bool{}}
		configMaps := finalizertest.NewKind(w, configMapKind, configMap("logs"), configMap("photos"))
		w.OnStart(func() error {
			fin, err := finalizer.New("example.com/bucket", configMaps.Store(),
				finalizer.Step("delete-bucket", func(ctx context.Context, obj *corev1.ConfigMap) error {
					if err := cloud.remove(ctx, obj); !errors.Is(err, errNoSuchBucket) {
						return err
					}
					return nil
				}))
			configMaps.Control(fin, cloud.ensure)
			return err
		})
		finalizertest.Invariant(w, "no bucket is left", nil, func() map[string]bool { return cloud.buckets })
	})
	fmt.Println(err)
	// Output: <nil>
}

// This step takes "no such bucket" for a failure.
func ExampleExplore() {
	err := finalizertest.Explore(func(w *finalizertest.World) {
		cloud := bucketService{w, map[string]bool{}}
		configMaps := finalizertest.NewKind(w, configMapKind, configMap("logs"), configMap("photos"))
		w.OnStart(func() error {
			fin, err := finalizer.New("example.com/bucket", configMaps.Store(), finalizer.Step("delete-bucket", cloud.remove))
			configMaps.Control(fin, cloud.ensure)
			return err
		})
	})
	fmt.Println(err)
	// Output:
	// finalizertest: broken rule: everything drains
	//   1. ConfigMap logs is created
	//   2. reconcile ConfigMap logs: the finalizer is added; create bucket; provisioning succeeds
	//   3. reconcile ConfigMap logs: create bucket; provisioning succeeds
	//   4. ConfigMap logs is deleted
	//   5. reconcile ConfigMap logs: delete bucket; step "delete-bucket" succeeds; FAILURE injected at step "delete-bucket", after it took effect
	//   6. reconcile ConfigMap logs: delete bucket returns "no such bucket"; step "delete-bucket" fails (again and again)
	//   7. BROKEN: everything drains
	//      ConfigMap logs is never released: finalizer: example.com/bucket on logs: step "delete-bucket": no such bucket; the finalizer stays until a retry succeeds
	// To run only this story, give Explore the option finalizertest.WithReplay("o0.0@0.7:true,e0.0@0.0:false").
}

// This step deletes the bucket that the object names now, so an edit leaks the one before.
func ExampleKind_MayEdit() {
	err := finalizertest.Explore(func(w *finalizertest.World) {
		buckets := map[string]bool{}
		logs := configMap("logs")
		logs.Data = map[string]string{"bucket": "old"}
		configMaps := finalizertest.NewKind(w, configMapKind, logs)
		configMaps.MayEdit(types.NamespacedName{Name: "logs"}, func(obj *corev1.ConfigMap) { obj.Data["bucket"] = "new" })
		w.OnStart(func() error {
			fin, err := finalizer.New("example.com/bucket", configMaps.Store(),
				finalizer.Step("delete-bucket", func(_ context.Context, obj *corev1.ConfigMap) error {
					delete(buckets, obj.Data["bucket"])
					return nil
				}))
			configMaps.Control(fin, func(_ context.Context, obj *corev1.ConfigMap) error {
				buckets[obj.Data["bucket"]] = true
				return nil
			})
			return err
		})
		finalizertest.Invariant(w, "no bucket is left", nil, func() map[string]bool { return buckets })
	})
	headline, _, _ := strings.Cut(fmt.Sprint(err), "\n")
	fmt.Println(headline)
	// Output: finalizertest: broken rule: no bucket is left
}

// A World also serves as a plain fake, with the real server's finalizer lifecycle.
func ExampleWorld() {
	ctx, key := context.Background(), types.NamespacedName{Name: "logs"}
	configMaps := finalizertest.NewKind(&finalizertest.World{}, configMapKind, configMap("logs"))
	stale, _ := configMaps.Get(ctx, key)

	_ = configMaps.Delete(ctx, key, metav1.DeleteOptions{})
	_, _ = configMaps.Create(ctx, configMap("logs"))

	_, stored, err := finalizer.Add(ctx, configMaps.Store(), stale, "example.com/bucket")
	fmt.Println("stored on the new object:", stored, err)
	// Output: stored on the new object: false <nil>
}
