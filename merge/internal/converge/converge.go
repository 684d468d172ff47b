// Package converge is the engine of Sync: a three-way merge of an object in the
// cluster, the desired one, and the record of what was set last time.
//
// It works on the objects' JSON, which is what the server sees and is the same
// for a struct and an Unstructured, and asks the plan how each part merges.
package converge

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/safereconcile/safereconcile/merge/internal/applied"
	"github.com/safereconcile/safereconcile/merge/internal/clone"
	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// Object returns live brought in line with desired, and the sorted paths at
// which that differs from live. Both are pointers to n's type; live may be a
// nil interface.
func Object(n *plan.Node, live, desired metav1.Object, annotation string) (metav1.Object, []string, error) {
	desired, want, err := open(desired)
	if err != nil {
		return nil, nil, err
	}
	have := map[string]any{}
	if live != nil {
		if live, have, err = open(live); err != nil {
			return nil, nil, err
		}
	}
	apiVersion, _ := want["apiVersion"].(string)
	w := &walker{builtinKind: isBuiltinGroup(apiVersion)}
	if _, isSecret := desired.(*corev1.Secret); isSecret || apiVersion == "v1" && want["kind"] == "Secret" {
		if err := foldStringData(want); err != nil {
			return nil, nil, err
		}
	}
	tree, changed, err := w.converge(n, have, want, annotation)
	if err != nil || len(changed) == 0 {
		return live, nil, err
	}

	next, err := refill(desired, tree)
	if err != nil {
		return nil, nil, err
	}
	if _, inTree := next.(runtime.Unstructured); live != nil && !inTree {
		next.SetManagedFields(live.GetManagedFields())
	}
	return next, changed, checkAnnotations(next, annotation)
}

// open returns a deep copy of object, and its JSON tree.
func open(object metav1.Object) (metav1.Object, map[string]any, error) {
	// The copy is what gets encoded, since marshal methods may write to their receiver.
	object, err := clone.Of(object)
	if err != nil {
		return nil, nil, err
	}
	var content any = object
	if u, ok := object.(runtime.Unstructured); ok {
		content = u.UnstructuredContent()
	} else {
		// They are as large as the rest, and no concern of ours.
		defer object.SetManagedFields(object.GetManagedFields())
		object.SetManagedFields(nil)
	}
	tree, err := toTree(content)
	fields, ok := tree.(map[string]any)
	if err == nil && !ok {
		err = fault.New("the JSON form of a %T is no object; fix its marshal method", object)
	}
	return object, fields, err
}

// refill replaces all that object holds with tree.
func refill(object metav1.Object, tree map[string]any) (metav1.Object, error) {
	u, ok := object.(runtime.Unstructured)
	if !ok {
		reflect.ValueOf(object).Elem().SetZero()
		return object, transcode(tree, object)
	}
	// One-ofs leave values of other Go types in a tree.
	content := map[string]any{}
	err := transcode(tree, &content)
	u.SetUnstructuredContent(content)
	return object, err
}

// converge takes over both trees.
func (w *walker) converge(n *plan.Node, live, want map[string]any, annotation string) (map[string]any, paths, error) {
	if err := shareIdentity(live, want); err != nil {
		return nil, nil, err
	}
	liveMeta, wantMeta := child(live, "metadata"), child(want, "metadata")
	if liveMeta["deletionTimestamp"] != nil {
		keepFinalizersOf(liveMeta, wantMeta)
	}
	stored := takeAnnotation(liveMeta, annotation)
	takeAnnotation(wantMeta, annotation)
	fixed, fixedMeta := setAside(live)
	setAside(want)

	root := w.resolve(n, untyped, want)
	root.root = true
	s := sides{live: live, want: want, now: &applied.Set{Kind: applied.Object, Fields: w.describeFields(root, want)}}
	record := applied.Encode(s.now)
	if s.last = s.now; record != stored {
		s.last = applied.Decode(stored)
	}
	next, changed := w.object(root, s)
	if record != stored {
		changed = append(changed, ".metadata.annotations"+fieldStep(annotation))
	}
	for i, path := range changed {
		changed[i] = strings.TrimPrefix(path, ".")
	}
	slices.Sort(changed)

	maps.Copy(next, fixed)
	maps.Copy(child(next, "metadata"), fixedMeta)
	child(child(next, "metadata"), "annotations")[annotation] = record
	return next, slices.Compact(changed), w.err
}
