package converge

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// syncedMetadata is the part of metadata that writers share. The other fields
// name the object, or belong to the server.
var syncedMetadata = sets.New("labels", "annotations", "finalizers", "ownerReferences")

// removeUnsynced removes the fields that Sync never writes from a desired object or a record.
func removeUnsynced(object *tree.Node, annotation string) {
	if object != nil {
		object.Delete("apiVersion", "kind", "status")
	}
	object.Get("metadata").DeleteFunc(func(field *tree.Node) bool { return !syncedMetadata.Has(field.Name) })
	object.Get("metadata", "annotations").DeleteFunc(func(field *tree.Node) bool { return field.Name == annotation })
}

// copyIdentity gives live the kind and name of want, if it lacks them. It returns an error
// if live and want are different objects.
func copyIdentity(live, want *tree.Node) error {
	liveMeta := child(live, "metadata")
	for _, path := range []string{"apiVersion", "kind", "metadata.name", "metadata.namespace", "metadata.generateName"} {
		have, wanted := keyOf(live, path), keyOf(want, path)
		switch {
		case wanted == nil || equal(have, wanted):
		case have != nil && wanted.Name != "generateName":
			return fieldpath.Errorf("live and desired differ in %s; pass two versions of one object", path)
		case !strings.Contains(path, "."):
			live.Set(path, wanted)
		case !liveMeta.Has("uid"):
			liveMeta.Set(wanted.Name, wanted)
		}
	}
	return nil
}

// dropNewFinalizers removes the finalizers that an object does not have yet, if the object
// is being deleted. The server would refuse them.
func dropNewFinalizers(liveMeta, wantMeta *tree.Node) {
	wantMeta.Get("finalizers").DeleteFunc(func(name *tree.Node) bool {
		return liveMeta.Has("deletionTimestamp") && !slices.Contains(texts(liveMeta.Get("finalizers")), name.Text())
	})
}

// keepOtherOwners adds to want the owner references that were set last time and that live
// still has. Several owners may sync one object under one annotation, each with its own
// reference. It returns an error if want would replace the object's controller.
func keepOtherOwners(live, want, last *tree.Node) error {
	const references = "ownerReferences"
	wantMeta := child(want, "metadata")
	own, recorded := wantMeta.Get(references).Children(), recordedEntries(last.Get("metadata", references))
	if len(own) == 0 && len(recorded) < 2 {
		return nil // A sole reference is removed. Of several, it is unknown which one is the caller's.
	}
	var kept []*tree.Node
	isController := func(ref *tree.Node) bool { return ref.Get("controller").Text() == "true" }
	for _, ref := range identify([]string{"uid"}, live.Get("metadata", references)) {
		isWantedBy := func(keys ...string) bool {
			return slices.ContainsFunc(own, func(wanted *tree.Node) bool { return keyDigest(keys, nil, wanted) == keyDigest(keys, nil, ref.Node) })
		}
		switch {
		case isWantedBy("uid"):
		case isController(ref.Node) && slices.ContainsFunc(own, isController):
			return inMetadata(references, "the object is controlled by %s %s with UID %s; remove that reference to hand the object over",
				ref.Get("kind").Text(), ref.Get("name").Text(), ref.Get("uid").Text())
		case isWantedBy("apiVersion", "kind", "name"): // The owner was deleted and created again.
		case slices.ContainsFunc(recorded, func(r entry) bool { return r.id == ref.id }):
			kept = append(kept, ref.Node)
		}
	}
	wantMeta.Set(references, newList(append(kept, own...)...))
	return nil
}

func checkAnnotations(next metav1.Object, annotation string) error {
	record, ok := next.GetAnnotations()[annotation]
	if !ok {
		return inMetadata("annotations", "a %T cannot hold the annotation; keep annotations under the JSON name metadata, and only strings in them", next)
	}
	if validation.ValidateAnnotationsSize(next.GetAnnotations()) != nil {
		return inMetadata("annotations", "with the %d bytes that record the fields of desired, the annotations exceed the server's limit of %d; split the object, or use server-side apply",
			len(record), validation.TotalAnnotationSizeLimitB)
	}
	return nil
}

func inMetadata(name, format string, args ...any) error {
	return fieldpath.In(fieldpath.Errorf(format, args...), fieldpath.Field("metadata"), fieldpath.Field(name))
}
