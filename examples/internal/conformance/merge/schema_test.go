package merge_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/structured-merge-diff/v6/schema"
)

// The test walks every kind's Go type beside its schema, and finds out how each
// list, map and struct merges by merging samples of it.
func TestPlanAgreesWithTheNewestSchema(t *testing.T) {
	converter := applyconfigurations.NewTypeConverter(scheme.Scheme)
	w := walker{T: t, visited: map[reflect.Type]bool{}}
	kinds := 0
	for kind, goType := range scheme.Scheme.AllKnownTypes() {
		object := reflect.New(goType).Interface().(runtime.Object)
		object.GetObjectKind().SetGroupVersionKind(kind)
		typed, err := converter.ObjectToTyped(object)
		if err != nil {
			if !strings.Contains(err.Error(), "no type found matching") && goType.PkgPath() != "k8s.io/apimachinery/pkg/apis/meta/v1" {
				t.Errorf("%v: %v", kind, err)
			}
			continue // lists, options and reviews have no schema
		}
		kinds++
		w.schema = typed.Schema()
		w.visit(goType, typed.TypeRef())
	}
	t.Logf("%d kinds, %d types, %d lists, %d departures", kinds, len(w.visited), w.lists, w.departures)
	if kinds < 150 || w.lists < 400 || w.departures == 0 {
		t.Error("the walk missed most of the schema")
	}
}

type walker struct {
	*testing.T
	schema            *schema.Schema
	visited           map[reflect.Type]bool
	lists, departures int
}

func (w *walker) resolve(ref schema.TypeRef) schema.Atom {
	atom, ok := w.schema.Resolve(ref)
	if !ok {
		w.Fatalf("the schema cannot resolve %v", ref)
	}
	return atom
}

func (w *walker) visit(t reflect.Type, ref schema.TypeRef) {
	switch atom := w.resolve(ref); {
	case isWhole(t):
	case t.Kind() == reflect.Pointer:
		w.visit(t.Elem(), ref)
	case t.Kind() == reflect.Slice:
		w.visit(t.Elem(), atom.List.ElementType)
	case t.Kind() == reflect.Map:
		w.visit(t.Elem(), atom.Map.ElementType)
	case t.Kind() == reflect.Struct && !w.visited[t]:
		w.visited[t] = true
		w.visitStruct(t, w.resolve(schema.TypeRef{NamedType: ref.NamedType}).Map)
	}
}

func (w *walker) visitStruct(t reflect.Type, m *schema.Map) {
	atomic := m.ElementRelationship == schema.Atomic
	if len(fieldsOf(t)) > 0 {
		result := overlay(w.T, sample(reflect.PointerTo(t), 1), reflect.New(t))
		if got := result.Elem().IsZero(); got != atomic {
			w.Errorf("%s %s: atomic is %v, but the schema says %v", t.PkgPath(), t.Name(), got, atomic)
		}
	}
	for name, f := range fieldsOf(t) {
		described, ok := m.FindField(name)
		if !ok {
			w.Errorf("%s %s: the schema lacks %s", t.PkgPath(), t.Name(), name)
			continue
		}
		w.visit(f.Type, described.Type)
		if !atomic && !isWhole(f.Type) {
			w.compareField(probe{w.T, t, f}, name, w.resolve(described.Type))
		}
	}
	for _, union := range m.Unions {
		w.compareUnion(t, union)
	}
}

func (w *walker) compareField(p probe, name string, atom schema.Atom) {
	var got, want string
	switch t := p.field.Type; {
	case t.Kind() == reflect.Slice:
		w.lists++
		got, want = p.listRule(), w.listRule(p, atom.List)
	case t.Kind() == reflect.Map:
		got, want = p.mapRule(), mapRule(atom.Map)
	case t.Kind() == reflect.Pointer && t.Elem().Kind() == reflect.Struct && len(fieldsOf(t.Elem())) > 0:
		got, want = p.structRule(), mapRule(atom.Map)
	}
	switch {
	case name == "nodeSelector" && p.field.Type.Kind() == reflect.Map:
		w.departures++
		want = granular
	case name == "volumeClaimTemplates":
		w.departures++
		want = "metadata"
	}
	if got != want {
		w.Errorf("%s %s.%s: merges %q, but the schema says %q", p.owner.PkgPath(), p.owner.Name(), name, got, want)
	}
}

func mapRule(m *schema.Map) string {
	if m.ElementRelationship == schema.Atomic {
		return replaced
	}
	return granular
}

func (w *walker) listRule(p probe, list *schema.List) string {
	switch {
	case list.ElementRelationship == schema.Atomic:
		return replaced
	case len(list.Keys) == 0:
		return set
	}
	for _, key := range list.Keys {
		field, _ := w.resolve(list.ElementType).FindField(key)
		if text, _ := field.Default.(string); text != "" && !p.emptyKeyMeans(key, text) {
			w.Errorf("%s.%s: an empty %s does not mean %s", p.owner, p.field.Name, key, text)
		}
	}
	return strings.Join(slices.Sorted(slices.Values(list.Keys)), ",")
}

// compareUnion checks that each member gives way to the others and to a new discriminator.
func (w *walker) compareUnion(t reflect.Type, union schema.Union) {
	fields := fieldsOf(t)
	with := func(name string) reflect.Value {
		return probe{w.T, t, fields[name]}.holding(sample(fields[name].Type, 1))
	}
	var rivals []string
	for _, member := range union.Fields {
		rivals = append(rivals, member.FieldName)
	}
	if union.Discriminator != nil {
		rivals = append(rivals, *union.Discriminator)
	}
	for _, member := range union.Fields {
		for _, rival := range rivals {
			result := overlay(w.T, with(member.FieldName), with(rival))
			if rival != member.FieldName && !result.FieldByIndex(fields[member.FieldName].Index).IsZero() {
				w.Errorf("%s: %s stays beside %s", t, member.FieldName, rival)
			}
		}
	}
}

// Apply configurations have no tags, so merge knows their rules by name. This
// holds each against its typed twin.
func TestApplyConfigurationsMergeAsTheirTwins(t *testing.T) {
	visited, lists := map[reflect.Type]bool{}, 0
	var visit func(configuration, twin reflect.Type)
	visit = func(configuration, twin reflect.Type) {
		configuration, twin = innermost(configuration), innermost(twin)
		if configuration == twin || twin.Kind() != reflect.Struct || visited[configuration] {
			return
		}
		visited[configuration] = true
		for name, f := range fieldsOf(configuration) {
			twinField, ok := fieldsOf(twin)[name]
			if !ok || isWhole(twinField.Type) {
				continue
			}
			visit(f.Type, twinField.Type)
			ours, theirs := probe{t, configuration, f}, probe{t, twin, twinField}
			var got, want string
			switch {
			case f.Type.Kind() == reflect.Slice:
				lists++
				got, want = ours.listRule(), theirs.listRule()
			case f.Type.Kind() == reflect.Map:
				got, want = ours.mapRule(), theirs.mapRule()
			case twinField.Type.Kind() == reflect.Pointer && twinField.Type.Elem().Kind() == reflect.Struct && len(fieldsOf(twinField.Type.Elem())) > 0:
				got, want = ours.structRule(), theirs.structRule()
			}
			if got != want {
				t.Errorf("%s %s.%s: merges %q, but its twin %q", configuration.PkgPath(), configuration.Name(), name, got, want)
			}
		}
	}
	for kind, twin := range scheme.Scheme.AllKnownTypes() {
		if configuration := applyconfigurations.ForKind(kind); configuration != nil {
			visit(reflect.TypeOf(configuration), twin)
		}
	}
	t.Logf("%d types, %d lists", len(visited), lists)
	if lists < 400 {
		t.Error("the walk missed most apply configurations")
	}
}

func innermost(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	return t
}
