package converge

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/merge/internal/applied"
	"github.com/safereconcile/safereconcile/merge/internal/fault"
)

// syncedMetadata is the part of metadata that writers share. The rest names the
// object or is the server's.
var syncedMetadata = sets.New("labels", "annotations", "finalizers", "ownerReferences")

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
			return fault.New("live and desired differ in %s; pass two versions of one object", path)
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
