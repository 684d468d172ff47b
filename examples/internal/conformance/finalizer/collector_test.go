package finalizer

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type states = map[string]string

// dependent creates an object that the finalizer mine holds.
func (s *server) dependent(name string, owners ...metav1.OwnerReference) object {
	s.Helper()
	obj := s.object(name, mine)
	obj.SetOwnerReferences(owners)
	return s.must(s.client.Create(s.Context(), obj))
}

// caughtUp waits until the collector has seen every write so far, by having it
// collect one more object. Without that, "nothing happened" would show nothing.
func (s *server) caughtUp() {
	s.Helper()
	gone := s.object("gone")
	gone.SetUID("0a5c2a3e-0000-4000-8000-000000000000")
	marker := s.object("marker")
	marker.SetOwnerReferences([]metav1.OwnerReference{s.ownerReference(gone, false)})
	s.must(s.client.Create(s.Context(), marker))
	if !s.collected(func() bool { return s.states()["marker"] == "" }) {
		s.Fatal("an object whose owner never existed was not collected")
	}
}

func background(s *server) {
	s.dependent("child", s.ownerReference(s.create("parent", mine), true))
	s.delete("parent", metav1.DeletePropagationBackground)
	s.caughtUp()
	equal(s, "while a finalizer holds the parent", s.states(), states{"parent": "terminating", "child": "live under parent"})
	s.release("parent")
	s.reaches(states{"child": "terminating under parent"})
}

func foreground(s *server) {
	parent := s.create("parent", mine)
	s.dependent("blocking", s.ownerReference(parent, true))
	s.dependent("other", s.ownerReference(parent, false))
	s.delete("parent", metav1.DeletePropagationForeground)
	waiting := states{"parent": "terminating foregroundDeletion", "blocking": "terminating under parent", "other": "terminating under parent"}
	s.reaches(waiting)
	s.caughtUp()
	equal(s, "while a child blocks", s.states(), waiting)
	s.release("blocking")
	s.reaches(states{"parent": "terminating", "other": "terminating under parent"})
}

func deepForeground(s *server) {
	middle := s.dependent("middle", s.ownerReference(s.create("top"), true))
	s.dependent("bottom", s.ownerReference(middle, true))
	s.delete("top", metav1.DeletePropagationForeground)
	s.reaches(states{
		"top": "terminating foregroundDeletion", "middle": "terminating foregroundDeletion under top", "bottom": "terminating under middle",
	})
	s.release("middle")
	s.release("bottom")
	s.reaches(nil)
}

func orphan(s *server) {
	parent := s.create("parent", mine)
	s.dependent("child", s.ownerReference(parent, true))
	s.delete("parent", metav1.DeletePropagationOrphan)
	s.reaches(states{"parent": "terminating", "child": "live"})

	s.caughtUp()
	s.dependent("late", s.ownerReference(parent, true))
	s.release("parent")
	s.reaches(states{"child": "live", "late": "terminating under parent"})
}

func secondDelete(s *server) {
	s.dependent("child", s.ownerReference(s.create("parent", mine), true))
	s.delete("parent", metav1.DeletePropagationBackground)
	s.delete("parent", metav1.DeletePropagationForeground)
	waiting := states{"parent": "terminating foregroundDeletion", "child": "terminating under parent"}
	s.reaches(waiting)
	s.delete("parent", "")
	equal(s, "after a delete with no policy", s.states(), waiting)
	s.delete("parent", metav1.DeletePropagationBackground)
	equal(s, "after a background delete", s.states()["parent"], "terminating")
	s.delete("parent", metav1.DeletePropagationOrphan)
	s.reaches(states{"parent": "terminating", "child": "terminating"})
}

func missingOwners(s *server) {
	first, other := s.create("parent"), s.create("other")
	s.delete("parent", "")
	s.create("parent")
	s.dependent("of-namesake", s.ownerReference(first, true))
	s.dependent("shared", s.ownerReference(first, true), s.ownerReference(other, true))
	s.reaches(states{"parent": "live", "other": "live", "of-namesake": "terminating under parent", "shared": "live under other"})
}

func sharedDependents(s *server) {
	other := s.ownerReference(s.create("other"), true)
	for _, name := range []string{"orphaning", "waiting"} {
		s.dependent("of-"+name, s.ownerReference(s.create(name, mine), true), other)
	}
	s.caughtUp()
	s.delete("orphaning", metav1.DeletePropagationOrphan)
	s.delete("waiting", metav1.DeletePropagationForeground)
	s.reaches(states{
		"other": "live", "orphaning": "terminating", "waiting": "terminating", "of-orphaning": "live under other", "of-waiting": "live under other",
	})
}

// A dependent's finalizer "orphan" holds in a background deletion, and not in a foreground one.
func dependentsPolicy(s *server) {
	for _, top := range []string{"background", "foreground"} {
		middle := s.object(top+"-middle", metav1.FinalizerOrphanDependents)
		middle.SetOwnerReferences([]metav1.OwnerReference{s.ownerReference(s.create(top), true)})
		s.dependent(top+"-bottom", s.ownerReference(s.must(s.client.Create(s.Context(), middle)), true))
	}
	s.caughtUp()
	s.delete("background", metav1.DeletePropagationBackground)
	s.delete("foreground", metav1.DeletePropagationForeground)
	s.reaches(states{
		"background-bottom": "live", "foreground": "terminating foregroundDeletion",
		"foreground-middle": "terminating foregroundDeletion under foreground", "foreground-bottom": "terminating under foreground-middle",
	})
}
