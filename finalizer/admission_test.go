package finalizer

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/safereconcile/safereconcile/internal/sim"
)

func TestRecordThatKeepsBeingOverwrittenIsStoredAtABoundedRate(t *testing.T) {
	for _, key := range []string{parentKey, holdName} {
		r := newHoldFixture(t)
		if key == parentKey {
			r.fin = r.finalizer(Relate(r.store, r.store, fieldLink(Block)).Admit())
		}
		r.keys.create("a")
		r.createProvisioned("top")
		r.reconcile(r.fin, r.create("parent", using("a"), under("top")))
		r.reconcile(r.fin, r.create("child", using("a"), under("parent")))
		parent := r.get("parent")
		var last Result
		writes := 0
		for range 20 {
			r.edit("child", func(n node) { n.Annotations = maps.Clone(parent.Annotations) })
			last = r.reconcileNamed("child")
			writes += r.count(sim.Patch)
		}
		if writes == 0 || writes > 3 || last.RequeueAfter == 0 {
			t.Errorf("%s: %d writes, and then %+v", key, writes, last)
		}
		r.refused(last, "RecordOverwritten", key)
	}
}

func TestForgedRecordReleasesToNoParentInAnotherNamespace(t *testing.T) {
	for name, parentNamespace := range map[string]func(node) string{"unset": nil, "set": func(n node) string { return n.Namespace }} {
		for _, withUID := range []bool{false, true} {
			t.Run(fmt.Sprint("ParentNamespace ", name, ", UID ", withUID), func(t *testing.T) {
				link := fieldLink(Block)
				link.ParentNamespace = parentNamespace
				r := newTreeFixture(t, link)
				r.createProvisioned("own")
				victim, child := r.create("victim", inNamespace("other"), holding(ours)), r.createProvisioned("c", under("own"))
				if !withUID {
					victim.UID = ""
				}
				r.edit("c", annotated(parentKey, fmt.Sprintf(`{"uid":%q,"parentNamespace":"other","parentName":"victim","parentUID":%q}`, child.UID, victim.UID)))
				if parent, found, _ := r.relation.Parent(background, r.get("c")); found && parent.Name == "victim" {
					t.Error("Parent returned the other namespace's")
				}
				r.reconcile(r.fin, r.delete("c"))
				if strings.Contains(fmt.Sprint(r.ran), "victim") {
					t.Errorf("ran %q", r.ran)
				}
			})
		}
	}
}
