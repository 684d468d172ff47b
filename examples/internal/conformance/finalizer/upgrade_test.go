package finalizer

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/finalizer"
)

// storedByTheFirstRelease leaves a chain as that release did in the middle of its deletion.
func storedByTheFirstRelease(s *server, config *rest.Config) {
	parent := s.create("top", mine)
	for _, name := range []string{"middle", "bottom"} {
		child := s.dependent(name, s.ownerReference(parent, true))
		child.SetAnnotations(map[string]string{"example.com/parent": fmt.Sprintf(
			`{"uid":%q,"parentNamespace":%q,"parentName":%q,"parentUID":%q}`, child.GetUID(), s.namespace, parent.GetName(), parent.GetUID())})
		parent = s.must(s.client.Update(s.Context(), child))
	}
	s.delete("top", "")
	s.delete("middle", "")

	var released []string
	store, link := widgetStore(config), ownedWidgets
	link.Annotation, link.ParentFinalizer = "example.com/parent", mine
	tree := finalizer.Relate(store, store, link)
	fin, err := finalizer.New(mine, store, tree.WaitForChildren(), tree.Release(func(_ context.Context, parent, child object) error {
		released = append(released, child.GetName()+" to "+parent.GetName())
		return nil
	}))
	s.ok(err)
	bottom, res, err := fin.Reconcile(s.Context(), parent)
	s.ok(err)
	equal(s, "an admitted child proceeds unchanged", res.Proceed && bottom.GetResourceVersion() == parent.GetResourceVersion(), true)

	expect.Eventually(s, func() error {
		items, _, err := s.client.List(s.Context(), s.namespace, metav1.ListOptions{})
		s.ok(err)
		for _, obj := range items {
			_, _, err := fin.Reconcile(s.Context(), obj)
			s.ok(err)
		}
		return expect.That(items == nil, "%v are left", s.states())
	})
	equal(s, "releases", released, []string{"bottom to middle", "middle to top"})
}
