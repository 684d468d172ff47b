// Package converge is the three-way merge behind Sync.
//
// It walks the objects in their JSON form, which is what the server sees, and is the
// same for a struct and an Unstructured. Three sources decide what happens to a value.
// The annotation's record says what desired set last time. The live object's
// managedFields say who owns it now, and whether the server tracks it whole or by
// part. The schema stands in where managedFields are silent.
package converge

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// Object returns live brought in line with desired, and the sorted paths at
// which that differs from live. Both are pointers; live may be a nil interface.
// The result has live's type, or else desired's. s is the schema of desired's type.
func Object(s *schema.Schema, live, desired metav1.Object, annotation string) (next metav1.Object, changed []string, err error) {
	arena := new(tree.Arena)
	defer arena.Release()
	next, want, err := open(arena, s, desired)
	have := newObject()
	if live != nil && err == nil {
		next, have, err = open(arena, s, live)
	}
	if err == nil {
		s, err = tree.Refine(s, want)
	}
	if err != nil {
		return nil, nil, err
	}

	text := have.Get("metadata", "annotations", annotation).Text()
	last, managers := parseAnnotation(arena, text)
	root := place{depth: -1, inBuiltinGroup: isBuiltinGroup(want.Get("apiVersion").Text())}.below(s)
	const references = "ownerReferences"
	if err := cmp.Or(root.spellOut(want), shareIdentity(have, want),
		shareOwners(have.Get("metadata", references), child(want, "metadata"), last.Get("metadata", references))); err != nil {
		return nil, nil, err
	}
	dropNewFinalizers(have.Get("metadata"), want.Get("metadata"))
	removeUnsynced(want, annotation)
	removeUnsynced(last, annotation)

	record := root.record(want)
	root.keepDirections(have, want)
	owned, managers := readOwners(have.Get("metadata", "managedFields"), annotation, last == nil, managers)
	differences := root.syncObject(sides{live: have, want: want, last: last, owners: owned})
	if !equal(record, last) {
		text = formatAnnotation(record, managers)
		differences = append(differences, fieldpath.Path{fieldpath.Field("metadata"), fieldpath.Field("annotations"), fieldpath.Field(annotation)})
	}
	if differences == nil {
		return next, nil, nil
	}
	child(child(have, "metadata"), "annotations").Set(annotation, tree.NewLeaf(text))
	for _, path := range differences {
		changed = append(changed, path.String())
	}
	slices.Sort(changed)
	return next, slices.Compact(changed), cmp.Or(refill(next, have), checkAnnotations(next, annotation))
}

// open returns a deep copy of object, and the tree of its JSON form. The text of an
// error from encoding/json is left out, since it may quote a value.
func open(arena *tree.Arena, s *schema.Schema, object metav1.Object) (_ metav1.Object, _ *tree.Node, err error) {
	defer fieldpath.Recover(&err, reflect.TypeOf(object), "marshal")
	inGo, err := arena.From(s, object, false)
	if err != nil {
		return nil, nil, err
	}
	// The copy is what gets encoded, since marshal methods may write to their receiver.
	copied, err := tree.Build(s, inGo, reflect.TypeOf(object))
	if err != nil {
		return nil, nil, err
	}
	object = copied.Interface().(metav1.Object)
	text, err := json.Marshal(object)
	if err != nil {
		return nil, nil, fieldpath.Errorf("the object cannot be encoded as JSON (%T); json.Marshal tells why", err)
	}
	if text[0] != '{' {
		return nil, nil, fieldpath.Errorf("the JSON form of a %T is no object; fill it, or fix its marshal method", object)
	}
	inJSON, err := arena.ParseJSON(string(text))
	if err != nil {
		return nil, nil, err
	}
	normalize(inJSON, inGo)
	return object, inJSON, nil
}

// refill replaces all that object holds with n.
func refill(object metav1.Object, n *tree.Node) (err error) {
	defer fieldpath.Recover(&err, reflect.TypeOf(object), "unmarshal")
	reflect.ValueOf(object).Elem().SetZero()
	var into any = object
	if u, ok := object.(runtime.Unstructured); ok {
		content := map[string]any{}
		u.SetUnstructuredContent(content)
		into = &content // Its own unmarshal method insists on a kind.
	}
	if err := utiljson.Unmarshal([]byte(encode(n)), into); err != nil {
		return fieldpath.Errorf("the result cannot be decoded into a %T (%T); make its JSON methods agree", object, err)
	}
	return nil
}
