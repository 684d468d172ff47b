package clone

import (
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// typedCopies detach the commonest types without reflection. They rest on the
// generated deep copies, so they are complete in every Kubernetes version. Each
// is given a pointer to a value that is not nil.
var typedCopies = map[reflect.Type]func(any){}

func init() {
	register(func(p *[]string) { *p = slices.Clone(*p) })
	register(func(p *map[string]string) { *p = maps.Clone(*p) })
	register(func(p *resource.Quantity) { *p = p.DeepCopy() })
	register(func(p *corev1.ResourceList) { *p = p.DeepCopy() })
	registerGenerated[corev1.Affinity]()
	registerGenerated[corev1.Container]()
	registerGenerated[corev1.ContainerPort]()
	registerGenerated[corev1.EnvVar]()
	registerGenerated[corev1.EnvVarSource]()
	registerGenerated[corev1.PodSecurityContext]()
	registerGenerated[corev1.Probe]()
	registerGenerated[corev1.SecurityContext]()
	registerGenerated[corev1.Toleration]()
	registerGenerated[corev1.Volume]()
	registerGenerated[corev1.VolumeMount]()
}

func register[T any](detach func(*T)) {
	typedCopies[reflect.TypeFor[T]()] = func(p any) { detach(p.(*T)) }
}

// registerGenerated covers *T and []T.
func registerGenerated[T any, P interface {
	*T
	DeepCopyInto(*T)
}]() {
	register(func(p **T) {
		out := new(T)
		P(*p).DeepCopyInto(out)
		*p = out
	})
	register(func(p *[]T) {
		out := make([]T, len(*p))
		for i := range out {
			P(&(*p)[i]).DeepCopyInto(&out[i])
		}
		*p = out
	})
}
