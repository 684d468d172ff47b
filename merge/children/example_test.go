package children_test

import (
	"context"
	"fmt"
	"log"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/safereconcile/safereconcile/merge/children"
)

func Example() {
	ctx, c := context.Background(), fake.NewClientBuilder().Build() // mgr.GetClient() in a controller
	set := children.New(c, "example.com/applied", &corev1.ConfigMap{})

	owner := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}
	settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "settings"}}
	debug := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "debug"}}
	if _, err := set.Sync(ctx, owner, settings, debug); err != nil {
		log.Fatal(err)
	}
	// A later reconcile no longer wants debug.
	if _, err := set.Sync(ctx, owner, settings); err != nil {
		log.Fatal(err)
	}

	var left corev1.ConfigMapList
	if err := c.List(ctx, &left); err != nil {
		log.Fatal(err)
	}
	for _, child := range left.Items {
		fmt.Println(child.Name, "is controlled by", metav1.GetControllerOf(&child).Name)
	}
	// Output: settings is controlled by web
}
