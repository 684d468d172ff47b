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

// isBuiltinValue reports whether this is a field of Kubernetes' own that is not a pointer.
// The server treats a zero in such a field as absent.
func (p place) isBuiltinValue() bool { return p.parentType != "" && !p.pointer }

// asksForDefault reports whether value is a zero that the server may replace, like clusterIP: "".
func (p place) asksForDefault(value *tree.Node) bool {
	return p.isBuiltinValue() && value.Value.Kind() == reflect.String && (isZero(value) || p.name == "divisor" && value.Text() == "0")
}

func (p place) isInGroup(groups ...string) bool {
	group, _, _ := strings.Cut(p.parentType, ".")
	return slices.Contains(groups, group)
}

// isNeverExtended reports whether the server appends to no list here. These types grant
// access, so an added entry is removed even if it was written under our field manager's name.
func (p place) isNeverExtended() bool { return p.isInGroup("networking", "rbac", "meta") }

// hasNoDefault reports whether the server never fills in this field of an atomic value.
// That holds for the entries of a map of strings, and for most of Kubernetes' own fields.
// It lets Sync repair selectors, roles and policies even without managedFields.
func (p place) hasNoDefault() bool {
	return p.inMap && p.Go.Kind() == reflect.String || (p.isNeverExtended() || p.isInGroup("core", "autoscaling")) && !p.inExplicitAtomic && !defaultedFields.Has(p.name)
}

// defaultedFields are the only fields that the server fills in within the atomic values of those groups.
var defaultedFields = sets.New("apiGroup", "apiVersion", "default", "defaultRequest", "divisor", "expirationSeconds", "pathType", "protocol")

// independentTypes have no defaults, and each of their fields is valid without the others.
var independentTypes = sets.New("core.Affinity", "core.Capabilities", "core.Lifecycle", "core.NodeAffinity", "core.PodAffinity",
	"core.PodAntiAffinity", "core.PodDNSConfig", "core.PodSecurityContext", "core.SecurityContext")

// isRemovedWhole reports whether an object that desired has dropped is removed with the
// fields that desired never set. Unless another writer owns one of those, they are the
// server's defaults. If they stayed, they could be invalid or leave a feature turned on.
//
// A map's entry that we added is removed even with another writer's fields, like a list's entry.
func (p place) isRemovedWhole(o owners) bool {
	if p.inMap && o.include(us) && !o.othersAdded() {
		return true
	}
	builtin := schema.BuiltinName(p.Go.Type)
	shared := p.Kind == schema.Map && !p.Untyped || p.depth == 1 && !p.pointer || p.name == "metadata" || p.isBuiltinValue() || independentTypes.Has(builtin)
	return !shared && !o.include(others) && (o.known || builtin != "")
}

// lacksHandler reports whether a probe has only its timings left. The server refuses such a probe.
func (p place) lacksHandler(left *tree.Node) bool {
	return p.Is("core.Probe") && !slices.ContainsFunc(left.Items, func(field *tree.Node) bool { return field.Kind == tree.Object })
}

// conflictsWith reports whether the server would refuse another writer's entry beside want.
// For example, a port whose number was edited has the same name as the desired port.
// And a Service's port may lack a name only if it is the only port.
func (p place) conflictsWith(entry *tree.Node, want []*tree.Node) bool {
	return len(want) > 0 && p.Elem.Is("core.ServicePort") && !entry.Has("name") || slices.ContainsFunc(p.Uniques, func(u schema.Unique) bool {
		text := apply.UniqueText(u, entry)
		return u.Identifies && text != "" && slices.ContainsFunc(want, func(wanted *tree.Node) bool { return apply.UniqueText(u, wanted) == text })
	})
}

// applyEdits sets the fields of live to their results, and removes those whose result is nil.
// It also removes the fields that the server would refuse beside the edited ones.
func (p place) applyEdits(live, want *tree.Node, results map[string]*tree.Node, edited map[string]bool) {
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
	if p.Is("apps.StatefulSetUpdateStrategy") && edited["rollingUpdate"] && results["rollingUpdate"] == nil && !set.Has("type") {
		live.Delete("type") // The server fills in the default rollingUpdate only together with the type.
	}
	for _, o := range p.OneOfs {
		// The server may fill in one member from another, as with a claim's data sources.
		if edited[o.Discriminator] || slices.ContainsFunc(o.Members, func(m schema.Member) bool { return edited[m.Name] }) {
			apply.ResolveOneOf(p.Schema, &o, live, set)
		}
	}
	for name, result := range results {
		// A field that desired sets stays, even if it contradicts another desired field.
		if result != nil && (edited[name] || set.Has(name)) {
			live.Set(name, result)
		}
	}
	live.DeleteFunc(func(field *tree.Node) bool { return edited[field.Name] && results[field.Name] == nil })
	apply.ResolveConflicts(p.Schema, live, set)
}
