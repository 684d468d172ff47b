package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// What the real server can be asked as well is tested in
// examples/internal/conformance/finalizer. These tests cover the controls.

type thing = *metav1.PartialObjectMetadata

var thingKind = schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Thing"}

func key(name string) types.NamespacedName { return types.NamespacedName{Namespace: "ns", Name: name} }

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func create[T Object](k *Kind[T], name string, finalizers ...string) T {
	obj := k.blank().(T)
	obj.SetNamespace("ns")
	obj.SetName(name)
	obj.SetFinalizers(finalizers)
	return must(k.Create(obj))
}

const addFirst = `[{"op":"test","path":"/metadata/finalizers","value":null},{"op":"add","path":"/metadata/finalizers","value":["a.io/x"]}]`

func TestLifecycle(t *testing.T) {
	t.Run("typed", lifecycle[thing])
	t.Run("unstructured", lifecycle[*unstructured.Unstructured])
}

func lifecycle[T Object](t *testing.T) {
	things := NewKind[T](New(), thingKind)
	create(things, "a")
	must(things.Patch(key("a"), types.JSONPatchType, []byte(addFirst)))
	if _, err := things.Patch(key("a"), types.JSONPatchType, []byte(addFirst)); !apierrors.IsInvalid(err) {
		t.Errorf("a failed test gave %v, want a 422", err)
	}
	check(things.Delete(key("a"), metav1.DeleteOptions{}))
	marked := must(things.Get(key("a")))
	if !terminating(marked) || marked.GetGeneration() != 2 {
		t.Errorf("after a delete: %v", marked)
	}
	reply := must(things.Patch(key("a"), types.JSONPatchType, []byte(`[{"op":"remove","path":"/metadata/finalizers"}]`)))
	if reply.GetResourceVersion() != marked.GetResourceVersion() || len(things.All()) != 0 {
		t.Errorf("the last removal replied %v and left %v", reply, things.All())
	}
}

func TestHookFailsBeforeOrAfterTheEffect(t *testing.T) {
	injected := errors.New("injected")
	for _, after := range []bool{false, true} {
		server := New()
		things := NewKind[thing](server, thingKind)
		create(things, "a")
		server.SetHook(func(_ Call, do func() error) error {
			if after {
				check(do())
			}
			return injected
		})
		reply, err := things.Client("ns").Patch(context.Background(), "a", types.JSONPatchType, []byte(addFirst), metav1.PatchOptions{})
		stored := len(must(things.Get(key("a"))).Finalizers) == 1
		if reply != nil || !errors.Is(err, injected) || stored != after {
			t.Errorf("after=%v: reply %v, error %v, stored %v", after, reply, err, stored)
		}
	}
}

func TestShortPages(t *testing.T) {
	server := New()
	things := NewKind[thing](server, thingKind)
	for _, name := range []string{"c", "a", "b"} {
		create(things, name)
	}
	server.SetPageSize(2)
	page := func(token string) (names []string, next string) {
		items, next, err := things.List("ns", metav1.ListOptions{Limit: 500, Continue: token})
		check(err)
		for _, item := range items {
			names = append(names, item.Name)
		}
		return names, next
	}
	first, token := page("")
	second, end := page(token)
	if !slices.Equal(first, []string{"a", "b"}) || !slices.Equal(second, []string{"c"}) || end != "" {
		t.Errorf("listed %v, then %v and the token %q", first, second, end)
	}
}

func TestInformerLagsAndRelists(t *testing.T) {
	things := NewKind[thing](New(), thingKind)
	create(things, "a")
	var got []string
	informer := things.Informer(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { got = append(got, "add "+obj.(thing).Name) },
		UpdateFunc: func(_, obj any) { got = append(got, "update "+obj.(thing).Name) },
		DeleteFunc: func(obj any) { got = append(got, fmt.Sprintf("delete %T", obj)) },
	})
	create(things, "b")
	check(things.Delete(key("a"), metav1.DeleteOptions{}))
	informer.Deliver()
	if _, stale := informer.Get(key("a")); !stale {
		t.Error("the cache ran ahead of its deliveries")
	}
	informer.Relist()
	if informer.Sync() {
		t.Error("events from before the relist were delivered")
	}
	want := []string{"add a", "add b", "update b", "delete cache.DeletedFinalStateUnknown"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestRemoveIgnoresFinalizers(t *testing.T) {
	server := New()
	things := NewKind[thing](server, thingKind)
	create(things, "a", "a.io/x")
	check(things.Remove(key("a")))
	if left := things.All(); len(left) != 0 {
		t.Errorf("left %v", left)
	}
	history := server.History()
	if last := history[len(history)-1].Object; terminating(last) || len(last.GetFinalizers()) != 1 {
		t.Errorf("the lost object was reported as %v", last)
	}
}
