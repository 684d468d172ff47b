package finalizer

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/internal/sim"
)

func inNamespace(namespace string) func(node) { return func(n node) { n.Namespace = namespace } }

func annotated(key, value string) func(node) {
	return func(n node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, key, value) }
}

func TestHoldCosts(t *testing.T) {
	r := newHoldFixture(t)
	r.keys.create("a")
	r.create("first", using("a", "a", "ns/a"))
	r.reconcileNamed("first")
	r.sentAtMost("patch first", "get a", "patch a", "get a", "patch first")
	same(t, "events", r.reasons, []Reason{Added, Acquired})

	r.create("further", using("a"), holding(ours))
	r.reconcileNamed("further")
	r.sentAtMost("get a", "patch further")

	for range 2 {
		r.provision("further")
		r.sent()
		r.reconcileUsed("a")
		r.sent()
		r.restart()
	}
}

func TestHoldTakesNothingUntilAllIsThere(t *testing.T) {
	r := newHoldFixture(t)
	untouched := r.keys.create("a")
	r.create("user", using("a", "far/b"))
	r.refused(r.reconcileNamed("user"), ReferenceMissing, `"far/b" does not exist`)
	same(t, "the other key", r.keys.get("a"), untouched)
	same(t, "held", r.hold.Held(r.get("user")), nil)

	r.sync()
	r.keys.create("b", inNamespace("far"))
	r.sync()
	same(t, "enqueued", r.enqueuedUsers, []string{"user"})
	r.provision("user")
	r.wantHeld("b", "a")
}

func TestHoldEnqueuesAUserWhoseKeyCameBeforeItsOwnEvent(t *testing.T) {
	r := newHoldFixture(t)
	r.create("user", using("a"))
	r.reconcileNamed("user")
	r.keys.create("a")
	r.sync()
	same(t, "enqueued", r.enqueuedUsers, []string{"user"})
}

func TestLateUserIsRefusedAndKeepsNothing(t *testing.T) {
	r := newHoldFixture(t)
	r.keys.create("a")
	r.createProvisioned("early", "a")
	r.keys.delete("a")
	r.create("late", using("missing", "a"))
	r.reconcileNamed("late")
	r.edit("late", using("a"))
	r.refused(r.reconcileNamed("late"), ReferenceTerminating, `"ns/a" is being deleted`)
	r.provision("early")
	r.sync()
	same(t, "users", r.reconcileUsed("a").Blockers, []string{"ns/early"})

	r.deleteAndReconcile("early")
	r.wantHeld()
	r.sync()
	r.keys.create("a")
	r.sync()
	same(t, "enqueued", r.enqueuedUsers, []string{"late"})
	r.provision("late")
	r.wantHeld("a")
}

func TestEditKeepsTheOldKeyUntilProvisioned(t *testing.T) {
	r := newHoldFixture(t)
	r.keys.create("old")
	r.createProvisioned("user", "old")
	r.edit("user", using("new"))
	r.refused(r.reconcileNamed("user"), ReferenceMissing, "ns/new")
	r.check(r.fin.Provisioned(background, r.get("user"))) // Wrongly called, and of no effect.
	r.wantHeld("old")

	r.keys.create("new")
	r.reconcileNamed("user")
	r.restart()
	r.wantHeld("new", "old")
	same(t, "held", r.hold.Held(r.get("user")), []types.NamespacedName{keyOf("old"), keyOf("new")})

	provisioned := r.get("user")
	r.edit("user", annotated("written", "meanwhile"))
	r.check(r.fin.Provisioned(background, provisioned))
	r.wantHeld("new")

	r.edit("user", using())
	r.provision("user")
	r.wantHeld()
	same(t, "held", r.hold.Held(r.get("user")), nil)
	same(t, "the other annotation", r.get("user").Annotations["written"], "meanwhile")
}

func TestStaleCopyCannotProceedWithAKeyThatWasGivenUp(t *testing.T) {
	r := newHoldFixture(t)
	r.keys.create("old")
	r.keys.create("new")
	r.createProvisioned("user", "old")
	stale := r.get("user")
	r.edit("user", using("new"))
	r.provision("user")
	got, res, err := r.fin.Reconcile(background, stale)
	if err != nil || !res.Proceed || got.Data["uses"] != "new" {
		t.Errorf("got %+v and %v for %v", res, err, got.Data)
	}
}

func TestStaleCopyWritesToNoKey(t *testing.T) {
	r := newHoldFixture(t)
	untouched := r.keys.create("old")
	r.keys.create("new")
	stale := r.create("user", using("old"), holding(ours))
	r.edit("user", using("new"))
	r.reconcile(r.fin, stale)
	same(t, "the old key", r.keys.get("old"), untouched)
	r.wantHeld("new")
}

func TestReferenceEditedAwayAndBackIsReadAgain(t *testing.T) {
	r := newHoldFixture(t)
	r.keys.create("a", holding(holdName))
	r.createProvisioned("user")
	r.edit("user", using("a"))
	r.before(sim.Patch, func() {
		r.edit("user", using())
		r.wantHeld()
		r.edit("user", using("a"))
	})
	r.provision("user")
	r.wantHeld("a")
}

func TestLostHoldIsNoticed(t *testing.T) {
	t.Run("at once, if a delete in flight wins", func(t *testing.T) {
		r := newHoldFixture(t)
		r.keys.create("a")
		r.intercept = func(call sim.Call, do func() error) error {
			err := do()
			if call.Verb == sim.Patch && call.Kind == "Key" {
				r.check(nil, r.keys.nodes.Remove(keyOf("a")))
			}
			return err
		}
		r.create("user", using("a"))
		r.refused(r.reconcileNamed("user"), ReferenceMissing, "ns/a")
	})
	for name, lose := range map[string]func(*holdFixture){
		"stripped": func(r *holdFixture) { r.keys.edit("a", holding()) },
		"replaced": func(r *holdFixture) {
			r.keys.removeByForce("a")
			r.restart()
			r.refused(r.reconcileNamed("user"), ReferenceMissing, "removed although it was held")
			r.keys.create("a")
		},
	} {
		t.Run("and mended, if "+name, func(t *testing.T) {
			r := newHoldFixture(t)
			r.keys.create("a")
			r.createProvisioned("user", "a")
			r.sync()
			lose(r)
			r.sync()
			same(t, "enqueued", r.enqueuedUsers, []string{"user"})
			r.provision("user")
			same(t, "the first event", r.reasons[0], HoldLost)
			r.wantHeld("a")
			r.provision("user")
			r.sent()
		})
	}
}

func TestBadReferencesStopOnlyThatUserAndFreeNothing(t *testing.T) {
	var tooMany []string
	for i := range maxReferences + 1 {
		tooMany = append(tooMany, fmt.Sprint("k", i))
	}
	for words, refs := range map[string][]string{
		"refs is broken":       {"panic"},
		"it has no name":       {"ns/"},
		"may not contain '/'":  {"ns/x/y"},
		"may not be '..'":      {".."},
		"longer than 253":      {strings.Repeat("x", 254)},
		"namespace is not":     {"Not Valid/a"},
		"and the limit is 256": tooMany,
	} {
		t.Run(words, func(t *testing.T) {
			r := newHoldFixture(t)
			r.keys.create("a")
			r.keys.create("b")
			r.createProvisioned("user", "a")
			r.createProvisioned("other", "b")
			r.edit("user", using(refs...))
			r.refused(r.reconcileNamed("user"), ReferenceInvalid, words)
			r.sent()
			r.check(r.fin.Provisioned(background, r.get("user")))
			r.deleteAndReconcile("other")
			r.wantHeld("a")
			r.deleteAndReconcile("user")
			r.wantHeld()
		})
	}
}

func TestRecordOfFailingEditsIsBounded(t *testing.T) {
	r := newHoldFixture(t)
	r.create("user")
	var res Result
	for _, batch := range []string{"a", "b", "c"} {
		var refs []string
		for i := range maxReferences {
			refs = append(refs, r.keys.create(fmt.Sprint(batch, i), holding(holdName)).Name)
		}
		r.edit("user", using(refs...))
		res = r.reconcileNamed("user")
	}
	r.refused(res, ReferenceInvalid, "the limit is 512")
}

func TestClusterScopedKey(t *testing.T) {
	r := &holdFixture{fixture: newFixture(t)}
	keys := sim.NewClusterKind[node](r.server, schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Key"})
	r.keys = kind{t, keys, TypedStore(keys.Client)}
	r.restart()
	r.check(keys.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}}))
	r.create("user", using("a"))
	r.refused(r.reconcileNamed("user"), ReferenceInvalid, "must have no namespace")
	r.edit("user", using("/a"))
	r.provision("user")
	r.wantHeld("a")
	r.deleteAndReconcile("user")
	r.wantHeld()
}

func TestForeignAnnotationIsReplacedAndKeepsNothingAfterProvisioning(t *testing.T) {
	r := newHoldFixture(t)
	r.keys.create("a")
	r.keys.create("b")
	r.createProvisioned("original", "a")
	copied := r.get("original").Annotations[holdName]
	r.deleteAndReconcile("original")
	for i, value := range []string{copied, "", "{", "null", `{"version":1,"held":"a"}`} {
		name := fmt.Sprint("user", i)
		r.create(name, using("b"), holding(ours), annotated(holdName, value))
		r.provision(name)
		same(t, "held", r.hold.Held(r.get(name)), []types.NamespacedName{keyOf("b")})
		r.wantHeld("b")

		r.create("idle-"+name, annotated(holdName, value))
		r.provision("idle-" + name)
		same(t, "held", r.hold.Held(r.get("idle-"+name)), nil)
	}
}

func TestRemovedAnnotationEnqueuesTheUserAndIsRestored(t *testing.T) {
	r := newHoldFixture(t)
	r.keys.create("a")
	r.createProvisioned("user", "a")
	want := r.get("user").Annotations
	r.sync()
	r.edit("user", func(n node) { n.Annotations = nil })
	r.sync()
	same(t, "enqueued", r.enqueuedUsers, []string{"user"})
	r.wantHeld("a")
	r.provision("user")
	same(t, "annotations", r.get("user").Annotations, want)
}

func TestChildOfARelationKeepsItsTerminatingParentUnderAHold(t *testing.T) {
	r := newHoldFixture(t)
	link := Link[node]{Annotation: parentKey, ParentFinalizer: holdName, Policy: Block, ParentName: func(n node) string { return n.Data["uses"] }}
	before := r.finalizer(Relate(r.keys.store, r.store, link).Admit())
	r.keys.create("a", holding(holdName))
	r.reconcile(before, r.create("live", using("a")))
	r.reconcile(before, r.create("terminating", using("a")))
	r.delete("terminating")
	r.keys.delete("a")

	r.provision("live")
	r.deleteAndReconcile("live")
	r.wantHeld("a")
	r.reconcileNamed("terminating")
	r.wantHeld()
}

func TestEditDuringAdmissionIsHeldToo(t *testing.T) {
	r := newHoldFixture(t)
	r.opts = []Option[node]{Relate(r.store, r.store, fieldLink(Block)).Admit()}
	r.restart()
	r.keys.create("a")
	r.create("parent", holding(ours))
	stale := r.create("user", under("parent"), holding(ours))
	r.edit("user", using("a"))
	if got, res, err := r.fin.Reconcile(background, stale); err != nil || !res.Proceed || !slices.Equal(r.hold.Held(got), usesOf(got)) {
		t.Errorf("got %+v and %v, holding %v of %v", res, err, r.hold.Held(got), usesOf(got))
	}
}

func forbidden(verb sim.Verb) error {
	return apierrors.NewForbidden(schema.GroupResource{Resource: "keys"}, "", fmt.Errorf("cannot %s resource", verb))
}

func TestMissingVerbIsNamed(t *testing.T) {
	for _, verb := range []sim.Verb{sim.Get, sim.Patch} {
		r := newHoldFixture(t)
		r.keys.create("a")
		r.failing(verb, "a", forbidden(verb))
		res, err := r.try(r.fin, r.create("user", using("a")))
		if err == nil {
			t.Errorf("no error without %s", verb)
		}
		r.refused(res, RequestFailed, "holding ConfigMap ns/a")
		r.refused(res, RequestFailed, "cannot "+string(verb))
	}
}

func TestHoldMisuse(t *testing.T) {
	r := newFixture(t)
	hold := func(name string) *Hold[node, node] { return NewHold(name, r.store, r.store, usesOf) }
	taken := hold(holdName)
	if _, err := New(theirs, r.store, taken.Acquire()); err != nil {
		t.Fatal(err)
	}
	for words, opts := range map[string][]Option[node]{
		"not made by NewHold":             {new(Hold[node, node]).Acquire()},
		"needs a domain prefix":           {hold("used").Acquire()},
		"prefix of its mark":              {hold(strings.Repeat("x.", 124) + "io/used").Acquire()},
		"store of users":                  {NewHold(holdName, nil, r.store, usesOf).Acquire()},
		"store of used objects":           {NewHold[node, node](holdName, r.store, nil, usesOf).Acquire()},
		"nil function":                    {NewHold(holdName, r.store, r.store, nil).Acquire()},
		`annotation "example.com/used"`:   {hold(holdName).Acquire(), hold(holdName).Acquire()},
		`annotation "example.com/parent"`: {hold(parentKey).Acquire(), Relate(r.store, r.store, fieldLink(Block)).Admit()},
		"named like the finalizer":        {hold(holdName).Acquire(), WithFormerNames[node](holdName)},
		"already acquired by":             {taken.Acquire()},
	} {
		if _, err := New(ours, r.store, opts...); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
	if _, err := hold(holdName).Reconcile(background, keyOf("a")); err == nil || !strings.Contains(err.Error(), "give its Acquire to New") {
		t.Errorf("got %v for a hold that nobody acquires", err)
	}
}

func TestHeldEndsWithWhatTheUserRefersTo(t *testing.T) {
	r := newHoldFixture(t)
	r.keys.create("good")
	r.keys.create("bad")
	r.createProvisioned("user", "good")
	r.edit("user", using("bad"))
	r.reconcileNamed("user")
	r.delete("user")
	same(t, "held", r.hold.Held(r.get("user")), []types.NamespacedName{keyOf("good"), keyOf("bad")})
	same(t, "held after the edit is undone", r.hold.Held(r.edit("user", using("good"))), []types.NamespacedName{keyOf("bad"), keyOf("good")})
}

func TestUserFromBeforeTheHoldKeepsItsKeyFromOthersReleases(t *testing.T) {
	r := newHoldFixture(t)
	r.keys.create("a")
	r.terminating("earlier", using("a"))
	r.createProvisioned("other", "a")
	r.deleteAndReconcile("other")
	r.wantHeld("a")
	same(t, "held", r.hold.Held(r.get("earlier")), []types.NamespacedName{keyOf("a")})
	r.reconcileNamed("earlier")
	same(t, "steps", r.ran, []string{"clean"})
	r.wantHeld()
}

func TestNewUserThatIsStuckOnAnotherReferenceKeepsNoTerminatingKey(t *testing.T) {
	for _, other := range []string{"ns/", "unreadable", "missing"} {
		r := newHoldFixture(t)
		r.keys.create("a")
		r.createProvisioned("early", "a")
		r.keys.delete("a")
		r.failing(sim.Get, "unreadable", forbidden(sim.Get))
		res, _ := r.try(r.fin, r.create("late", using(other, "a")))
		same(t, "stuck", res.Stuck(), true)
		r.deleteAndReconcile("early")
		r.wantHeld()
	}
}
