package sim

import (
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

var (
	metadataPath       = field.NewPath("metadata")
	standardFinalizers = []string{"kubernetes", metav1.FinalizerOrphanDependents, metav1.FinalizerDeleteDependents}
)

// validate checks the metadata that finalizers depend on. old is nil on creation.
func (t *table) validate(old, next Object) error {
	var problems field.ErrorList
	if next.GetName() == "" {
		problems = append(problems, field.Required(metadataPath.Child("name"), "an object needs a name or a generateName"))
	}
	if old == nil || !slices.Equal(old.GetFinalizers(), next.GetFinalizers()) {
		path := metadataPath.Child("finalizers")
		problems = append(problems, validation.ValidateFinalizers(next.GetFinalizers(), path)...)
		for i, name := range next.GetFinalizers() {
			if !t.isCustom() && !strings.Contains(name, "/") && !slices.Contains(standardFinalizers, name) {
				problems = append(problems, field.Invalid(path.Index(i), name, "on a built-in kind, a finalizer needs a domain prefix"))
			}
		}
		if old != nil && terminating(old) {
			problems = append(problems, validation.ValidateNoNewFinalizers(next.GetFinalizers(), old.GetFinalizers(), path)...)
		}
	}
	if owners := next.GetOwnerReferences(); len(owners) > 0 {
		problems = append(problems, validation.ValidateOwnerReferences(owners, metadataPath.Child("ownerReferences"))...)
	}
	if old != nil && next.GetUID() != old.GetUID() {
		problems = append(problems, field.Invalid(metadataPath.Child("uid"), next.GetUID(), validation.FieldImmutableErrorMsg))
	}
	if old != nil && terminating(next) && !terminating(old) {
		problems = append(problems, field.Invalid(metadataPath.Child("deletionTimestamp"), next.GetDeletionTimestamp(), validation.FieldImmutableErrorMsg))
	}
	if len(problems) > 0 {
		return apierrors.NewInvalid(t.gvk.GroupKind(), next.GetName(), problems)
	}
	return nil
}
