package finalizer

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// names are the finalizer entries that belong to one owner.
type names struct {
	current string
	former  []string
}

func (n names) owns(entry string) bool {
	return entry == n.current || slices.Contains(n.former, entry)
}

func (n names) carriedBy(obj metav1.Object) bool {
	return slices.ContainsFunc(obj.GetFinalizers(), n.owns)
}

// addedTo returns list with the current name once, where the first of ours stood.
func (n names) addedTo(list []string) []string {
	at := slices.IndexFunc(list, n.owns)
	if at < 0 {
		at = len(list)
	}
	return slices.Insert(n.removedFrom(list), at, n.current)
}

func (n names) removedFrom(list []string) []string {
	return slices.DeleteFunc(slices.Clone(list), n.owns)
}

// checkNewName checks a finalizer or annotation name that is about to be stored.
func checkNewName(argument, name string) error {
	if !strings.Contains(name, "/") {
		return fmt.Errorf("%s %q needs a domain prefix, as in \"example.com/cleanup\"", argument, name)
	}
	return checkOldName(argument, name)
}

// checkOldName checks a name that is only ever removed. Custom resources may
// carry one without a prefix.
func checkOldName(argument, name string) error {
	if name == metav1.FinalizerOrphanDependents || name == metav1.FinalizerDeleteDependents {
		return fmt.Errorf("%s %q belongs to the garbage collector", argument, name)
	}
	if problems := validation.IsQualifiedName(name); len(problems) > 0 {
		return fmt.Errorf("%s %q is invalid: %s", argument, oneLine(name), problems[0])
	}
	return nil
}
