package schema

import (
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// These tables hold what Kubernetes' schema says and its Go tags do not. They are indexed
// by name, so they can cover types that the oldest supported version lacks. A test in
// examples/internal/conformance/merge compares them with the newest schema.

// BuiltinName returns group.Type for a built-in type, else "".
func BuiltinName(t reflect.Type) string {
	name, _ := builtinNames(t)
	return name
}

const applyConfigurations = "k8s.io/client-go/applyconfigurations/"

// builtinNames also returns group/version.Type. An apply configuration has
// the name of its API type.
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
	asSet    = &Rule{Option: WithSet}
	replaced = &Rule{Option: atomic}
)

func keyedBy(keys ...string) *Rule { return &Rule{Option: WithKey, Keys: keys} }

var builtinFields = map[string]*Rule{
	// One of the two departures from the schema. The other is that no nodeSelector
	// map is listed here as replaced.
	"apps.StatefulSetSpec.volumeClaimTemplates": keyedBy("metadata.name"),

	// Tags say the same. Apply configurations have no tags, and the type of the entries
	// would suggest another rule.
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
	"core.PersistentVolumeSpec.claimRef":                   {Option: WithGranular},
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

// defaults holds Kubernetes' default values for the fields that are likely to be locked.
var defaults = map[string]string{
	"core.ConfigMapVolumeSource.defaultMode":      "420",
	"core.ConfigMapVolumeSource.optional":         "false",
	"core.ConfigMapKeySelector.optional":          "false",
	"core.Container.terminationMessagePath":       "/dev/termination-log",
	"core.Container.terminationMessagePolicy":     "File",
	"core.ContainerPort.protocol":                 "TCP",
	"core.DownwardAPIVolumeSource.defaultMode":    "420",
	"core.HTTPGetAction.path":                     "/",
	"core.HTTPGetAction.scheme":                   "HTTP",
	"core.ObjectFieldSelector.apiVersion":         "v1",
	"core.PodSecurityContext.fsGroupChangePolicy": "Always",
	"core.PodSecurityContext.runAsNonRoot":        "false",
	"core.PodSpec.dnsPolicy":                      "ClusterFirst",
	"core.PodSpec.enableServiceLinks":             "true",
	"core.PodSpec.hostIPC":                        "false",
	"core.PodSpec.hostNetwork":                    "false",
	"core.PodSpec.hostPID":                        "false",
	"core.PodSpec.hostUsers":                      "true",
	"core.PodSpec.restartPolicy":                  "Always",
	"core.PodSpec.schedulerName":                  "default-scheduler",
	"core.PodSpec.shareProcessNamespace":          "false",
	"core.PodSpec.terminationGracePeriodSeconds":  "30",
	"core.Probe.failureThreshold":                 "3",
	"core.Probe.periodSeconds":                    "10",
	"core.Probe.successThreshold":                 "1",
	"core.Probe.timeoutSeconds":                   "1",
	"core.ProjectedVolumeSource.defaultMode":      "420",
	"core.SecretKeySelector.optional":             "false",
	"core.SecretVolumeSource.defaultMode":         "420",
	"core.SecretVolumeSource.optional":            "false",
	"core.SecurityContext.privileged":             "false",
	"core.SecurityContext.procMount":              "Default",
	"core.SecurityContext.readOnlyRootFilesystem": "false",
	"core.SecurityContext.runAsNonRoot":           "false",
	"core.ServicePort.protocol":                   "TCP",
	"core.ServiceSpec.sessionAffinity":            "None",
	"core.ServiceSpec.type":                       "ClusterIP",
	"core.Toleration.operator":                    "Equal",
	"core.VolumeMount.mountPropagation":           "None",
	"core.VolumeMount.recursiveReadOnly":          "Disabled",
	"networking.NetworkPolicyPort.protocol":       "TCP",
}
