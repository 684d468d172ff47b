package finalizer

import (
	"errors"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
)

// A server is one kind in one namespace, of the model or of the control plane.
type server struct {
	*testing.T
	client    client[object]
	kind      schema.GroupVersionKind
	namespace string
	// collected gives the garbage collector its chance to make done true.
	collected func(done func() bool) bool
	// watchDeletion returns a function that gives the first object to go, as a watch reports it.
	watchDeletion func() func() object
}

const mine, theirs = "example.com/mine", "example.com/theirs"

func (s *server) isCustom() bool { return s.kind == widgetKind }

// pick returns the value for a ConfigMap or the one for a custom resource.
func pick[V any](s *server, builtIn, custom V) V {
	if s.isCustom() {
		return custom
	}
	return builtIn
}

func equal[V any](s *server, what string, got, want V) {
	s.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		s.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func (s *server) ok(err error) {
	s.Helper()
	expect.NoError(s, err)
}

func (s *server) must(obj object, err error) object {
	s.Helper()
	s.ok(err)
	return obj
}

func errOf(_ object, err error) error { return err }

// shape is all that a client may rely on in an error.
func shape(err error) string {
	var failure apierrors.APIStatus
	if !errors.As(err, &failure) {
		return fmt.Sprint(err)
	}
	status := failure.Status()
	text := fmt.Sprintf("%d %s", status.Code, status.Reason)
	if status.Details == nil {
		return text
	}
	if status.Details.Name != "" {
		text += " of " + status.Details.Name
	}
	if len(status.Details.Causes) > 0 {
		text += fmt.Sprintf(": %s at %s", status.Details.Causes[0].Type, status.Details.Causes[0].Field)
	}
	return text
}

const succeeds, refusedPatch = "<nil>", "422 Invalid"

func (s *server) gives(what string, err error, want string) {
	s.Helper()
	if got := shape(err); got != want {
		s.Errorf("%s gave %q, want %q (%v)", what, got, want, err)
	}
}

func (s *server) key(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: s.namespace, Name: name}
}

func (s *server) object(name string, finalizers ...string) object {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(s.kind)
	obj.SetNamespace(s.namespace)
	obj.SetName(name)
	obj.SetFinalizers(finalizers)
	return obj
}

func (s *server) create(name string, finalizers ...string) object {
	s.Helper()
	return s.must(s.client.Create(s.Context(), s.object(name, finalizers...)))
}

func (s *server) ownerReference(owner object, blocks bool) metav1.OwnerReference {
	return metav1.OwnerReference{
		APIVersion: s.kind.GroupVersion().String(), Kind: s.kind.Kind,
		Name: owner.GetName(), UID: owner.GetUID(), BlockOwnerDeletion: &blocks,
	}
}

func (s *server) get(name string) object {
	s.Helper()
	return s.must(s.client.Get(s.Context(), s.key(name)))
}

func (s *server) jsonPatch(name, ops string, args ...any) (object, error) {
	return s.client.Patch(s.Context(), s.key(name), types.JSONPatchType, fmt.Appendf(nil, "["+ops+"]", args...))
}

func (s *server) mergePatch(name, patch string, subresources ...string) (object, error) {
	return s.client.Patch(s.Context(), s.key(name), types.MergePatchType, []byte(patch), subresources...)
}

func (s *server) delete(name string, policy metav1.DeletionPropagation) {
	s.Helper()
	var opts metav1.DeleteOptions
	if policy != "" {
		opts.PropagationPolicy = &policy
	}
	s.ok(s.client.Delete(s.Context(), s.key(name), opts))
}

func (s *server) release(name string) {
	s.Helper()
	s.must(s.jsonPatch(name, `{"op":"test","path":"/metadata/finalizers/0","value":%q},{"op":"remove","path":"/metadata/finalizers/0"}`, mine))
}

// states describes every object in a few words.
func (s *server) states() map[string]string {
	s.Helper()
	items, _, err := s.client.List(s.Context(), s.namespace, metav1.ListOptions{})
	s.ok(err)
	states := map[string]string{}
	for _, obj := range items {
		state := "live"
		if obj.GetDeletionTimestamp() != nil {
			state = "terminating"
		}
		for _, name := range obj.GetFinalizers() {
			if name != mine {
				state += " " + name
			}
		}
		for _, owner := range obj.GetOwnerReferences() {
			state += " under " + owner.Name
		}
		states[obj.GetName()] = state
	}
	return states
}

func (s *server) reaches(want map[string]string) {
	s.Helper()
	if !s.collected(func() bool { return cmp.Equal(want, s.states(), cmpopts.EquateEmpty()) }) {
		s.Fatalf("after garbage collection (-want +got):\n%s", cmp.Diff(want, s.states()))
	}
}
