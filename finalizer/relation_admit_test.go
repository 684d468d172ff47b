package finalizer

import (
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/internal/sim"
)

func TestChildRegistersThenReadsItsParentThenRecords(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	r.createProvisioned("p")
	child := r.createProvisioned("c", under("p"), func(n node) { n.Annotations = map[string]string{"kept": "yes"} })
	r.sent("patch c", "get p", "patch c") // This order is the protocol.
	same(t, "events", r.reasons, []Reason{Added, Admitted})
	same(t, "other annotations", child.Annotations["kept"], "yes")

	r.delete("p")
	same(t, "under a terminating parent", r.reconcileNamed("c"), Result{Proceed: true})
	r.sent()
}

func TestCacheThatLagsBehindAdmissionCausesNoWrite(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	r.createProvisioned("p")
	stale := r.create("c", under("p"), holding(ours))
	r.reconcileNamed("c")
	r.delete("p")
	same(t, "result", r.reconcile(r.fin, stale), Result{Proceed: true})
	r.sentAtMost("get c")
}

func TestRefusals(t *testing.T) {
	for reason, arrange := range map[Reason]func(*treeFixture){
		ParentMissing:     func(*treeFixture) {},
		ParentNotReady:    func(r *treeFixture) { r.create("p", holding(theirs)) },
		ParentTerminating: func(r *treeFixture) { r.terminating("p") },
	} {
		t.Run(string(reason), func(t *testing.T) {
			r := newTreeFixture(t, fieldLink(Block))
			arrange(r)
			res := r.reconcile(r.fin, r.create("c", under("p")))
			if res.Proceed || res.Reason != reason || res.RequeueAfter <= 0 {
				t.Errorf("got %+v", res)
			}
			same(t, "annotations", r.get("c").Annotations, nil)
			r.hasFinalizers("c", ours)
		})
	}
}

// client-go refuses to send such a name, with an error that is no 404.
func TestChildThatNamesAnImpossibleParentCanStillGo(t *testing.T) {
	for _, parent := range []types.NamespacedName{keyOf("ns/p"), keyOf(".."), keyOf("100%"), {Namespace: "a/b", Name: "p"}} {
		link := fieldLink(Block)
		link.ParentNamespace = func(node) string { return parent.Namespace }
		r := newTreeFixture(t, link)
		r.failing(sim.Get, parent.Name, errors.New("invalid resource name"))
		same(t, "reason", r.reconcile(r.fin, r.create("c", under(parent.Name))).Reason, ParentMissing)
		r.reconcile(r.fin, r.delete("c"))
		r.isGone("c")
	}
}

func TestRefusedChildBacksOffWithAge(t *testing.T) {
	for age, want := range map[time.Duration]time.Duration{-time.Hour: 100 * time.Millisecond, time.Hour: pollInterval} {
		r := newTreeFixture(t, fieldLink(Block))
		r.server.SetClock(func() time.Time { return time.Now().Add(-age) })
		same(t, "delay", r.reconcile(r.fin, r.create("c", under("p"))).RequeueAfter, want)
	}
}

func TestFailedReadOfTheParentIsNeitherAdmissionNorRelease(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	r.createProvisioned("p")
	r.createProvisioned("admitted", under("p"))
	r.failing(sim.Get, "p", errBoom)
	for _, child := range []node{r.create("new", under("p")), r.delete("admitted")} {
		res, err := r.try(r.fin, child)
		wantFailure(t, err, "reading ns/p: boom")
		same(t, "proceed", res.Proceed, false)
		r.hasFinalizers(child.Name, ours)
	}
}

func TestRecordOfAnotherObjectIsNoAdmission(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	r.createProvisioned("p")
	original := r.createProvisioned("c", under("p"))
	r.removeByForce("c")
	r.removeByForce("p")
	for name, annotations := range map[string]map[string]string{"c": original.Annotations, "damaged": {parentKey: "{"}} {
		restored := r.create(name, under("p"), holding(ours), func(n node) { n.Annotations = maps.Clone(annotations) })
		same(t, "reason", r.reconcile(r.fin, restored).Reason, ParentMissing)
	}
	parent := r.createProvisioned("p")
	for _, name := range []string{"c", "damaged"} {
		same(t, "result", r.reconcileNamed(name), Result{Proceed: true})
		same(t, "the parent is recorded", strings.Contains(r.get(name).Annotations[parentKey], string(parent.UID)), true)
	}
}

func TestChangedReferenceIsRefusedAndStillBindsTheOldParent(t *testing.T) {
	for _, to := range []string{"q", ""} {
		r := newTreeFixture(t, fieldLink(DeleteAll))
		r.createProvisioned("p")
		r.createProvisioned("q")
		r.createProvisioned("c", under("p"))
		r.edit("c", under(to))
		if res := r.reconcileNamed("c"); res.Proceed || res.Reason != ParentChanged {
			t.Errorf("got %+v", res)
		}
		r.reconcile(r.fin, r.delete("q"))
		r.isGone("q")
		same(t, "message", r.reconcile(r.fin, r.delete("p")).Message, "waiting for 1 child: ConfigMap ns/c; ns/c no longer names this parent "+
			"and so is not deleted: delete it, restore its reference, or remove its annotation example.com/parent")
		same(t, "terminating", isTerminating(r.get("c")), false)
		r.reconcile(r.fin, r.delete("c"))
		same(t, "steps", r.ran, []string{"clean", "c to p"})
	}
}

func TestChangedOwnerIsRefused(t *testing.T) {
	r := newTreeFixture(t, ownerLink(Block))
	p, q := r.createProvisioned("p"), r.createProvisioned("q")
	r.createProvisioned("c", r.ownedBy(p))
	r.edit("c", func(n node) { n.OwnerReferences = nil; r.ownedBy(q)(n) })
	same(t, "reason", r.reconcileNamed("c").Reason, ParentChanged)
	for _, parent := range []string{"p", "q"} {
		same(t, "blockers", r.reconcile(r.fin, r.delete(parent)).Blockers, []string{"ns/c"})
	}
}

// The parent's list misses the child, whose reference is elsewhere for a moment.
func TestReferenceThatFlickersDuringAdmissionIsNotAdmitted(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	r.createProvisioned("p")
	child := r.create("c", under("p"), holding(ours))
	r.before(sim.Patch, func() {
		r.edit("c", under("elsewhere"))
		r.reconcile(r.fin, r.delete("p"))
		r.edit("c", under("p"))
	})
	same(t, "reason", r.reconcile(r.fin, child).Reason, ParentMissing)
	r.isGone("p")
}

func TestOwnerThatChangesDuringAdmissionIsTheOneRecorded(t *testing.T) {
	r := newTreeFixture(t, ownerLink(Block))
	p, q := r.createProvisioned("p"), r.createProvisioned("q")
	child := r.create("c", r.ownedBy(p), holding(ours))
	r.before(sim.Patch, func() { r.edit("c", func(n node) { n.OwnerReferences = nil; r.ownedBy(q)(n) }) })
	r.reconcile(r.fin, child)
	r.wantAdmittedUnder("q")
}

// An edit of ownerReferences raises no generation.
func TestOwnerThatFlickersDuringAdmissionIsNotAdmitted(t *testing.T) {
	r := newTreeFixture(t, ownerLink(Block))
	p := r.createProvisioned("p")
	child := r.create("c", r.ownedBy(p), holding(ours))
	r.before(sim.Patch, func() {
		r.edit("c", func(n node) { n.OwnerReferences = nil })
		r.reconcile(r.fin, r.delete("p"))
		r.edit("c", r.ownedBy(p))
	})
	same(t, "reason", r.reconcile(r.fin, child).Reason, ParentMissing)
	r.isGone("p")
}

func TestChildDeletedDuringAdmissionDoesNotProceed(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	r.createProvisioned("p")
	r.before(sim.Patch, func() { r.delete("c") })
	same(t, "result", r.reconcile(r.fin, r.create("c", under("p"), holding(ours))), Result{})
}

func TestSeveralParentsAreRecordedInOneWriteOrNotAtAll(t *testing.T) {
	r := newFixture(t)
	secrets := r.addKind("Secret")
	secretLink := fieldLink(Block)
	secretLink.Annotation, secretLink.ParentName = "example.com/credentials", func(node) string { return "login" }
	f := r.finalizer(Relate(r.store, r.store, fieldLink(Block)).Admit(), Relate(secrets.store, r.store, secretLink).Admit())
	r.create("p", holding(ours))
	same(t, "reason", r.reconcile(f, r.create("c", under("p"))).Reason, ParentMissing)
	same(t, "annotations", r.get("c").Annotations, nil)

	secrets.create("login", holding(ours))
	same(t, "result", r.reconcile(f, r.get("c")), Result{Proceed: true})
	r.sentAtMost("get login", "get c", "get p", "get login", "patch c")
}

func TestReleaseNeverSeesAMissingParentOrAReplacement(t *testing.T) {
	admitted := func(r *treeFixture) { r.createProvisioned("c", under("p")); r.delete("c") }
	predating := func(r *treeFixture) { r.terminating("c", under("p")) }
	replace := func(r *treeFixture) { r.removeByForce("p"); r.createProvisioned("p") }
	for name, tt := range map[string]struct {
		child, then func(*treeFixture)
		released    bool
	}{
		"admitted":                     {admitted, func(*treeFixture) {}, true},
		"never admitted":               {predating, func(*treeFixture) {}, true},
		"parent gone":                  {admitted, func(r *treeFixture) { r.removeByForce("p") }, false},
		"namesake":                     {func(r *treeFixture) { r.createProvisioned("c", under("p")); replace(r) }, func(r *treeFixture) { r.delete("c") }, false},
		"never admitted, and namesake": {predating, replace, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newTreeFixture(t, fieldLink(Block))
			r.createProvisioned("p")
			tt.child(r)
			tt.then(r)
			_, found, err := r.relation.Parent(background, r.get("c"))
			r.check(nil, err)
			same(t, "Parent found", found, tt.released)

			r.reconcileNamed("c")
			steps, events := []string{"clean"}, []Reason{StepSucceeded, StepSucceeded, ParentGone, StepSucceeded, Removed}
			if tt.released {
				steps, events = []string{"clean", "c to p"}, []Reason{StepSucceeded, StepSucceeded, StepSucceeded, Removed}
			}
			same(t, "steps", r.ran, steps)
			same(t, "events", r.reasons, events)
			r.isGone("c")
		})
	}
}

func TestClusterScopedParent(t *testing.T) {
	r := newFixture(t)
	pools := sim.NewClusterKind[node](r.server, schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Pool"})
	parents := kind{t, pools, TypedStore(pools.Client)}
	parents.check(pools.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "p", Finalizers: []string{ours}}}))
	link := fieldLink(Block)
	forgotten := Relate(parents.store, r.store, link)
	link.ParentNamespace = func(node) string { return "" }
	declared := Relate(parents.store, r.store, link)

	_, err := r.try(r.finalizer(forgotten.Admit()), r.create("c", under("p")))
	wantFailure(t, err, "set Link.ParentNamespace")
	same(t, "result", r.reconcile(r.finalizer(declared.Admit()), r.get("c")), Result{Proceed: true})

	parent := parents.delete("p")
	_, err = r.try(r.finalizerFor(parents, forgotten.WaitForChildren()), parent)
	wantFailure(t, err, "set Link.ParentNamespace")
	same(t, "blockers", r.reconcile(r.finalizerFor(parents, declared.WaitForChildren()), parent).Blockers, []string{"ns/c"})
}

func TestParentWaitsForChildrenInOtherNamespaces(t *testing.T) {
	link := fieldLink(Block)
	link.ParentNamespace = func(node) string { return "ns" }
	r := newTreeFixture(t, link)
	r.createProvisioned("p")
	same(t, "result", r.reconcile(r.fin, r.create("c", under("p"), func(n node) { n.Namespace = "far" })), Result{Proceed: true})
	same(t, "blockers", r.reconcile(r.fin, r.delete("p")).Blockers, []string{"far/c"})
}
