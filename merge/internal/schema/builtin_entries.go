package schema

import (
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// These tables are indexed by the type of a list's entries. So they also serve apply
// configurations, which have no tags, and lists of these types in users' own structs.

var (
	byName = []string{"name"}
	byIP   = []string{"ip"}
	byUID  = []string{"uid"}
)

// schemaKeys are the keys of the built-in lists of these entries.
var schemaKeys = map[string][]string{
	"admissionregistration.MatchCondition":    byName,
	"admissionregistration.MutatingWebhook":   byName,
	"admissionregistration.ValidatingWebhook": byName,
	"admissionregistration.Variable":          byName,

	"batch.WorkloadPodGroupResourceClaim": byName,

	"core.Container":                          byName,
	"core.ContainerPort":                      {"containerPort", "protocol"},
	"core.EnvVar":                             byName,
	"core.EphemeralContainer":                 byName,
	"core.EvictionResponder":                  byName,
	"core.HostAlias":                          byIP,
	"core.LocalObjectReference":               byName,
	"core.NodeAddress":                        {"type"},
	"core.NodeAllocatableMappedResources":     byName,
	"core.NodeAllocatableOverheadResources":   byName,
	"core.NodeAllocatableResourceClaimStatus": {"resourceClaimName"},
	"core.PersistentVolumeClaim":              {"metadata.name"},
	"core.PodIP":                              byIP,
	"core.PodResourceClaim":                   byName,
	"core.PodResourceClaimStatus":             byName,
	"core.PodSchedulingGate":                  byName,
	"core.ResourceClaim":                      byName,
	"core.ResourceStatus":                     byName,
	"core.ServicePort":                        {"port", "protocol"},
	"core.TopologySpreadConstraint":           {"topologyKey", "whenUnsatisfiable"},
	"core.Volume":                             byName,
	"core.VolumeDevice":                       {"devicePath"},
	"core.VolumeHealthCondition":              {"status", "reason"},
	"core.VolumeMount":                        {"mountPath"},
	"core.VolumeMountStatus":                  {"mountPath"},

	"lifecycle.Requester":       byName,
	"lifecycle.ResponderStatus": byName,
	"lifecycle.TargetResponder": byName,

	"meta.OwnerReference": byUID,

	"resource.ResourceClaimConsumerReference": byUID,

	"scheduling.PodGroupResourceClaim":         byName,
	"scheduling.PodGroupResourceClaimStatus":   byName,
	"scheduling.WorkloadPodGroupResourceClaim": byName,

	"storage.CSINodeDriver": byName,
	"storage.StorageHealth": byName,
}

// naturalKeys are the keys for users' own lists of these entries. The built-in lists have no key.
var naturalKeys = map[string][]string{
	"core.EnvFromSource":                 {"configMapRef.name", "secretRef.name", "prefix"},
	"core.PersistentVolumeClaimTemplate": {"metadata.name"},
	"core.PodDNSConfigOption":            byName,
	"core.Sysctl":                        byName,
	"core.Taint":                         {"key", "effect"},
	"core.Toleration":                    {"key", "effect"},
}

func schemaKey(entry reflect.Type) []string {
	name := BuiltinName(entry)
	if schemaKeys[name] == nil && strings.HasSuffix(name, "Condition") && TypeOf(entry).ByName["type"] != nil {
		return []string{"type"}
	}
	return schemaKeys[name]
}

// builtinPart returns the Kubernetes type with a usual key that a user's struct embeds, or else the type itself.
func (g *GoType) builtinPart() reflect.Type {
	for _, f := range g.Fields {
		if BuiltinName(g.Type) == "" && usualKey(f.Owner) != nil {
			return f.Owner
		}
	}
	return g.Type
}

func usualKey(entry reflect.Type) []string {
	if keys, ok := naturalKeys[BuiltinName(entry)]; ok {
		return keys
	}
	return schemaKey(entry)
}

// repeatable entries may have their usual key twice in one list.
var repeatable = sets.New(
	"core.ContainerPort", "core.EnvFromSource", "core.EnvVar", "core.HostAlias", "core.LocalObjectReference", "core.NodeAddress",
	"core.PersistentVolumeClaim", "core.PodDNSConfigOption", "core.ResourceClaim", "core.Toleration", "meta.OwnerReference",
)

// keyless entries may leave out their usual key.
var keyless = sets.New("core.EnvFromSource", "core.LocalObjectReference", "core.Taint", "core.Toleration")

// alsoUnique is what the API server wants unique in a list, besides the usual key.
var alsoUnique = map[string][]Unique{
	"core.ContainerPort": {{Fields: byName, Identifies: true}, {Fields: []string{"hostPort", "protocol", "hostIP"}}},
	"core.NodeAddress":   {{Fields: []string{"address", "type"}, Identifies: true}},
	"core.ResourceClaim": {{Fields: []string{"request", "name"}, Identifies: true}},
	"core.ServicePort":   {{Fields: byName, Identifies: true}, {Fields: []string{"nodePort", "protocol"}}},
	"core.VolumeDevice":  {{Fields: byName, Identifies: true}},
}
