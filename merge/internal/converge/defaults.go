package converge

import (
	"reflect"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// serverDefaults lists all fields that the API server fills in, for the types
// that occur within values that are replaced whole. Any other field of these
// came from another writer.
var serverDefaults = map[reflect.Type][]string{
	reflect.TypeFor[admissionv1.RuleWithOperations]():                 {"scope"},
	reflect.TypeFor[batchv1.PodFailurePolicyOnPodConditionsPattern](): {"status"},
	reflect.TypeFor[corev1.ObjectFieldSelector]():                     {"apiVersion"},
	reflect.TypeFor[corev1.ResourceFieldSelector]():                   {"divisor"},
	reflect.TypeFor[corev1.ServiceAccountTokenProjection]():           {"expirationSeconds"},
	reflect.TypeFor[networkingv1.HTTPIngressPath]():                   {"pathType"},
	reflect.TypeFor[networkingv1.NetworkPolicyPort]():                 {"protocol"},
	reflect.TypeFor[rbacv1.Subject]():                                 {"apiGroup"},
}

// withoutDefaults are the other such types.
var withoutDefaults = typesOf(
	autoscalingv2.ContainerResourceMetricSource{}, autoscalingv2.CrossVersionObjectReference{}, autoscalingv2.ExternalMetricSource{},
	autoscalingv2.MetricIdentifier{}, autoscalingv2.MetricSpec{}, autoscalingv2.MetricTarget{}, autoscalingv2.ObjectMetricSource{},
	batchv1.PodFailurePolicyOnExitCodesRequirement{}, batchv1.PodFailurePolicyRule{}, batchv1.SuccessPolicyRule{},
	corev1.ClusterTrustBundleProjection{}, corev1.ConfigMapEnvSource{}, corev1.ConfigMapKeySelector{}, corev1.ConfigMapProjection{},
	corev1.DownwardAPIProjection{}, corev1.DownwardAPIVolumeFile{}, corev1.EnvFromSource{}, corev1.EnvVar{}, corev1.EnvVarSource{},
	corev1.HTTPHeader{}, corev1.KeyToPath{}, corev1.NodeSelectorRequirement{}, corev1.NodeSelectorTerm{}, corev1.PodAffinityTerm{},
	corev1.PodDNSConfigOption{}, corev1.SecretEnvSource{}, corev1.SecretKeySelector{}, corev1.SecretProjection{}, corev1.Sysctl{},
	corev1.Toleration{}, corev1.VolumeProjection{},
	metav1.LabelSelector{}, metav1.LabelSelectorRequirement{},
	networkingv1.IPBlock{}, networkingv1.IngressBackend{}, networkingv1.IngressRule{}, networkingv1.IngressTLS{},
	networkingv1.NetworkPolicyEgressRule{}, networkingv1.NetworkPolicyIngressRule{}, networkingv1.NetworkPolicyPeer{},
	networkingv1.ServiceBackendPort{},
	rbacv1.PolicyRule{},
).Union(shared)

// shared types have no defaults, and fields that make sense without each other.
var shared = typesOf(
	corev1.Affinity{}, corev1.Capabilities{}, corev1.Lifecycle{}, corev1.NodeAffinity{}, corev1.PodAffinity{}, corev1.PodAntiAffinity{},
	corev1.PodDNSConfig{}, corev1.PodSecurityContext{}, corev1.SecurityContext{}, metav1.ObjectMeta{},
)

func typesOf(values ...any) sets.Set[reflect.Type] {
	types := sets.New[reflect.Type]()
	for _, value := range values {
		types.Insert(reflect.TypeOf(value))
	}
	return types
}

// mayDefault reports whether the server may have added a field to the object here.
func (p place) mayDefault(name string) bool {
	switch {
	case p.is(plan.Struct):
		if defaults, known := serverDefaults[p.node.Type]; known {
			return slices.Contains(defaults, name)
		}
		return !withoutDefaults.Has(p.node.Type)
	case p.is(plan.Map):
		// An untyped map may stand for a struct, and requests default to limits.
		return p.node.Elem.Kind == plan.Dynamic || p.node.Type == reflect.TypeFor[corev1.ResourceList]()
	}
	return true
}

// goesWhole reports whether an object that desired has dropped takes along what
// desired never set in it. That is likely the server's defaults, which would
// leave a probe without a handler, or a feature turned on.
func (p place) goesWhole() bool {
	if p.role == untyped {
		return !p.topLevel && !p.metadata
	}
	return p.is(plan.Struct) && (p.pointer || p.role != inStruct) && !shared.Has(p.node.Type)
}
