package converge

import (
	"encoding/base64"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// builtinName returns group.Type for one of Kubernetes' own types, else "".
func builtinName(t reflect.Type) string {
	if !strings.HasPrefix(t.PkgPath(), "k8s.io/api") {
		return ""
	}
	return path.Base(path.Dir(t.PkgPath())) + "." + t.Name()
}

// serverDefaults lists all fields that the API server fills in, for the types
// of which that is known. Any other field of these came from another writer.
var serverDefaults = map[string][]string{
	"core.Affinity":                       nil,
	"core.Capabilities":                   nil,
	"core.ConfigMapEnvSource":             nil,
	"core.ConfigMapKeySelector":           nil,
	"core.EnvFromSource":                  nil,
	"core.KeyToPath":                      nil,
	"core.Lifecycle":                      nil,
	"core.NodeAffinity":                   nil,
	"core.NodeSelectorTerm":               nil,
	"core.PodAffinity":                    nil,
	"core.PodAffinityTerm":                nil,
	"core.PodAntiAffinity":                nil,
	"core.PodDNSConfig":                   nil,
	"core.PodSecurityContext":             nil,
	"core.SecretEnvSource":                nil,
	"core.SecretKeySelector":              nil,
	"core.SecurityContext":                nil,
	"core.Toleration":                     nil,
	"meta.LabelSelector":                  nil,
	"meta.ObjectMeta":                     nil,
	"networking.HTTPIngressPath":          {"pathType"},
	"networking.IPBlock":                  nil,
	"networking.IngressRule":              nil,
	"networking.IngressTLS":               nil,
	"networking.NetworkPolicyEgressRule":  nil,
	"networking.NetworkPolicyIngressRule": nil,
	"networking.NetworkPolicyPeer":        nil,
	"networking.NetworkPolicyPort":        {"protocol"},
	"rbac.PolicyRule":                     nil,
}

// mayDefault reports whether the server may have added a field to the object here.
func (p place) mayDefault(name string) bool {
	switch {
	case p.is(plan.Struct):
		defaults, known := serverDefaults[builtinName(p.node.Type)]
		return !known || slices.Contains(defaults, name)
	case p.is(plan.Map):
		// An untyped map may stand for a struct, and requests default to limits.
		return p.node.Elem.Kind == plan.Dynamic || p.node.Type == reflect.TypeFor[corev1.ResourceList]()
	}
	return true
}

// isBuiltinGroup reports whether the server keeps objects of an API version in Go types.
func isBuiltinGroup(apiVersion string) bool {
	group, _, _ := strings.Cut(apiVersion, "/")
	return group != "" && !strings.Contains(group, ".") || strings.HasSuffix(group, ".k8s.io")
}

// foldStringData does to a Secret what the server would.
func foldStringData(secret map[string]any) error {
	plain, ok := secret["stringData"].(map[string]any)
	if !ok {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(plain)) {
		if value, ok := plain[key].(string); ok {
			child(secret, "data")[key] = base64.StdEncoding.EncodeToString([]byte(value))
		} else if plain[key] != nil {
			return fault.InField(fault.InField(fault.New("this is no string; put it in quotes"), key), "stringData")
		}
	}
	delete(secret, "stringData")
	return nil
}
