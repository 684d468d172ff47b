package finalizer_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/safereconcile/safereconcile/finalizer"
)

// A child that is created before its parent is enqueued when the parent arrives.
func ExampleRelation_ParentHandler() {
	ctx := context.Background()
	child := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "login", Labels: map[string]string{"site": "main"}}}
	core := fake.NewSimpleClientset(child).CoreV1()
	sites, logins := finalizer.TypedStore(core.ConfigMaps), finalizer.TypedStore(core.Secrets)
	relation := finalizer.Relate(sites, logins, finalizer.Link[*corev1.Secret]{
		Annotation: "example.com/site", ParentFinalizer: "example.com/site", Policy: finalizer.Block,
		ParentName: func(s *corev1.Secret) string { return s.Labels["site"] },
	})
	fin, err := finalizer.New("example.com/login", logins, relation.Admit())
	if err != nil {
		log.Fatal(err)
	}
	// In a controller: siteInformer.AddEventHandler(relation.ParentHandler(loginQueue.Add))
	handler := relation.ParentHandler(func(child types.NamespacedName) { fmt.Println("wake", child) })

	_, res, err := fin.Reconcile(ctx, child)
	fmt.Println(res.Reason, res.RequeueAfter, err)

	handler.OnAdd(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "main"}}, false)
	// Output:
	// ParentMissing 5m0s <nil>
	// wake shop/login
}

// A parent waits for its Pods, and lists only those with its label. The Pods have
// no Finalizer of ours, so the Link needs no Annotation.
func ExampleLink_pods() {
	now := metav1.Now()
	site := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: "main", Finalizers: []string{"example.com/site"}, DeletionTimestamp: &now}}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web-0", Labels: map[string]string{"site": "main"}}}
	core := fake.NewSimpleClientset(site, pod).CoreV1()

	sites := finalizer.TypedStore(core.ConfigMaps)
	pods := finalizer.Relate(sites, finalizer.TypedStore(core.Pods), finalizer.Link[*corev1.Pod]{
		Policy:     finalizer.Block,
		ParentName: func(p *corev1.Pod) string { return p.Labels["site"] },
		Selector: func(site metav1.Object) (labels.Set, fields.Set) {
			return labels.Set{"site": site.GetName()}, nil
		},
	})
	fin, err := finalizer.New("example.com/site", sites, pods.WaitForChildren())
	if err != nil {
		log.Fatal(err)
	}
	_, res, err := fin.Reconcile(context.Background(), site)
	fmt.Println(res.Reason, res.Blockers, err)
	// Output: ChildrenRemain [shop/web-0] <nil>
}
