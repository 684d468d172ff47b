package plan

import (
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/merge/internal/shape"
)

// The tables here hold what Kubernetes' schema says and its Go tags do not. They
// go by name, so they cover types that the oldest supported version lacks. A
// test in examples/conformance/merge holds them against the newest schema.

// builtinName returns group.Type for a built-in type, else "".
func builtinName(t reflect.Type) string {
	name, _ := builtinNames(t)
	return name
}

const applyConfigurations = "k8s.io/client-go/applyconfigurations/"

// builtinNames also returns group/version.Type. An apply configuration goes by
// the name of its typed twin.
func builtinNames(t reflect.Type) (name, versioned string) {
	for _, prefix := range []string{"k8s.io/api/", "k8s.io/apimachinery/pkg/apis/", applyConfigurations} {
		if groupVersion, ok := strings.CutPrefix(t.PkgPath(), prefix); ok {
			group, _, _ := strings.Cut(groupVersion, "/")
			name = strings.TrimSuffix(t.Name(), "ApplyConfiguration")
			return group + "." + name, groupVersion + "." + name
		}
	}
	return "", ""
}

func isAtomicStruct(t reflect.Type) bool {
	name, versioned := builtinNames(t)
	return atomicStructs.HasAny(name, versioned)
}

func fieldStrategy(f shape.Field) strategy {
	name, versioned := builtinNames(f.Owner)
	for _, owner := range []string{name, versioned} {
		if s, ok := builtinFields[owner+"."+f.Name]; ok {
			return s
		}
	}
	s := tagStrategy(f.Tag, f.Type)
	if name == "" || !s.isZero() || f.Type.Kind() != reflect.Slice {
		return s
	}
	if keys := schemaKey(f.Type.Elem()); keys != nil && strings.HasPrefix(f.Owner.PkgPath(), applyConfigurations) {
		return keyedBy(keys...)
	}
	return replaced // whatever the type of its entries
}

var atomicStructs = sets.New(
	"admissionregistration.MatchResources",
	"admissionregistration.NamedRuleWithOperations",
	"admissionregistration.ParamKind",
	"admissionregistration.ParamRef",
	"admissionregistration/v1.Variable",
	"admissionregistration/v1beta1.Variable",
	"autoscaling/v1.CrossVersionObjectReference",
	"core.ConfigMapKeySelector",
	"core.EndpointAddress",
	"core.EndpointPort",
	"core.EvictionResponder",
	"core.FileKeySelector",
	"core.LocalObjectReference",
	"core.NodeSelector",
	"core.NodeSelectorTerm",
	"core.ObjectFieldSelector",
	"core.ObjectReference",
	"core.ResourceFieldSelector",
	"core.ScopeSelector",
	"core.SecretKeySelector",
	"core.SecretReference",
	"core.TopologySelectorTerm",
	"core.TypedLocalObjectReference",
	"discovery/v1.EndpointPort",
	"lifecycle.Requester",
	"lifecycle.TargetResponder",
	"meta.LabelSelector",
	"meta.OwnerReference",
	"networking.ServiceBackendPort",
	"rbac/v1.RoleRef",
	"rbac/v1.Subject",
)

var (
	asSet    = strategy{set: true}
	replaced = strategy{atomic: true}
)

func keyedBy(keys ...string) strategy { return strategy{keys: keys} }

var builtinFields = map[string]strategy{
	// One of the two departures from the schema. The other is that no nodeSelector
	// map is listed here as replaced.
	"apps.StatefulSetSpec.volumeClaimTemplates": keyedBy("metadata.name"),

	// What tags say too, where the entries' type does not tell an apply configuration.
	"admissionregistration.MutatingAdmissionPolicySpec.variables":  replaced,
	"autoscaling/v2beta1.HorizontalPodAutoscalerStatus.conditions": replaced,
	"autoscaling/v2beta2.HorizontalPodAutoscalerStatus.conditions": replaced,
	"core.NodeSpec.podCIDRs":               asSet,
	"core.ServiceAccount.imagePullSecrets": replaced,
	"core.ServiceAccount.secrets":          keyedBy("name"),
	"meta.ObjectMeta.finalizers":           asSet,

	"admissionregistration.ValidatingAdmissionPolicyBindingSpec.validationActions": asSet,
	"admissionregistration.ValidatingAdmissionPolicyStatus.conditions":             keyedBy("type"),

	"apiserverinternal.ServerStorageVersion.decodableVersions": asSet,
	"apiserverinternal.ServerStorageVersion.servedVersions":    asSet,
	"apiserverinternal.StorageVersionStatus.conditions":        keyedBy("type"),
	"apiserverinternal.StorageVersionStatus.storageVersions":   keyedBy("apiServerID"),

	"batch.JobStatus.conditions":                          replaced,
	"batch.PodFailurePolicyOnExitCodesRequirement.values": asSet,
	"batch.UncountedTerminatedPods.failed":                asSet,
	"batch.UncountedTerminatedPods.succeeded":             asSet,

	"certificates.CertificateSigningRequestStatus.conditions": keyedBy("type"),

	"core.ContainerRestartRuleOnExitCodes.values":          asSet,
	"core.NodeAllocatableResourceClaimStatus.containers":   asSet,
	"core.NodePodPreemptionPolicy.disableResizePreemption": asSet,
	"core.PersistentVolumeSpec.claimRef":                   {granular: true},
	"core.PodStatus.hostIPs":                               replaced,
	"core.PodStatus.volumeHealth":                          keyedBy("name"),
	"core.ReplicationControllerSpec.selector":              replaced,
	"core.ResourceRequirements.claims":                     keyedBy("name"),
	"core.ResourceStatus.resources":                        keyedBy("resourceID"),
	"core.ServiceSpec.selector":                            replaced,
	"core.VolumeMount.bindMountOptions":                    asSet,

	"discovery.Endpoint.addresses": asSet,

	"flowcontrol.FlowSchemaStatus.conditions":                 keyedBy("type"),
	"flowcontrol.NonResourcePolicyRule.nonResourceURLs":       asSet,
	"flowcontrol.NonResourcePolicyRule.verbs":                 asSet,
	"flowcontrol.PriorityLevelConfigurationStatus.conditions": keyedBy("type"),
	"flowcontrol.ResourcePolicyRule.apiGroups":                asSet,
	"flowcontrol.ResourcePolicyRule.namespaces":               asSet,
	"flowcontrol.ResourcePolicyRule.resources":                asSet,
	"flowcontrol.ResourcePolicyRule.verbs":                    asSet,

	"resource.AllocatedDeviceStatus.conditions":                 keyedBy("type"),
	"resource.DeviceRequestAllocationResult.skipNodeOperations": asSet,
	"resource.PodSchedulingContextStatus.resourceClaims":        keyedBy("name"),
	"resource.ResourceClaimStatus.devices":                      keyedBy("driver", "device", "pool", "shareID"),
	"resource.ResourceSliceSpec.skipNodeOperations":             asSet,

	"scheduling.CompositePodGroupTemplate.compositePodGroupTemplates": keyedBy("name"),
	"scheduling.CompositePodGroupTemplate.podGroupTemplates":          keyedBy("name"),
	"scheduling.WorkloadSpec.compositePodGroupTemplates":              keyedBy("name"),
	"scheduling.WorkloadSpec.podGroupTemplates":                       keyedBy("name"),

	"storage/v1.CSIDriverSpec.volumeLifecycleModes": asSet,
}
