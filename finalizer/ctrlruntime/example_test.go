package ctrlruntime_test

import (
	"context"
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

// A controller that keeps a DNS record for each Service.
func ExampleComplete() {
	mgr := newManager(interceptor.Funcs{}) // Yours comes from ctrl.NewManager.
	dns := make(chan string, 10)
	createRecord := func(_ context.Context, service *corev1.Service) (ctrl.Result, error) {
		dns <- fmt.Sprint("record for ", service.Name, ", protected by ", service.Finalizers)
		return ctrl.Result{}, nil
	}
	deleteRecord := func(_ context.Context, service *corev1.Service) error {
		fmt.Println("deleting the record for", service.Name)
		return nil
	}

	fin, err := finalizer.New("example.com/dns", ctrlruntime.Store(mgr, &corev1.Service{}),
		finalizer.Step("delete-record", deleteRecord))
	if err != nil {
		log.Fatal(err)
	}
	err = ctrlruntime.Complete(ctrl.NewControllerManagedBy(mgr).For(&corev1.Service{}), fin, createRecord,
		ctrlruntime.WithCondition("Ready"), ctrlruntime.WithResync(time.Hour)) // Both are optional.
	if err != nil {
		log.Fatal(err)
	}

	defer mgr.start()()
	mgr.create("web", nil)
	fmt.Println(<-dns)
	await("the condition", func() bool { return meta.IsStatusConditionTrue(mgr.get("web").Status.Conditions, "Ready") })
	mgr.delete("web")
	mgr.awaitGone("web")
	// Output:
	// record for web, protected by [example.com/dns]
	// deleting the record for web
}

// A store for Secrets that never transfers their data.
func ExampleStore() {
	mgr := newManager(interceptor.Funcs{}) // Yours comes from ctrl.NewManager.

	secret := &metav1.PartialObjectMetadata{}
	_, err := finalizer.New("example.com/cleanup", ctrlruntime.Store(mgr, secret))
	fmt.Println("usable with no kind:", err == nil)

	secret.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Secret"))
	_, err = finalizer.New("example.com/cleanup", ctrlruntime.Store(mgr, secret))
	fmt.Println("usable with its kind:", err == nil)
	// Output:
	// usable with no kind: false
	// usable with its kind: true
}

// A unit test needs no manager.
func ExampleReconciler() {
	ctx := context.Background()
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"}}
	c := fake.NewClientBuilder().WithObjects(service).Build()
	provision := func(context.Context, *corev1.Service) (ctrl.Result, error) {
		return ctrl.Result{}, finalizer.NotYet("the address is being assigned", time.Minute)
	}

	fin, err := finalizer.New("example.com/dns", ctrlruntime.Store(ctrlruntime.FromClient(c), &corev1.Service{}))
	if err != nil {
		log.Fatal(err)
	}
	reconciler, err := ctrlruntime.Reconciler(fin, provision, ctrlruntime.WithCondition("Ready"))
	if err != nil {
		log.Fatal(err)
	}
	res, err := reconciler.Reconcile(ctx, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(service)})
	fmt.Println(res.RequeueAfter, err)

	if err := c.Get(ctx, client.ObjectKeyFromObject(service), service); err != nil {
		log.Fatal(err)
	}
	ready := service.Status.Conditions[0]
	fmt.Println(ready.Type, ready.Status, ready.Message)
	// Output:
	// 1m0s <nil>
	// Ready False provisioning is waiting: the address is being assigned (example.com/dns)
}
