package safe_test

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/safe"
)

// brief cuts the function, file and line from an error, to keep output stable.
func brief(err error) string {
	text, _, _ := strings.Cut(err.Error(), " at ")
	return text
}

func ExampleDo() {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"}}

	err := safe.Do(context.Background(), func(context.Context) error {
		service.Labels["synced"] = "true"
		return nil
	}, safe.WithOperation("label"), safe.WithKey(service.Namespace, service.Name))

	fmt.Println(brief(err))
	// Output: safe: panic in label for default/web: "assignment to entry in nil map"
}

func ExampleCall() {
	var service corev1.Service

	port, err := safe.Call(context.Background(), func(context.Context) (int32, error) {
		return service.Spec.Ports[0].Port, nil
	})

	fmt.Println(port, brief(err))
	// Output: 0 safe: panic: "runtime error: index out of range [0] with length 0"
}

// Recover suits a method whose signature is not yours to choose, such as a
// webhook's or a cloud provider's.
func ExampleRecover() {
	instanceID := func(ctx context.Context, node *corev1.Node) (id string, err error) {
		defer safe.Recover(ctx, &err, safe.WithKey("", node.Name))
		return strings.Split(node.Spec.ProviderID, "://")[1], nil
	}

	_, err := instanceID(context.Background(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1"}})
	fmt.Println(brief(err))
	// Output: safe: panic for node-1: "runtime error: index out of range [1] with length 1"
}

// Deferred calls run last to first, so Recover goes after the status write.
func ExampleRecover_statusWrite() {
	writeStatus := func(err error) { fmt.Println("saved Ready =", err == nil) }

	wrong := func(ctx context.Context) (err error) {
		defer safe.Recover(ctx, &err)
		defer func() { writeStatus(err) }()
		panic("half done")
	}
	right := func(ctx context.Context) (err error) {
		defer func() { writeStatus(err) }()
		defer safe.Recover(ctx, &err)
		panic("half done")
	}

	_ = wrong(context.Background())
	_ = right(context.Background())
	// Output:
	// saved Ready = true
	// saved Ready = false
}

func ExampleReconciler() {
	// These stand for controller-runtime's types and your reconciler.
	type Request struct{ types.NamespacedName }
	type Result struct{ Requeue bool }
	r := safe.ReconcilerFunc[Request, Result](func(context.Context, Request) (Result, error) {
		panic("no range")
	})

	result, err := safe.Reconciler(r).Reconcile(context.Background(), Request{types.NamespacedName{Namespace: "default", Name: "web"}})

	fmt.Println(result, brief(err))
	// Output: {false} safe: panic for default/web: "no range"
}

func ExampleCallback() {
	isInternal := safe.Callback(context.Background(), func(service *corev1.Service) bool {
		return *service.Spec.LoadBalancerClass == "internal"
	}, true) // when in doubt, let the event through

	fmt.Println(isInternal(&corev1.Service{}))
	// Output: true
}

func ExampleMapFunc() {
	nodeOf := safe.MapFunc(func(_ context.Context, object metav1.Object) []string {
		return []string{object.(*corev1.Pod).Spec.NodeName}
	}, nil)

	fmt.Println(nodeOf(context.Background(), &corev1.Secret{}))
	fmt.Println(nodeOf(context.Background(), &corev1.Pod{Spec: corev1.PodSpec{NodeName: "node-1"}}))
	// Output:
	// []
	// [node-1]
}

func ExampleIndexFunc() {
	pods := cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{
		"owner": safe.IndexFunc(context.Background(), func(object any) ([]string, error) {
			return []string{object.(*corev1.Pod).OwnerReferences[0].Name}, nil
		}),
	})

	err := pods.Add(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "orphan"}})
	fmt.Println(err, pods.ListKeys(), pods.ListIndexFuncValues("owner"))
	// Output: <nil> [orphan] []
}

func ExampleGo() {
	done := safe.Go(context.Background(), func(context.Context) error { panic("no route") })

	fmt.Println(brief(<-done))
	// Output: safe: panic: "no route"
}

func ExampleFunc() {
	// With errgroup: g.Go(step).
	step := safe.Func(context.Background(), func(context.Context) error { panic("no route") }, safe.WithOperation("routes"))

	fmt.Println(brief(step()))
	// Output: safe: panic in routes: "no route"
}

func ExampleRunnable() {
	// With controller-runtime: mgr.Add(manager.RunnableFunc(sweep)).
	sweep := safe.Runnable(func(context.Context) error { panic("no zone") },
		safe.WithObserver(func(_ context.Context, p *safe.PanicError) { fmt.Println("observed:", p.Value()) }))

	fmt.Println("the manager gets:", sweep(context.Background()))
	// Output:
	// observed: no zone
	// the manager gets: <nil>
}

// The observer sees every panic, logged or not, so it can feed a metric.
func ExampleWithObserver() {
	panicsTotal := map[string]int{}
	count := safe.WithObserver(func(_ context.Context, p *safe.PanicError) { panicsTotal[p.Operation()]++ })

	for range 100 {
		_ = safe.Do(context.Background(), func(context.Context) error { panic("again") }, safe.WithOperation("sync"), count)
	}
	fmt.Println(panicsTotal)
	// Output: map[sync:100]
}

func ExamplePanicError() {
	type login struct{ User, Password string }
	err := safe.Do(context.Background(), func(context.Context) error { panic(login{"admin", "hunter2"}) })

	var p *safe.PanicError
	if errors.As(err, &p) {
		fmt.Println(brief(p))
		fmt.Println(p.Value().(login).User)
	}
	// Output:
	// safe: panic: value of type safe_test.login
	// admin
}
