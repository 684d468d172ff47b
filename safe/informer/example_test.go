package informer_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/safe/informer"
)

func ExampleOnChange() {
	// Pass this to an informer's AddEventHandler.
	handler := informer.OnChange(context.Background(), func(_ context.Context, pod *corev1.Pod) {
		fmt.Println("enqueue", pod.Name)
	})

	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web-0"}}
	handler.OnAdd(pod, false)
	handler.OnUpdate(pod, pod)
	handler.OnDelete(pod)
	// Output:
	// enqueue web-0
	// enqueue web-0
	// enqueue web-0
}

func ExampleHandler() {
	// Pass this to an informer's AddEventHandler.
	handler := informer.Handler(context.Background(), informer.Funcs[*corev1.Pod]{
		Add:    func(_ context.Context, pod *corev1.Pod) { fmt.Println("owned by", pod.OwnerReferences[0].Name) },
		Delete: func(_ context.Context, pod *corev1.Pod) { fmt.Println("deleted", pod.Name) },
	})

	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web-0"}}
	handler.OnAdd(pod, false) // panics, and is logged
	handler.OnDelete(cache.DeletedFinalStateUnknown{Key: "web-0", Obj: pod})
	// Output: deleted web-0
}
