// Command consumer uses each package once, as a project outside this repository
// would. It prints want.txt.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic/fake"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/merge"
	"github.com/safereconcile/safereconcile/safe"
)

func main() {
	ctx := context.Background()
	fmt.Println("safe:", errors.Is(safe.Do(ctx, func(context.Context) error { return context.Canceled }), context.Canceled))

	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMap"))
	obj.SetNamespace("default")
	obj.SetName("db")
	configMaps := fake.NewSimpleDynamicClient(runtime.NewScheme(), obj).Resource(corev1.SchemeGroupVersion.WithResource("configmaps"))
	fin, err := finalizer.New("example.com/cleanup", finalizer.DynamicStore(configMaps))
	check(err)
	obj, res, err := fin.Reconcile(ctx, obj)
	check(err)
	fmt.Println("finalizer:", obj.GetFinalizers(), res.Proceed)

	container, err := merge.Patch(corev1.Container{Name: "app"}, []byte("resources: {limits: {cpu: 0.5}}"))
	check(err)
	fmt.Println("merge:", container.Name, container.Resources.Limits.Cpu())

	guard := lazyinit.New(func(context.Context) (string, error) { return "ready", nil })
	client, err := guard.Get(ctx)
	check(errors.Join(err, guard.Close()))
	fmt.Println("lazyinit:", client)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
