package finalizer

import (
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/internal/sim"
)

// These values live on users' objects. Never edit them to make a test pass.
const (
	goldenRecord  = `{"version":1,"uid":"USER","held":[{"namespace":"ns","name":"a","uid":"KEY-A"}]}`
	goldenRefusal = `{"version":1,"uid":"USER","held":[{"namespace":"ns","name":"a","uid":"KEY-A"}],"refused":[{"namespace":"ns","name":"b","uid":"KEY-B"}]}`
	goldenMarkKey = "releasing.example.com/used"
	// A later release may add fields, with or without raising the version.
	goldenExtended = `{"version":1,"uid":"USER","held":[{"namespace":"ns","name":"a","uid":"KEY-A","more":1}],"more":{}}`
	goldenLater    = `{"version":2,"uid":"USER","held":[{"namespace":"ns","name":"a","uid":"KEY-A"}]}`
)

func newGoldenFixture(t *testing.T) (*holdFixture, *strings.Replacer) {
	r := newHoldFixture(t)
	return r, strings.NewReplacer(
		"USER", string(r.create("user", using("a"), holding(ours)).UID),
		"KEY-A", string(r.keys.create("a", holding(holdName)).UID),
		"KEY-B", string(r.keys.create("b", holding(holdName)).UID))
}

func TestHoldWritesFormat1(t *testing.T) {
	r, uids := newGoldenFixture(t)
	r.provision("user")
	same(t, "the record", r.get("user").Annotations, map[string]string{"example.com/used": uids.Replace(goldenRecord)})

	r.keys.delete("b")
	r.edit("user", using("b"))
	r.reconcileNamed("user")
	same(t, "the record", r.get("user").Annotations, map[string]string{"example.com/used": uids.Replace(goldenRefusal)})

	r.deleteAndReconcile("user")
	r.sync()
	var marked node
	r.before(sim.List, func() { marked = r.keys.get("a") })
	r.reconcileUsed("a")
	same(t, "finalizers", marked.Finalizers, []string{"example.com/used"})
	if len(marked.Annotations) != 1 || !regexp.MustCompile(`^[a-z0-9]{16}$`).MatchString(marked.Annotations[goldenMarkKey]) {
		t.Errorf("the mark is %v", marked.Annotations)
	}
}

func TestHoldReadsFormat1(t *testing.T) {
	for _, value := range []string{goldenRecord, goldenExtended} {
		r, uids := newGoldenFixture(t)
		r.edit("user", annotated("example.com/used", uids.Replace(value)))
		r.keys.delete("a")
		r.provision("user")
		r.sent()
	}

	r, uids := newGoldenFixture(t)
	r.edit("user", using("b"))
	r.edit("user", annotated("example.com/used", uids.Replace(goldenRefusal)))
	r.keys.delete("b")
	r.wantHeld("a")
}

func TestLaterFormatIsNeitherOverwrittenNorReleased(t *testing.T) {
	r, uids := newGoldenFixture(t)
	r.edit("user", using())
	r.edit("user", annotated("example.com/used", uids.Replace(goldenLater)))
	r.refused(r.reconcileNamed("user"), ReferenceInvalid, "has format 2")
	r.sent()
	same(t, "held", r.hold.Held(r.get("user")), []types.NamespacedName{keyOf("a")})
	r.wantHeld("a")
}

func TestHoldWritesNamespacesAndPresumedEntries(t *testing.T) {
	r := newHoldFixture(t)
	r.keys.create("a")
	r.keys.create("earlier", holding(holdName))
	r.createProvisioned("near", "a", "earlier")
	same(t, "a hold that was stored without namespaces", r.keys.get("earlier").Annotations, nil)
	r.reconcile(r.fin, r.create("far", inNamespace("far"), using("ns/a", "ns/earlier")))
	same(t, "namespaces", r.keys.get("a").Annotations, map[string]string{"users.example.com/used": `{"version":1,"namespaces":["far","ns"]}`})
	same(t, "namespaces", r.keys.get("earlier").Annotations, map[string]string{"users.example.com/used": `{"version":1,"namespaces":["*","far"]}`})

	for user, want := range map[node]string{
		r.create("new", using("missing")):                  `{"version":1,"uid":"USER"}`,
		r.create("older", using("missing"), holding(ours)): `{"version":1,"uid":"USER","held":[{"namespace":"ns","name":"missing","uid":"presumed"}]}`,
	} {
		r.reconcileNamed(user.Name)
		same(t, "the record", r.get(user.Name).Annotations, map[string]string{"example.com/used": strings.Replace(want, "USER", string(user.UID), 1)})
	}
	same(t, "a preset user", r.fin.Preset(blankNode("preset")).Annotations, map[string]string{"preset.example.com/used": "true"})
}
