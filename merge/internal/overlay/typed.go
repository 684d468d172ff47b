package overlay

import (
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/safereconcile/safereconcile/merge/internal/clone"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// Specialize returns a faster equivalent of the general merge for n, or nil.
// The types it knows make up most of a pod template. They shorten the plain case,
// and hand whatever a one-of or another rule decides to the general merge.
func Specialize(n *plan.Node) plan.TypedOverlay {
	if n.Atomic || n.Unbounded { // typed paths do not look for cycles
		return nil
	}
	switch n.Type {
	case reflect.TypeFor[map[string]string]():
		return infallible(mergeStrings)
	case reflect.TypeFor[corev1.ResourceList]():
		return infallible(mergeQuantities)
	case reflect.TypeFor[[]corev1.EnvVar]():
		return erase(envList(n))
	case reflect.TypeFor[[]corev1.VolumeMount]():
		return erase(mountList(n))
	case reflect.TypeFor[[]corev1.ContainerPort]():
		return erase(portList(n))
	case reflect.TypeFor[metav1.ObjectMeta]():
		return erase(objectMeta(n))
	case reflect.TypeFor[corev1.PodSpec]():
		return erase(podSpec(n))
	case reflect.TypeFor[[]corev1.Container]():
		return erase(containerList(n))
	case reflect.TypeFor[[]corev1.Volume]():
		return erase(volumeList(n))
	}
	return nil
}

// typed is merge for one Go type. A nil one means that the plan is not as it expects.
type typed[T any] func(dst, src *T, trail *clone.Trail) error

func erase[T any](f typed[T]) plan.TypedOverlay {
	if f == nil {
		return nil
	}
	return func(dst, src any, trail *clone.Trail) error { return f(dst.(*T), src.(*T), trail) }
}

func infallible[T any](f func(dst, src *T)) plan.TypedOverlay {
	return func(dst, src any, _ *clone.Trail) error {
		f(dst.(*T), src.(*T))
		return nil
	}
}

// rest is what a typed merge leaves to the plan of its struct.
type rest struct {
	node   *plan.Node
	fields []*plan.Field
	needed bool
}

// remainder checks a typed merge against the struct it is for. Kubernetes adds
// fields, so it returns those that are not among the handled ones, which the
// general merge must take. It fails if a handled field is gone, or if a one-of
// reaches past them.
func remainder(n *plan.Node, handled ...string) (*rest, bool) {
	r := &rest{node: n}
	for _, f := range n.Fields {
		if !slices.Contains(handled, f.Name) {
			r.fields = append(r.fields, f)
		}
	}
	for _, o := range n.OneOfs {
		if o.Discriminator != nil || slices.ContainsFunc(o.Members, func(m plan.Member) bool { return slices.Contains(r.fields, m.Field) }) {
			return nil, false
		}
	}
	r.needed = len(r.fields) > 0 || n.HasMends()
	return r, !n.Atomic && len(n.Skipped) == 0 && len(n.Fields)-len(r.fields) == len(handled)
}

// mergeRemainder comes last in a typed merge, since it also mends the struct.
func mergeRemainder[T any](r *rest, dst, src *T, trail *clone.Trail) error {
	if !r.needed {
		return nil
	}
	return mergeRest(r.node, r.fields, reflect.ValueOf(dst).Elem(), reflect.ValueOf(src).Elem(), trail)
}

// general merges one field of a typed struct by its plan.
func general[T any](n *plan.Node, dst, src *T, trail *clone.Trail) error {
	return Apply(n, reflect.ValueOf(dst).Elem(), reflect.ValueOf(src).Elem(), trail)
}

func override[T comparable](dst *T, src T) {
	var zero T
	if src != zero {
		*dst = src
	}
}

// overridePointer is for pointers to scalars.
func overridePointer[T any](dst **T, src *T) {
	if override(dst, src); *dst != nil {
		*dst = shallow(*dst)
	}
}

// overrideList is for replaced lists of scalars.
func overrideList[T any](dst *[]T, src []T) {
	if len(src) > 0 {
		*dst = src
	}
	*dst = slices.Clone(*dst)
}

// shallow returns a new copy of *p, or of the zero value.
func shallow[T any](p *T) *T {
	out := new(T)
	if p != nil {
		*out = *p
	}
	return out
}

func mergeStrings(dst, src *map[string]string) {
	if *dst == nil && len(*src) == 0 {
		return
	}
	out := make(map[string]string, max(len(*dst), len(*src)))
	maps.Copy(out, *dst)
	maps.Copy(out, *src)
	*dst = out
}

func mergeQuantities(dst, src *corev1.ResourceList) {
	if *dst == nil && len(*src) == 0 {
		return
	}
	out := make(corev1.ResourceList, max(len(*dst), len(*src)))
	inherited := len(*dst) // a lookup is cheaper than starting to iterate
	for name, quantity := range *src {
		out[name] = quantity.DeepCopy()
		if _, ok := (*dst)[name]; ok {
			inherited--
		}
	}
	if inherited > 0 {
		for name, quantity := range *dst {
			if _, ok := out[name]; !ok {
				out[name] = quantity.DeepCopy()
			}
		}
	}
	*dst = out
}
