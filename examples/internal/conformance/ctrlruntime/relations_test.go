package ctrlruntime

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/finalizer"
)

// The parent is replaced once while the controller is down, and once while it runs.
func replacedParentIsNamed(s *site) {
	parent := create(s, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Finalizers: []string{ours}}}, "parent")
	early := create(s, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Finalizers: []string{ours}}}, "early", "parent", "parent")
	record := fmt.Sprintf(`{"uid":%q,"parentNamespace":%q,"parentName":"parent","parentUID":"an-earlier-one"}`, early.UID, s.namespace)
	s.patch(early, fmt.Sprintf(`{"metadata":{"annotations":{"example.com/parent":%q}}}`, record))
	mgr := s.manager()
	s.completeTree(mgr, byLabel[configMap]())
	s.start(mgr)
	s.await(&s.logs, `"early"`, string(finalizer.ParentReplaced))
	s.never(&s.did, "provisioned ConfigMap/early")
	s.patch(early, `{"metadata":{"annotations":null}}`) // As the message says.
	s.await(&s.did, "provisioned ConfigMap/early")

	create(s, &corev1.ConfigMap{}, "late", "parent", "parent")
	s.await(&s.did, "provisioned ConfigMap/late")
	s.delete(parent)
	s.patch(parent, `{"metadata":{"finalizers":null}}`)
	s.awaitGone(parent)
	create(s, &corev1.ConfigMap{}, "parent")
	s.await(&s.logs, `"late"`, string(finalizer.ParentReplaced))
}

func movedChildOutlivesItsFormerParent(s *site) {
	link := byLabel[configMap]()
	link.Policy = finalizer.DeleteAll
	mgr := s.manager()
	s.completeTree(mgr, link)
	s.start(mgr)
	former := create(s, &corev1.ConfigMap{}, "former")
	create(s, &corev1.ConfigMap{}, "next")
	child := create(s, &corev1.ConfigMap{}, "child", "parent", "former")
	s.await(&s.did, "provisioned ConfigMap/child")

	s.patch(child, `{"metadata":{"labels":{"parent":"next"}}}`)
	s.delete(former)
	s.await(&s.logs, "no longer names this parent")
	s.patch(child, `{"metadata":{"annotations":null}}`) // As the message says.
	s.awaitGone(former)
	expect.NoError(s.T, s.client.Get(s.Context(), client.ObjectKeyFromObject(child), child))
	if child.DeletionTimestamp != nil {
		s.Error("the child is being deleted")
	}
}
