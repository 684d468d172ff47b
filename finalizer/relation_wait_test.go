package finalizer

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/internal/sim"
)

func TestParentWaitsForFreeAndIsEnqueuedByItsChild(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	r.createProvisioned("p")
	r.createProvisioned("c", under("p"))
	informer := r.watch()

	same(t, "result", r.reconcile(r.fin, r.delete("p")), Result{
		RequeueAfter: pollInterval, Reason: ChildrenRemain, Step: "wait-for-children:parent",
		Message: "waiting for 1 child: ConfigMap ns/c; delete the children to go on", Blockers: []string{"ns/c"}, BlockerCount: 1})
	r.sent()
	same(t, "steps", r.ran, nil)

	r.delete("c")
	informer.Sync()
	same(t, "enqueued", r.enqueued, nil)
	r.reconcileNamed("c")
	r.sentAtMost("get c", "list", "get c", "get p", "patch c")
	informer.Sync()
	same(t, "enqueued", r.enqueued, []string{"p"})

	r.reconcileNamed("p")
	r.sentAtMost("get p", "list", "get p", "patch p")
	r.isGone("p")
}

func TestBrokenWatchStillEnqueuesTheParent(t *testing.T) {
	for name, then := range map[string]func(*treeFixture){
		"tombstone":          func(*treeFixture) {},
		"namesake as update": func(r *treeFixture) { r.create("c") },
	} {
		t.Run(name, func(t *testing.T) {
			r := newTreeFixture(t, fieldLink(Block))
			r.createProvisioned("p")
			r.createProvisioned("c", under("p"))
			informer := r.watch()
			r.removeByForce("c")
			then(r)
			informer.Relist()
			same(t, "enqueued", r.enqueued, []string{"p"})
			r.reconcile(r.fin, r.delete("p"))
			r.isGone("p")
		})
	}
}

func TestListFindsWhatTheCacheMissedOnAnyPage(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	r.server.SetPageSize(2)
	r.watch()
	for _, name := range []string{"a", "b", "c", "p"} {
		r.createProvisioned(name)
	}
	r.createProvisioned("z", under("p"))
	same(t, "blockers", r.reconcile(r.fin, r.delete("p")).Blockers, []string{"ns/z"})
	r.sentAtMost("get p", "list", "list", "list")
	for _, call := range r.requests {
		if opts := call.ListOptions; call.Verb == sim.List && (opts.ResourceVersion != "" || opts.Limit == 0) {
			t.Errorf("not a consistent, paged list: %+v", opts)
		}
	}
}

func TestListErrorIsNeverNoChildren(t *testing.T) {
	unknownKind := apierrors.NewGenericServerResponse(404, "get", schema.GroupResource{}, "", "", 0, true)
	for name, tt := range map[string]struct {
		err       error
		optional  bool
		laterPage bool
		want      string // Empty if the parent may go.
	}{
		"404":                      {err: unknownKind, want: "set Link.Optional"},
		"optional, 404":            {err: unknownKind, optional: true},
		"optional, unmapped":       {err: &meta.NoKindMatchError{}, optional: true},
		"optional, discovery down": {err: apierrors.NewServiceUnavailable("down"), optional: true, want: "down"},
		"optional, forbidden":      {err: apierrors.NewForbidden(schema.GroupResource{}, "", errBoom), optional: true, want: "forbidden"},
		"optional, 404 on page 2":  {err: unknownKind, optional: true, laterPage: true, want: "on a later page"},
		"expired token":            {err: apierrors.NewResourceExpired("too old"), laterPage: true, want: "too old"},
	} {
		t.Run(name, func(t *testing.T) {
			link := fieldLink(Block)
			link.Optional = tt.optional
			r := newTreeFixture(t, link)
			r.server.SetPageSize(1)
			r.createProvisioned("a")
			r.intercept = func(call sim.Call, do func() error) error {
				if call.Verb == sim.List && (call.ListOptions.Continue != "") == tt.laterPage {
					return tt.err
				}
				return do()
			}
			_, err := r.try(r.fin, r.terminating("p"))
			if tt.want == "" {
				r.check(nil, err)
				same(t, "steps", r.ran, []string{"clean"})
				r.isGone("p")
				return
			}
			wantFailure(t, err, tt.want)
			same(t, "steps", r.ran, nil)
			r.hasFinalizers("p", ours)
		})
	}
}

func TestPoliciesCoverLateChildrenToo(t *testing.T) {
	for policy, want := range map[Policy][]string{
		Block:       nil,
		DeleteOwned: {"late-owned", "owned"},
		DeleteAll:   {"late", "late-owned", "owned", "owned-by-namesake", "unowned"},
	} {
		r := newTreeFixture(t, fieldLink(policy))
		former := r.create("p")
		r.delete("p")
		parent := r.createProvisioned("p")
		r.createProvisioned("unrelated", r.ownedBy(parent))
		r.createProvisioned("owned", under("p"), r.ownedBy(parent))
		r.createProvisioned("owned-by-namesake", under("p"), r.ownedBy(former))
		r.createProvisioned("unowned", under("p"))
		r.delete("p")
		r.reconcile(r.fin, r.create("late", under("p")))
		r.reconcile(r.fin, r.create("late-owned", under("p"), r.ownedBy(parent)))
		r.watch()

		same(t, "count", r.reconcileNamed("p").BlockerCount, 5)
		var deleted []string
		for _, call := range r.requests {
			if call.Verb != sim.Delete {
				continue
			}
			deleted = append(deleted, call.Key.Name)
			if pre := call.DeleteOptions.Preconditions; *pre.UID != r.get(call.Key.Name).UID || *pre.ResourceVersion == "" {
				t.Errorf("%s was deleted with %+v", call.Key, pre)
			}
		}
		same(t, "deleted", deleted, want)

		r.reconcileNamed("p") // The cache has not seen the deletes yet.
		r.sent()
	}
}

func TestOrphaningIsHonoured(t *testing.T) {
	for name, link := range map[string]Link[node]{"field": fieldLink(DeleteOwned), "owner": ownerLink(DeleteAll)} {
		t.Run(name, func(t *testing.T) {
			r := newTreeFixture(t, link)
			r.createProvisioned("c", under("p"), r.ownedBy(r.createProvisioned("p")))
			informer := r.watch()
			beforeOrphaning := r.delete("p")
			r.delete("p", metav1.DeletePropagationOrphan)

			same(t, "delay", r.reconcile(r.fin, beforeOrphaning).RequeueAfter, recheckInterval)
			r.sentAtMost("get p")

			r.server.CollectGarbage()
			r.hasFinalizers("p", ours)
			r.reconcileNamed("p") // The cache still shows the ownerReference.
			r.sentAtMost("get p", "delete c", "get c")

			informer.Sync()
			same(t, "enqueued", r.enqueued, []string{"p"})
			same(t, "parent waits", r.reconcileNamed("p").Stuck(), name == "field")
			same(t, "orphan", r.reconcileNamed("c"), Result{Proceed: true})
		})
	}
}

func TestOrphaningThatBeginsDuringTheListIsHonoured(t *testing.T) {
	r := newTreeFixture(t, fieldLink(DeleteOwned))
	r.createProvisioned("c", under("p"), r.ownedBy(r.createProvisioned("p")))
	r.before(sim.List, func() { r.delete("p", metav1.DeletePropagationOrphan) })
	r.reconcile(r.fin, r.delete("p"))
	same(t, "terminating", isTerminating(r.get("c")), false)
}

func TestOrphanIsNotDeletedOnceAnotherOwnerHasAdoptedIt(t *testing.T) {
	r := newTreeFixture(t, ownerLink(DeleteAll))
	r.createProvisioned("c", r.ownedBy(r.createProvisioned("p")))
	r.delete("p", metav1.DeletePropagationOrphan)
	r.server.CollectGarbage()
	r.edit("c", r.ownedBy(r.createProvisioned("q")))
	same(t, "blockers", r.reconcileNamed("p").Blockers, []string{"ns/c"})
	same(t, "terminating", isTerminating(r.get("c")), false)

	same(t, "result", r.reconcileNamed("c"), Result{Proceed: true})
	r.reconcileNamed("p")
	r.isGone("p")
	r.wantAdmittedUnder("q")
}

func TestChildThatIsOnlyBeingWrittenToIsStillDeleted(t *testing.T) {
	r := newTreeFixture(t, fieldLink(DeleteAll))
	r.createProvisioned("p")
	r.createProvisioned("c", under("p"))
	r.watch()
	r.edit("c", func(n node) { n.Data["busy"] = "yes" })
	r.reconcile(r.fin, r.delete("p"))
	r.sentAtMost("get p", "delete c", "get c", "delete c")
	same(t, "terminating", isTerminating(r.get("c")), true)
}

func TestStaleParentDeletesNoChildOfItsReplacement(t *testing.T) {
	r := newTreeFixture(t, fieldLink(DeleteAll))
	stale := r.terminating("p")
	r.removeByForce("p")
	r.createProvisioned("p")
	r.create("c", under("p"))
	r.watch()
	same(t, "result", r.reconcile(r.fin, stale), Result{})
	r.sentAtMost("get p")
}

func TestProtectedChildDoesNotShieldItsSiblings(t *testing.T) {
	for cause, siblingDeleted := range map[error]bool{apierrors.NewForbidden(schema.GroupResource{}, "a", errBoom): true, errBoom: false} {
		r := newTreeFixture(t, fieldLink(DeleteAll))
		r.create("a", under("p"))
		r.create("b", under("p"))
		r.failing(sim.Delete, "a", cause)
		_, err := r.try(r.fin, r.terminating("p"))
		wantFailure(t, err, "deleting child ns/a")
		same(t, "sibling deleted", r.get("b") == nil, siblingDeleted)
	}
}

func TestKindsGoInDeclaredOrder(t *testing.T) {
	r := newFixture(t)
	pods, volumes := r.addKind("Pod"), r.addKind("Volume")
	// One annotation key serves both, since the children are of different kinds.
	f := r.finalizer(
		Relate(r.store, pods.store, fieldLink(DeleteAll)).WaitForChildren(),
		Relate(r.store, volumes.store, fieldLink(DeleteAll)).WaitForChildren())
	pods.create("pod", under("p"), holding(theirs))
	volumes.create("volume", under("p"))
	parent := r.terminating("p")

	same(t, "blockers", r.reconcile(f, parent).Blockers, []string{"ns/pod"})
	same(t, "volume exists", volumes.get("volume") != nil, true)
	pods.removeByForce("pod")
	res := r.reconcile(f, parent)
	same(t, "step", res.Step, "wait-for-children:parent-2")
	same(t, "blockers", res.Blockers, []string{"ns/volume"})
	r.reconcile(f, parent)
	r.isGone("p")
}

func TestFirstBlockersAreNamedAndAllAreCounted(t *testing.T) {
	r := newTreeFixture(t, fieldLink(DeleteAll))
	for i := range 40 {
		r.create(fmt.Sprintf("c%02d", i), under("p"), holding(theirs))
	}
	res := r.reconcile(r.fin, r.terminating("p"))
	same(t, "message", res.Message, "waiting for 40 children: ConfigMap ns/c00, ns/c01, ns/c02, ns/c03, ns/c04 and 35 more; deletion is under way")
	same(t, "count", res.BlockerCount, 40)
}

func TestCycleIsReportedToItsMembersOnly(t *testing.T) {
	for _, watched := range []bool{false, true} {
		r := newTreeFixture(t, fieldLink(Block))
		for child, parent := range map[string]string{"self": "self", "a": "b", "b": "c", "c": "a", "branch": "a", "leaf": "branch"} {
			r.terminating(child, under(parent))
		}
		if watched {
			r.watch()
		}
		for name, path := range map[string]string{"self": ": ns/self -> ns/self;", "a": ": ns/a -> ns/b -> ns/c -> ns/a;"} {
			if res := r.reconcileNamed(name); res.Reason != ReferenceCycle || !strings.Contains(res.Message, path) {
				t.Errorf("%s: got %+v", name, res)
			}
		}
		same(t, "reason", r.reconcileNamed("branch").Reason, ChildrenRemain)
	}
}

func TestCycleAcrossKinds(t *testing.T) {
	r := newFixture(t)
	other := r.addKind("Other")
	up, down := Relate(other.store, r.store, fieldLink(Block)), Relate(r.store, other.store, fieldLink(Block))
	f := r.finalizer(down.WaitForChildren(), up.Admit())
	r.finalizerFor(other, up.WaitForChildren(), down.Admit())
	other.create("b", under("a"))
	if res := r.reconcile(f, r.terminating("a", under("b"))); res.Reason != ReferenceCycle || !strings.Contains(res.Message, "ns/a -> ns/b -> ns/a") {
		t.Errorf("got %+v", res)
	}
}

func TestPanickingLinkHoldsTheParentAndSparesTheInformer(t *testing.T) {
	link := fieldLink(Block)
	link.ParentName = func(n node) string {
		if n.Data["parent"] == "bad" {
			panic(errors.New("in ParentName"))
		}
		return ""
	}
	r := newTreeFixture(t, link)
	r.create("c", under("bad"))
	r.watch()
	r.relation.Handler(func(types.NamespacedName) {}).OnDelete("not an object")
	_, err := r.try(r.fin, r.terminating("p"))
	wantFailure(t, err, `panic for ns/c: "in ParentName"`)

	r.delete("c")
	r.reconcileNamed("p")
	r.isGone("p")
}
