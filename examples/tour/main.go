// Command tour shows each of the four packages beside what goes wrong without
// it. It needs no cluster.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/finalizertest"
	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/merge"
	"github.com/safereconcile/safereconcile/safe"
)

func main() {
	// The library would also log each panic and failure, which would bury the tour.
	klog.SetLogger(logr.Discard())
	ctx := context.Background()
	containPanic(ctx)
	deleteTree(ctx)
	mergeTemplate()
	awaitCredentials(ctx)
}

func containPanic(ctx context.Context) {
	fmt.Println("safe: the second of three Deployments has no replicas field")
	deployments := []*int{new(1), nil, new(3)}
	served := 0
	reconcile := func(replicas *int) error {
		if *replicas > 0 {
			served++
		}
		return nil
	}

	func() {
		defer func() { fmt.Printf("  without: %d served, then the process dies: %v\n", served, recover()) }()
		for _, replicas := range deployments {
			check(reconcile(replicas))
		}
	}()

	served = 0
	var failures error
	for _, replicas := range deployments {
		failures = errors.Join(failures, safe.Do(ctx, func(context.Context) error { return reconcile(replicas) }))
	}
	fmt.Printf("  with:    %d served, and one error: %v\n", served, failures)
}

func deleteTree(ctx context.Context) {
	fmt.Println("finalizer: a network, its subnet and the subnet's address are deleted at once")
	names, parents := []string{"network", "subnet", "address"}, map[string]string{"subnet": "network", "address": "subnet"}

	// cleanupOrder runs a controller on an API server in memory, until all three objects are gone.
	cleanupOrder := func(childrenFirst bool) (order []string) {
		server := finalizertest.NewKind[*corev1.ConfigMap](&finalizertest.World{}, corev1.SchemeGroupVersion.WithKind("ConfigMap"))
		options := []finalizer.Option[*corev1.ConfigMap]{
			finalizer.Step("release", func(_ context.Context, obj *corev1.ConfigMap) error {
				order = append(order, obj.Name)
				return nil
			}),
		}
		if childrenFirst {
			tree := finalizer.Relate(server.Store(), server.Store(), finalizer.Link[*corev1.ConfigMap]{
				ParentName: func(child *corev1.ConfigMap) string { return parents[child.Name] },
				Policy:     finalizer.Block,
			})
			options = append([]finalizer.Option[*corev1.ConfigMap]{tree.WaitForChildren()}, options...)
		}
		fin, err := finalizer.New("example.com/cleanup", server.Store(), options...)
		check(err)
		for _, name := range names {
			_, err := server.Create(ctx, fin.Preset(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "lab", Name: name}}))
			check(errors.Join(err, server.Delete(ctx, types.NamespacedName{Namespace: "lab", Name: name}, metav1.DeleteOptions{})))
		}
		until(ctx, func() bool {
			for _, name := range names {
				if obj, err := server.Get(ctx, types.NamespacedName{Namespace: "lab", Name: name}); err == nil {
					_, _, err = fin.Reconcile(ctx, obj)
					check(err)
				}
			}
			return len(server.Deleted()) == len(names)
		})
		return order
	}
	fmt.Println("  without: cleaned up in the order", cleanupOrder(false))
	fmt.Println("  with:    cleaned up in the order", cleanupOrder(true))
}

func mergeTemplate() {
	fmt.Println("merge: a user's template adds the variable DEBUG to the operator's container")
	defaults := corev1.Container{Name: "db", Env: []corev1.EnvVar{{Name: "DATA", Value: "/data"}}}
	template := []byte(`{"env": [{"name": "DEBUG", "value": "1"}]}`)
	env := func(container corev1.Container) (variables []string) {
		for _, variable := range container.Env {
			variables = append(variables, variable.Name+"="+variable.Value)
		}
		return variables
	}

	decoded := defaults.DeepCopy()
	check(json.Unmarshal(template, decoded))
	fmt.Println("  without: the container gets", env(*decoded))

	merged, err := merge.Patch(defaults, template)
	check(err)
	fmt.Println("  with:    the container gets", env(merged))
}

func awaitCredentials(ctx context.Context) {
	fmt.Println("lazyinit: the cloud's token arrives after the controller has started")
	var arrived atomic.Bool
	readSecret := func(context.Context) (map[string][]byte, error) {
		if !arrived.Load() {
			return nil, lazyinit.ErrNoCredentials
		}
		return map[string][]byte{"token": []byte("s3cret")}, nil
	}
	once := sync.OnceValues(func() (map[string][]byte, error) { return readSecret(ctx) })
	guard := lazyinit.NewFrom(lazyinit.FromFunc(readSecret, 10*time.Millisecond),
		func(_ context.Context, creds lazyinit.Credentials) (string, error) {
			_, err := creds.Text("token")
			return "a client", err
		})
	defer func() { check(guard.Close()) }()

	_, onceBefore := once()
	_, guardBefore := guard.Get(ctx)
	arrived.Store(true)
	var client string
	until(ctx, func() bool {
		client, _ = guard.Get(ctx)
		return client != ""
	})
	_, onceAfter := once()
	fmt.Printf("  without: %s, and afterwards %s\n", describe(onceBefore), describe(onceAfter))
	fmt.Printf("  with:    %s, and afterwards %s\n", describe(guardBefore), client)
}

func describe(err error) string {
	if errors.Is(err, lazyinit.ErrNoCredentials) {
		return "no credentials"
	}
	return fmt.Sprint(err)
}

// until stands for a controller's queue, which reconciles again and again.
func until(ctx context.Context, done func() bool) {
	check(wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, time.Minute, true,
		func(context.Context) (bool, error) { return done(), nil }))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
