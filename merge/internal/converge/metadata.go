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

// syncedMetadata is the part of metadata that writers share. The rest names the
// object or is the server's.
var syncedMetadata = sets.New("labels", "annotations", "finalizers", "ownerReferences")

// removeUnsynced takes what Sync never writes out of a desired object or a record.
func removeUnsynced(object *tree.Node, annotation string) {
	if object != nil {
		object.Delete("apiVersion", "kind", "status")
	}
	object.Get("metadata").DeleteFunc(func(field *tree.Node) bool { return !syncedMetadata.Has(field.Name) })
	object.Get("metadata", "annotations").DeleteFunc(func(field *tree.Node) bool { return field.Name == annotation })
}

// shareIdentity gives live the kind and name that it lacks, and refuses two different objects.
func shareIdentity(live, want *tree.Node) error {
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

// dropNewFinalizers is for an object that is being deleted, on which the server refuses them.
func dropNewFinalizers(liveMeta, wantMeta *tree.Node) {
	wantMeta.Get("finalizers").DeleteFunc(func(name *tree.Node) bool {
		return liveMeta.Has("deletionTimestamp") && !slices.Contains(texts(liveMeta.Get("finalizers")), name.Text())
	})
}

// shareOwners adds to want the references that were set last time and are still
// there. Several owners may each sync one object with their own reference, under
// one annotation. It refuses to take the object from its controller.
func shareOwners(live, wantMeta, last *tree.Node) error {
	own, recorded := wantMeta.Get("ownerReferences").Children(), recordedEntries(last)
	if len(own) == 0 && len(recorded) < 2 {
		return nil // A sole owner may withdraw. Among several, nothing tells which one is calling.
	}
	want := newList()
	wantMeta.Set("ownerReferences", want)
	isController := func(ref *tree.Node) bool { return ref.Get("controller").Text() == "true" }
	for _, ref := range identify([]string{"uid"}, live) {
		isWantedBy := func(keys ...string) bool {
			return slices.ContainsFunc(own, func(wanted *tree.Node) bool { return keyDigest(keys, nil, wanted) == keyDigest(keys, nil, ref.Node) })
		}
		switch {
		case isWantedBy("uid"):
		case isController(ref.Node) && slices.ContainsFunc(own, isController):
			return inMetadata("ownerReferences", "the object is controlled by %s %s with UID %s; remove that reference to hand the object over",
				ref.Get("kind").Text(), ref.Get("name").Text(), ref.Get("uid").Text())
		case isWantedBy("apiVersion", "kind", "name"): // The owner was created again.
		case slices.ContainsFunc(recorded, func(r entry) bool { return r.id == ref.id }):
			want.Items = append(want.Items, ref.Node)
		}
	}
	want.Items = append(want.Items, own...)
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
