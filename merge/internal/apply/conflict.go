package apply

import (
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// ResolveConflicts removes from a merged object those values of the base that contradict
// the layer. It does not change an object that is valid and has the effect that the layer asked for.
func ResolveConflicts(s *schema.Schema, merged, layer *tree.Node) {
	for _, builtin := range s.Builtin {
		for _, conflict := range builtin.Conflicts {
			resolve(conflict, merged, layer)
		}
		for _, m := range builtin.Moves {
			if merged.Has(m.From) && layer.Has(m.To) {
				moved := keysIn(layer.Get(m.To), m.ToKey).Difference(keysIn(layer.Get(m.From), m.FromKey))
				merged.Get(m.From).DeleteFunc(func(entry *tree.Node) bool { return moved.Has(keyOf(entry, m.FromKey)) })
			}
		}
		switch builtin.Name {
		case "core.PodSpec":
			followServiceAccount(merged, layer)
			dropStaleHostPorts(merged, layer)
		case "core.ServiceSpec":
			alignClusterIPs(merged, layer)
			keepOneFamily(merged, layer)
			fallBackToClusterIP(merged, layer)
		}
	}
}

// resolve removes the base's side of c, if merged has that conflict.
func resolve(c schema.Conflict, merged, layer *tree.Node) {
	countMatches := func(patterns map[string]*regexp.Regexp) (count int) {
		for field, pattern := range patterns {
			if pattern.MatchString(merged.TextOf(field)) {
				count++
			}
		}
		return count
	}
	inherited := slices.DeleteFunc(c.Between[:], layer.Has)
	if len(inherited) == 1 && merged.Has(inherited[0]) && slices.Contains(c.Remove, inherited[0]) &&
		countMatches(c.When) == len(c.When) && countMatches(c.Unless) == 0 {
		merged.Delete(slices.DeleteFunc(slices.Clone(c.Remove), layer.Has)...)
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
	// These are the members of the type's one-of that ClusterIP does not allow.
	foreign := []string{"externalName", "allocateLoadBalancerNodePorts", "healthCheckNodePort", "loadBalancerClass", "loadBalancerIP", "loadBalancerSourceRanges"}
	exposes := len(keysIn(layer.Get("ports"), "nodePort").Delete("0")) > 0 || layer.Has("externalTrafficPolicy") && !service.Has("externalIPs")
	if exposes || slices.ContainsFunc(foreign, layer.Has) {
		return // The layer contradicts itself.
	}
	service.Delete(foreign...)
	switchServiceType(service, "ClusterIP")
	service.Set("type", tree.NewLeaf("ClusterIP"))
}

// switchServiceType removes what the new type forbids, in the cases that a one-of cannot express.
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
