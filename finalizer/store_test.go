package finalizer

import (
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/internal/sim"
)

func TestDeleteSparesAnObjectThatHasTakenTheChildsName(t *testing.T) {
	r := newTreeFixture(t, fieldLink(DeleteAll))
	r.createProvisioned("p")
	r.create("c", under("p"))
	var replacement types.UID
	r.before(sim.Delete, func() {
		r.removeByForce("c")
		replacement = r.create("c").UID
	})
	r.reconcile(r.fin, r.delete("p"))
	if c := r.get("c"); replacement == "" || c == nil || c.UID != replacement {
		t.Errorf("got %v, want the object with UID %q", c, replacement)
	}
}
