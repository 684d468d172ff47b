package converge

import (
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/safereconcile/safereconcile/merge/internal/applied"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// edit returns live with new values for some fields, nil for those that go, and
// without what cannot stay beside them.
func edit(p place, live, want map[string]any, now *applied.Set, edits map[string]any) map[string]any {
	set := maps.Clone(want)
	maps.DeleteFunc(set, func(name string, _ any) bool { return now.Field(name) == nil })

	next := maps.Clone(live)
	if p.node != nil {
		resolveOneOfs(p.node, next, set, edits)
		clearTwins(p.node, next, edits)
	}
	for name := range set {
		if value, ok := live[name]; ok {
			next[name] = value // What desired sets stays, even if it is at odds with itself.
		}
	}
	for name, value := range edits {
		if next[name] = value; value == nil {
			delete(next, name)
		}
	}
	if p.node != nil {
		p.node.Mend(reflect.ValueOf(next), plan.LayerOf(reflect.ValueOf(set)))
	}
	for name, value := range want {
		if value != nil && next[name] == nil && set[name] == nil {
			next[name] = value // An empty value, which a schema may require.
		}
	}
	return next
}

// resolveOneOfs leaves alone a one-of that the edits do not touch, since the
// server may fill in one member from another, as with a claim's data sources.
func resolveOneOfs(n *plan.Node, object, set, edits map[string]any) {
	edited := func(f *plan.Field) bool {
		_, ok := edits[f.Name]
		return ok
	}
	for i := range n.OneOfs {
		o, choice := &n.OneOfs[i], ""
		touched := slices.ContainsFunc(o.Members, func(m plan.Member) bool { return edited(m.Field) })
		if d := o.Discriminator; d != nil {
			choice, _ = set[d.Name].(string)
			touched = touched || edited(d)
			if choice == "" && edited(d) && d.Name == "type" && d.Owner == reflect.TypeFor[corev1.ServiceSpec]() {
				choice = string(corev1.ServiceTypeClusterIP) // the default, which the dropped type falls back to
			}
		}
		if touched {
			o.Resolve(reflect.ValueOf(object), func(f *plan.Field) bool { return edited(f) || set[f.Name] != nil }, choice)
		}
	}
}

// clearTwins removes the server's copy of an edited field, from which it would
// restore the old value: serviceAccount is that of serviceAccountName.
func clearTwins(n *plan.Node, object, edits map[string]any) {
	for name := range edits {
		for _, twin := range n.Spellings(name)[1:] {
			if isScalar(object[twin]) {
				delete(object, twin)
			}
		}
	}
}
