package stores

import (
	"context"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/finalizer"
)

const (
	ours   = "example.com/cleanup"
	theirs = "other.example.com/hold"
)

// A subject is a store, with ways to arrange its objects from outside.
type subject[T finalizer.Object] struct {
	store  *finalizer.Store[T]
	create func(metav1.ObjectMeta) error
	get    func(name string) (T, error)
	// delete makes an object terminating.
	delete func(name string) error
	// sweep stands in for a server that removes an object with its last
	// finalizer. It is nil where the server does.
	sweep func(name string) error
}

func labelLink[T finalizer.Object](policy finalizer.Policy) finalizer.Link[T] {
	return finalizer.Link[T]{Annotation: "example.com/parent", ParentFinalizer: ours, Policy: policy,
		ParentName: func(obj T) string { return obj.GetLabels()["parent"] }}
}

// lifecycle takes a parent and a child from creation to removal, through every
// shape of patch and beside another owner.
func lifecycle[T finalizer.Object](t *testing.T, s subject[T]) {
	var ran []string
	tree := finalizer.Relate(s.store, s.store, labelLink[T](finalizer.Block))
	fin, err := finalizer.New(ours, s.store, tree.WaitForChildren(),
		finalizer.Step("clean", func(_ context.Context, obj T) error {
			ran = append(ran, obj.GetName())
			return nil
		}),
		tree.Release(func(_ context.Context, parent, child T) error {
			ran = append(ran, child.GetName()+" to "+parent.GetName())
			return nil
		}))
	expect.NoError(t, err)
	get := func(name string) T {
		t.Helper()
		obj, err := s.get(name)
		expect.NoError(t, err)
		return obj
	}
	reconcile := func(obj T, proceed bool, reason finalizer.Reason) {
		t.Helper()
		_, res, err := fin.Reconcile(t.Context(), obj)
		if err != nil || res.Proceed != proceed || res.Reason != reason {
			t.Fatalf("%s: got %+v, %v; want Proceed %t and reason %q", obj.GetName(), res, err, proceed, reason)
		}
	}
	hasFinalizers := func(name string, want ...string) {
		t.Helper()
		if got := get(name).GetFinalizers(); !slices.Equal(got, want) {
			t.Fatalf("%s has %v, want %v", name, got, want)
		}
	}

	expect.NoError(t, s.create(metav1.ObjectMeta{Name: "parent"}))
	expect.NoError(t, s.create(metav1.ObjectMeta{Name: "child", Labels: map[string]string{"parent": "parent"}}))
	reconcile(get("child"), false, finalizer.ParentNotReady)

	// A list that was emptied must take an entry again.
	reconcile(get("parent"), true, "")
	expect.NoError(t, finalizer.Remove(t.Context(), s.store, get("parent"), ours))
	stale := get("parent")
	_, _, err = finalizer.Add(t.Context(), s.store, stale, theirs)
	expect.NoError(t, err)
	reconcile(stale, true, "")
	hasFinalizers("parent", theirs, ours)
	reconcile(get("child"), true, "")

	expect.NoError(t, s.delete("parent"))
	reconcile(get("parent"), false, finalizer.ChildrenRemain)
	reconcile(get("child"), true, "")

	expect.NoError(t, s.delete("child"))
	child := get("child")
	reconcile(child, false, "")
	if s.sweep != nil {
		hasFinalizers("child")
		expect.NoError(t, s.sweep("child"))
	}
	reconcile(child, false, "") // A stale copy of what is gone.

	reconcile(get("parent"), false, "")
	hasFinalizers("parent", theirs)
	// A copy from before the deletion must not bring the finalizer back.
	stale.SetFinalizers([]string{theirs})
	reconcile(stale, false, "")
	hasFinalizers("parent", theirs)

	if want := []string{"child", "child to parent", "parent"}; !slices.Equal(ran, want) {
		t.Errorf("ran %q, want %q", ran, want)
	}
}
