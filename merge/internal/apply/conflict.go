package apply

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// ResolveConflicts removes from a merged object those values of the base that contradict
// the layer. It does not change an object that is valid and has the effect that the layer asked for.
func ResolveConflicts(s *schema.Schema, merged, layer *tree.Node) {
	for _, name := range s.Builtin {
		for _, resolve := range conflictRules[name] {
			resolve(merged, layer)
		}
	}
}

type conflictRule func(merged, layer *tree.Node)

var conflictRules = map[string][]conflictRule{
	"apps.RollingUpdateDaemonSet":  {exclusive(cannotProgress, "maxUnavailable", "maxSurge"), exclusive(bothNonZero, "maxSurge", "maxUnavailable")},
	"apps.RollingUpdateDeployment": {exclusive(cannotProgress, "maxUnavailable", "maxSurge")},

	"core.ConfigMap": {disjoint("binaryData", "", "data", "")},
	"core.Container": {
		disjoint("volumeDevices", "name", "volumeMounts", "name"),
		disjoint("volumeDevices", "devicePath", "volumeMounts", "mountPath"),
	},
	"core.NodeSelectorRequirement": {existsTakesNo("values")},
	"core.PodSpec":                 {disjoint("initContainers", "name", "containers", "name"), followServiceAccount, dropStaleHostPorts},
	"core.ResourceFieldSelector":   {exclusive(hasWrongDivisor, "divisor", "resource")},
	// The API server lays stringData over data.
	"core.Secret":                    {givesUp("stringData", "", "data", "")},
	"core.ServiceSpec":               {alignClusterIPs, keepOneFamily, fallBackToClusterIP},
	"core.Toleration":                {existsTakesNo("value"), onlyIf("tolerationSeconds", "effect", "NoExecute")},
	"core.TopologySpreadConstraint":  {onlyIf("minDomains", "whenUnsatisfiable", "DoNotSchedule")},
	"core.TypedLocalObjectReference": {claimsHaveNoGroup},
	"core.TypedObjectReference":      {claimsHaveNoGroup},

	"meta.LabelSelectorRequirement":              {existsTakesNo("values")},
	"networking.IngressClassParametersReference": {onlyIf("namespace", "scope", "Namespace")},
}

// spellings holds the pairs of fields that say the same thing.
var spellings = map[string][]string{
	"core.ConfigMap":                 {"data", "binaryData"},
	"core.PersistentVolumeClaimSpec": {"dataSource", "dataSourceRef"},
	"core.PodSpec":                   {"serviceAccountName", "serviceAccount"},
	"core.Secret":                    {"data", "stringData"},
	"core.ServiceSpec":               {"clusterIP", "clusterIPs"},
}

// OtherSpelling returns the other field by which a layer can say what name says, or "".
func OtherSpelling(s *schema.Schema, name string) string {
	for _, builtin := range s.Builtin {
		if at := slices.Index(spellings[builtin], name); at >= 0 {
			return spellings[builtin][1-at]
		}
	}
	return ""
}

// exclusive keeps only the layer's of two fields, if broken reports that they cannot stand together.
func exclusive(broken func(*tree.Node) bool, a, b string) conflictRule {
	return func(merged, layer *tree.Node) {
		if merged.Has(a) && layer.Has(a) != layer.Has(b) && broken(merged) {
			merged.Delete(slices.DeleteFunc([]string{a, b}, layer.Has)...)
		}
	}
}

// keyOf returns the key of a map's entry, or a field of a list's entry.
func keyOf(entry *tree.Node, field string) string {
	if field == "" {
		return entry.Name
	}
	return entry.TextOf(field)
}

// keysIn returns keyOf each entry that the layer sets in a map or a list.
func keysIn(collection *tree.Node, field string) sets.Set[string] {
	keys := sets.New[string]()
	for _, entry := range collection.Children() {
		if !deletes(entry) {
			keys.Insert(keyOf(entry, field))
		}
	}
	return keys.Delete("")
}

// givesUp removes from the collection a those of the base's entries that the layer has in b.
func givesUp(a, aKey, b, bKey string) conflictRule {
	return func(merged, layer *tree.Node) {
		if merged.Has(a) && layer.Has(b) {
			moved := keysIn(layer.Get(b), bKey).Difference(keysIn(layer.Get(a), aKey))
			merged.Get(a).DeleteFunc(func(entry *tree.Node) bool { return moved.Has(keyOf(entry, aKey)) })
		}
	}
}

// disjoint is for two collections that may not have a key in common.
func disjoint(a, aKey, b, bKey string) conflictRule {
	one, other := givesUp(a, aKey, b, bKey), givesUp(b, bKey, a, aKey)
	return func(merged, layer *tree.Node) {
		one(merged, layer)
		other(merged, layer)
	}
}

// onlyIf removes the base's field when the layer sets chooser to another value.
func onlyIf(field, chooser, value string) conflictRule {
	return func(merged, layer *tree.Node) {
		if choice := layer.TextOf(chooser); choice != "" && choice != value && !layer.Has(field) {
			merged.Delete(field)
		}
	}
}

// existsTakesNo is for a field of values that the operators Exists and DoesNotExist forbid.
func existsTakesNo(values string) conflictRule {
	return exclusive(func(n *tree.Node) bool {
		return slices.Contains([]string{"Exists", "DoesNotExist"}, n.TextOf("operator"))
	}, values, "operator")
}

// claimsHaveNoGroup removes the base's API group when the layer refers to a PersistentVolumeClaim.
func claimsHaveNoGroup(ref, layer *tree.Node) {
	if layer.TextOf("kind") == "PersistentVolumeClaim" && ref.TextOf("apiGroup") != "" && !layer.Has("apiGroup") {
		ref.Delete(slices.DeleteFunc([]string{"apiGroup", "namespace"}, layer.Has)...)
	}
}

func isZeroOrUnset(n *tree.Node, name string) bool {
	return strings.Trim(n.TextOf(name), "0%") == ""
}

// cannotProgress reports whether a rolling update may neither add nor stop a pod.
func cannotProgress(n *tree.Node) bool {
	return n.Has("maxSurge") && isZeroOrUnset(n, "maxSurge") && isZeroOrUnset(n, "maxUnavailable")
}

// bothNonZero reports whether a rolling update may both add and stop pods, which a DaemonSet forbids.
func bothNonZero(n *tree.Node) bool {
	return !isZeroOrUnset(n, "maxSurge") && !isZeroOrUnset(n, "maxUnavailable")
}

// hasWrongDivisor reports whether the divisor is for CPU and the resource is not, or the reverse.
func hasWrongDivisor(n *tree.Node) bool {
	divisor := n.TextOf("divisor")
	return divisor != "0" && divisor != "1" && n.Has("resource") && (divisor == "1m") != strings.HasSuffix(n.TextOf("resource"), ".cpu")
}

// followServiceAccount copies the layer's deprecated serviceAccount to serviceAccountName.
// Otherwise the API server would ignore it.
func followServiceAccount(pod, layer *tree.Node) {
	if name := layer.TextOf("serviceAccount"); name != "" && !layer.Has("serviceAccountName") && pod.Has("serviceAccountName") {
		pod.Set("serviceAccountName", tree.NewLeaf(name))
	}
}

// dropStaleHostPorts removes the base's host port from a port that the layer renumbers.
// On the host's network, a host port must equal the container's port, and defaults to it.
func dropStaleHostPorts(pod, layer *tree.Node) {
	if pod.TextOf("hostNetwork") != "true" {
		return
	}
	var written tree.Node
	for _, container := range layer.Get("containers").Children() {
		written.Items = append(written.Items, container.Get("ports").Children()...)
	}
	numbers, hostPorts := keysIn(&written, "containerPort"), keysIn(&written, "hostPort")
	for _, container := range pod.Get("containers").Children() {
		for _, port := range container.Get("ports").Children() {
			number, onHost := port.TextOf("containerPort"), port.TextOf("hostPort")
			if onHost != number && numbers.Has(number) && !hostPorts.Has(onHost) {
				port.Delete("hostPort")
			}
		}
	}
}

// alignClusterIPs keeps clusterIP equal to the first of clusterIPs, if the layer sets only one of the two.
func alignClusterIPs(service, layer *tree.Node) {
	switch all := service.Get("clusterIPs").Children(); {
	case len(all) == 0 || all[0].Text() == service.TextOf("clusterIP") || layer.Has("clusterIP") == layer.Has("clusterIPs"):
	case layer.Has("clusterIP"):
		service.Delete("clusterIPs")
	case service.Has("clusterIP"):
		service.Set("clusterIP", tree.NewLeaf(all[0].Text()))
	}
}

// keepOneFamily drops the base's second IP family when the layer sets SingleStack.
func keepOneFamily(service, layer *tree.Node) {
	for _, name := range []string{"ipFamilies", "clusterIPs"} {
		if list := service.Get(name); service.Has(name) && !layer.Has(name) && layer.TextOf("ipFamilyPolicy") == "SingleStack" {
			list.Items = list.Items[:min(1, len(list.Items))]
		}
	}
}

// fallBackToClusterIP changes a Service's type to the default, ClusterIP, if the layer
// sets no type but sets a field that the base's type forbids.
func fallBackToClusterIP(service, layer *tree.Node) {
	var forbidden []string
	switch service.TextOf("type") {
	case "ExternalName":
		forbidden = []string{"clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"}
		if service.Has("externalIPs") {
			forbidden = append(forbidden, "externalTrafficPolicy")
		}
	case "NodePort", "LoadBalancer":
		if service.TextOf("clusterIP") == "None" {
			forbidden = []string{"clusterIP"}
		}
	}
	if layer.Has("type") || !slices.ContainsFunc(forbidden, layer.Has) {
		return
	}
	var foreign []string
	for name, types := range schema.ServiceTypes {
		if !slices.Contains(types, "ClusterIP") {
			foreign = append(foreign, name)
		}
	}
	exposes := len(keysIn(layer.Get("ports"), "nodePort").Delete("0")) > 0 || layer.Has("externalTrafficPolicy") && !service.Has("externalIPs")
	if exposes || slices.ContainsFunc(foreign, layer.Has) {
		return // The layer contradicts itself.
	}
	service.Delete(foreign...)
	switchServiceType(service, "ClusterIP")
	service.Set("type", tree.NewLeaf("ClusterIP"))
}

// switchServiceType removes what the new type forbids, in the cases that schema.ServiceTypes cannot express.
func switchServiceType(service *tree.Node, to string) {
	if to == "NodePort" || to == "LoadBalancer" {
		if service.TextOf("clusterIP") == "None" {
			service.Delete("clusterIP", "clusterIPs")
		}
		return
	}
	if !service.Has("externalIPs") {
		service.Delete("externalTrafficPolicy")
	}
	for _, port := range service.Get("ports").Children() {
		port.Delete("nodePort")
	}
}
