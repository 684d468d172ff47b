package finalizer

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/safereconcile/safereconcile/finalizer/internal/patch"
)

// A finalizerName is the entries of metadata.finalizers that belong to one Finalizer or Hold.
type finalizerName struct {
	name        string
	formerNames []string
}

func (n finalizerName) isOwnName(entry string) bool {
	return entry == n.name || slices.Contains(n.formerNames, entry)
}

func (n finalizerName) hasFinalizer(obj Object) bool {
	return slices.ContainsFunc(obj.GetFinalizers(), n.isOwnName)
}

// withFinalizer returns list with the current name once, in place of the first of our names.
func (n finalizerName) withFinalizer(list []string) []string {
	at := slices.IndexFunc(list, n.isOwnName)
	if at < 0 {
		at = len(list)
	}
	return slices.Insert(n.withoutFinalizer(list), at, n.name)
}

func (n finalizerName) withoutFinalizer(list []string) []string {
	return slices.DeleteFunc(slices.Clone(list), n.isOwnName)
}

// addFinalizer plans to add the current name, which a terminating object does not allow.
func (n finalizerName) addFinalizer(obj Object, edit *patch.Edit) error {
	if isTerminating(obj) {
		return errFinished
	}
	edit.Finalizers = n.withFinalizer(edit.Finalizers)
	return nil
}

// checkNewName checks a finalizer or annotation name that will be stored.
func checkNewName(argument, name string) error {
	if !strings.Contains(name, "/") {
		return fmt.Errorf("%s %q needs a domain prefix, as in \"example.com/cleanup\"", argument, name)
	}
	return checkOldName(argument, name)
}

// checkOldName checks a name that is only ever removed. Custom resources may
// have a finalizer without a prefix.
func checkOldName(argument, name string) error {
	if name == metav1.FinalizerOrphanDependents || name == metav1.FinalizerDeleteDependents {
		return fmt.Errorf("%s %q belongs to the garbage collector", argument, name)
	}
	if problems := validation.IsQualifiedName(name); len(problems) > 0 {
		return fmt.Errorf("%s %q is invalid: %s", argument, oneLine(name), problems[0])
	}
	return nil
}
