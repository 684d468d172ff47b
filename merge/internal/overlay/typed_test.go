package overlay

import (
	"flag"
	"os"
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/safereconcile/safereconcile/merge/internal/clone"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
	"github.com/safereconcile/safereconcile/merge/internal/testkit"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func TestTypedPathsEqualTheGeneralOne(t *testing.T) {
	t.Run("containers", typedEqualsGeneral[struct {
		Containers []corev1.Container `patchMergeKey:"name"`
	}])
	t.Run("env", typedEqualsGeneral[struct {
		Env []corev1.EnvVar `patchMergeKey:"name"`
	}])
	t.Run("mounts", typedEqualsGeneral[struct {
		Spec []corev1.VolumeMount `patchMergeKey:"mountPath"`
	}])
	t.Run("ports", typedEqualsGeneral[struct {
		Spec []corev1.ContainerPort `patchMergeKey:"containerPort"`
	}])
	t.Run("volumes", typedEqualsGeneral[struct {
		Volumes []corev1.Volume `patchMergeKey:"name"`
	}])
	t.Run("pod", typedEqualsGeneral[struct{ Spec corev1.PodSpec }])
	t.Run("metadata", typedEqualsGeneral[struct{ Spec metav1.ObjectMeta }])
	t.Run("strings", typedEqualsGeneral[struct{ Spec map[string]string }])
	t.Run("quantities", typedEqualsGeneral[struct{ Spec corev1.ResourceList }])
}

// typedEqualsGeneral takes a struct whose only field has a typed path.
func typedEqualsGeneral[T any](t *testing.T) {
	fast, slow := compile[T](t, Specialize), compile[T](t, nil)
	if fast.Fields[0].Node.Typed == nil {
		t.Fatal("the typed path is not in use with this version of Kubernetes")
	}
	rapid.Check(t, func(t *rapid.T) {
		for range 4 {
			base, layer := testkit.Values[T]().Draw(t, "base"), testkit.Values[T]().Draw(t, "layer")
			got, want := base, base
			for n, dst := range map[*plan.Node]*T{fast: &got, slow: &want} {
				if err := general(n, dst, &layer, new(clone.Trail)); err != nil {
					t.Fatal(err)
				}
				if path := testkit.Shared(dst, []T{base, layer}); path != "" {
					t.Fatalf("the result shares memory at %s", path)
				}
			}
			if !equality.Semantic.DeepEqual(got, want) {
				t.Fatalf("-general +typed:\n%s", cmp.Diff(want, got))
			}
		}
	})
}

func compile[T any](t *testing.T, specialize func(*plan.Node) plan.TypedOverlay) *plan.Node {
	n, err := plan.Compile(reflect.TypeFor[T](), nil, specialize)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func TestRemainderNoticesWhatATypedPathMisses(t *testing.T) {
	env := compile[corev1.EnvVar](t, nil)
	if rest, ok := remainder(env, "value", "valueFrom"); !ok || len(rest.fields) == 0 || rest.fields[0].Name != "name" {
		t.Errorf("got %v, %v; want the unhandled field left to the general path", rest, ok)
	}
	if _, ok := remainder(env, "name", "value"); ok {
		t.Error("accepted a path that misses a member of a one-of")
	}
	if _, ok := remainder(env, "name", "value", "valueFrom", "gone"); ok {
		t.Error("accepted a path for a field that does not exist")
	}
}
