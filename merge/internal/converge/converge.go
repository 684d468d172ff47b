// Package converge is the three-way merge behind Sync.
//
// It walks the objects in their JSON form. That is what the server sees, and it is the
// same for a struct and an Unstructured. Three sources decide what happens to a value:
//
//   - The record in the annotation says whether desired set the value last time.
//   - The live object's managedFields say who owns the value now. They also say whether
//     the server tracks it as a whole, or by field or entry.
//   - The schema says how the value merges if managedFields do not.
//
// In this package, "we" and "us" are the field managers of Sync's caller.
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

// Object returns a copy of live that has the fields of desired, and the sorted paths at
// which the copy differs from live. Both objects are pointers, but live may be a nil
// interface. The copy then has desired's type. s is the schema of desired's type.
func Object(s *schema.Schema, live, desired metav1.Object, annotation string) (next metav1.Object, changed []string, err error) {
	arena := new(tree.Arena)
	defer arena.Release()
	next, want, err := copyAndParse(arena, s, desired)
	have := newObject()
	if live != nil && err == nil {
		next, have, err = copyAndParse(arena, s, live)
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
	if err := cmp.Or(root.addImpliedFields(want), copyIdentity(have, want), keepOtherOwners(have, want, last)); err != nil {
		return nil, nil, err
	}
	dropNewFinalizers(have.Get("metadata"), want.Get("metadata"))
	removeUnsynced(want, annotation)
	removeUnsynced(last, annotation)

	owned, managers := readOwners(have.Get("metadata", "managedFields"), annotation, last == nil, managers)
	if record := root.record(want); !equal(record, last) {
		text = formatAnnotation(record, managers)
	}
	// The annotation is synced like any other field, but is not part of the record.
	child(want, "metadata", "annotations").Set(annotation, tree.NewLeaf(text))
	child(have, "metadata", "annotations")
	object := versions{live: have, want: want, last: last, owners: owned}
	root.keepDirections(object)
	differences := root.syncFields(object)
	if differences == nil {
		return next, nil, nil
	}
	for _, path := range differences {
		changed = append(changed, path.String())
	}
	slices.Sort(changed)
	return next, slices.Compact(changed), cmp.Or(decodeInto(next, have), checkAnnotations(next, annotation))
}

// copyAndParse returns a deep copy of object, and the tree of its JSON form. It leaves out
// the text of an error from encoding/json, since that may quote a value.
func copyAndParse(arena *tree.Arena, s *schema.Schema, object metav1.Object) (_ metav1.Object, _ *tree.Node, err error) {
	defer fieldpath.Recover(&err, reflect.TypeOf(object), "marshal")
	inGo, err := arena.From(s, object, false)
	if err != nil {
		return nil, nil, err
	}
	// The copy is encoded in place of the argument, since a marshal method may write to its receiver.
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
		return nil, nil, fieldpath.Errorf("the JSON form of a %T is not an object; fill it, or fix its marshal method", object)
	}
	inJSON, err := arena.ParseJSON(string(text))
	if err != nil {
		return nil, nil, err
	}
	normalize(inJSON, inGo)
	return object, inJSON, nil
}

// decodeInto replaces the content of object with n.
func decodeInto(object metav1.Object, n *tree.Node) (err error) {
	defer fieldpath.Recover(&err, reflect.TypeOf(object), "unmarshal")
	reflect.ValueOf(object).Elem().SetZero()
	var into any = object
	if u, ok := object.(runtime.Unstructured); ok {
		content := map[string]any{}
		u.SetUnstructuredContent(content)
		into = &content // An Unstructured's own unmarshal method requires a kind.
	}
	if err := utiljson.Unmarshal([]byte(encode(n)), into); err != nil {
		return fieldpath.Errorf("the result cannot be decoded into a %T (%T); make its JSON methods agree", object, err)
	}
	return nil
}
