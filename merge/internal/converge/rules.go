package converge

import (
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/merge/internal/apply"
	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// This file holds what Sync knows about Kubernetes' own types, beyond their schema.

// isBuiltinValue reports whether the server cannot tell a zero here from an absent field.
func (p place) isBuiltinValue() bool { return p.parentType != "" && !p.pointer }

// asksForDefault reports whether value is a zero that the server may replace, like clusterIP: "".
func (p place) asksForDefault(value *tree.Node) bool {
	return p.isBuiltinValue() && value.Value.Kind() == reflect.String && (isZero(value) || p.name == "divisor" && value.Text() == "0")
}

func (p place) isInGroup(groups ...string) bool {
	group, _, _ := strings.Cut(p.parentType, ".")
	return slices.Contains(groups, group)
}

// isNeverExtended reports whether the server appends to no list here. These grant
// access, so an addition is removed even if it was made under our manager's name.
func (p place) isNeverExtended() bool { return p.isInGroup("networking", "rbac", "meta") }

// hasNoDefault reports whether a field within an atomic value can only have come from
// a writer. That holds for the entry of a map of strings, and for most of Kubernetes'
// fields. It keeps selectors, roles and policies right where managedFields are missing.
func (p place) hasNoDefault() bool {
	return p.inStringMap || (p.isNeverExtended() || p.isInGroup("core", "autoscaling")) && !p.inChosenAtomic && !defaultedFields.Has(p.name)
}

// defaultedFields are all that the server fills in within the atomic values of those groups.
var defaultedFields = sets.New("apiGroup", "apiVersion", "default", "defaultRequest", "divisor", "expirationSeconds", "pathType", "protocol")

// sharedTypes have no defaults, and fields that make sense without each other.
var sharedTypes = sets.New("core.Affinity", "core.Capabilities", "core.Lifecycle", "core.NodeAffinity", "core.PodAffinity",
	"core.PodAntiAffinity", "core.PodDNSConfig", "core.PodSecurityContext", "core.SecurityContext")

// goesWhole reports whether an object that desired has dropped takes along the
// fields that desired never set. Those are the server's defaults, unless another
// writer owns one. Alone they could be invalid, or leave a feature turned on.
func (p place) goesWhole(o owners) bool {
	builtin := schema.BuiltinName(p.Go.Type)
	shared := p.Kind == schema.Map && !p.Untyped || p.depth == 1 && !p.pointer || p.name == "metadata" || p.isBuiltinValue() || sharedTypes.Has(builtin)
	return !shared && !o.include(others) && (o.known || builtin != "")
}

// lacksHandler reports whether only the timings of a probe are left, which the server refuses.
func (p place) lacksHandler(left *tree.Node) bool {
	return p.Is("core.Probe") && !slices.ContainsFunc(left.Items, func(field *tree.Node) bool { return field.Kind == tree.Object })
}

// isDisplaced reports whether the server would refuse another writer's entry beside
// want. A port whose number was edited still has its name, and only a Service's
// sole port may lack one.
func (p place) isDisplaced(entry *tree.Node, want []*tree.Node) bool {
	return len(want) > 0 && p.Elem.Is("core.ServicePort") && !entry.Has("name") || slices.ContainsFunc(p.Uniques, func(u schema.Unique) bool {
		text := apply.UniqueText(u, entry)
		return u.Identifies && text != "" && slices.ContainsFunc(want, func(wanted *tree.Node) bool { return apply.UniqueText(u, wanted) == text })
	})
}

// edit gives live the results for its fields, of which nil means none, and removes
// what cannot stay beside those that were edited.
func (p place) edit(live, want *tree.Node, results map[string]*tree.Node, edited map[string]bool) {
	set := newObject()
	for _, field := range want.Children() {
		if !p.field(field.Name).asksForDefault(field) {
			set.Set(field.Name, field)
		}
	}
	if p.Is("core.ServiceSpec") && edited["type"] && !set.Has("type") {
		set.Set("type", tree.NewLeaf("ClusterIP")) // the default
	}
	if p.Is("core.PodSpec") && (edited["serviceAccount"] || edited["serviceAccountName"]) {
		live.Delete("serviceAccount", "serviceAccountName") // The server would restore each from the other.
	}
	for _, o := range p.OneOfs {
		// The server may fill in one member from another, as with a claim's data sources.
		if edited[o.Discriminator] || slices.ContainsFunc(o.Members, func(m schema.Member) bool { return edited[m.Name] }) {
			apply.ResolveOneOf(p.Schema, &o, live, set)
		}
	}
	for name, result := range results {
		// What desired sets stays, even if it is at odds with itself.
		if result != nil && (edited[name] || set.Has(name)) {
			live.Set(name, result)
		}
	}
	live.DeleteFunc(func(field *tree.Node) bool { return edited[field.Name] && results[field.Name] == nil })
	apply.ResolveConflicts(p.Schema, live, set)
}
