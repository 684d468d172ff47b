// Package converge is the engine of Sync: a three-way merge of an object in the
// cluster, the desired one, and the record of what was set last time.
//
// It works on the objects' JSON, which is what the server sees and is the same
// for a struct and an Unstructured, and asks the plan how each part merges.
package converge

import (
	"encoding/base64"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/merge/internal/applied"
	"github.com/safereconcile/safereconcile/merge/internal/clone"
	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// syncedMetadata is the part of metadata that writers share. The rest names the
// object or is the server's.
var syncedMetadata = sets.New("labels", "annotations", "finalizers", "ownerReferences")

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

// shareIdentity gives live the kind and name that it lacks, and refuses two different objects.
func shareIdentity(live, want map[string]any) error {
	exists := applied.Lookup(live, "metadata.uid") != nil
	for _, path := range []string{"apiVersion", "kind", "metadata.name", "metadata.namespace", "metadata.generateName"} {
		have, _ := applied.Lookup(live, path).(string)
		wanted, _ := applied.Lookup(want, path).(string)
		name, inMetadata := strings.CutPrefix(path, "metadata.")
		switch {
		case wanted == "" || have == wanted:
		case have != "" && name != "generateName":
			return &fault.Error{Reason: "live and desired differ in " + path + "; pass two versions of one object"}
		case !inMetadata:
			live[name] = wanted
		case !exists:
			child(live, "metadata")[name] = wanted
		}
	}
	return nil
}

// keepFinalizersOf drops the finalizers that live lacks: the server refuses new
// ones on an object that is being deleted.
func keepFinalizersOf(liveMeta, wantMeta map[string]any) {
	have, _ := liveMeta["finalizers"].([]any)
	if wanted, ok := wantMeta["finalizers"].([]any); ok {
		wantMeta["finalizers"] = slices.DeleteFunc(wanted, func(name any) bool { return !isScalar(name) || !slices.Contains(have, name) })
	}
}

func takeAnnotation(metadata map[string]any, name string) string {
	annotations, _ := metadata["annotations"].(map[string]any)
	value, _ := annotations[name].(string)
	delete(annotations, name)
	return value
}

// setAside takes out of an object what is never synced, at the top and in its metadata.
func setAside(object map[string]any) (fixed, fixedMeta map[string]any) {
	take := func(from map[string]any, isFixed func(name string) bool) map[string]any {
		taken := map[string]any{}
		for name, value := range from {
			if isFixed(name) {
				taken[name] = value
				delete(from, name)
			}
		}
		return taken
	}
	return take(object, func(name string) bool { return name == "apiVersion" || name == "kind" || name == "status" }),
		take(child(object, "metadata"), func(name string) bool { return !syncedMetadata.Has(name) })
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

func checkAnnotations(next metav1.Object, annotation string) error {
	annotations := next.GetAnnotations()
	var err error
	if record, ok := annotations[annotation]; !ok {
		err = fault.New("a %T cannot hold the annotation; keep annotations under the JSON name metadata, and only strings in them", next)
	} else if validation.ValidateAnnotationsSize(annotations) != nil {
		err = fault.New("with the %d bytes that record the fields of desired, the annotations exceed the server's limit of %d; split the object, or use server-side apply",
			len(record), validation.TotalAnnotationSizeLimitB)
	}
	if err != nil {
		return fault.InField(fault.InField(err, "annotations"), "metadata")
	}
	return nil
}
