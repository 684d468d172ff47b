package finalizer

import (
	"context"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/internal/sim"
)

func TestAddTakesOneWriteAndRestTakesNone(t *testing.T) {
	r := newFixture(t)
	f := r.finalizer()
	same(t, "result", r.reconcile(f, r.create("a")), Result{Proceed: true})
	r.sent("patch a")
	same(t, "events", r.reasons, []Reason{Added})

	same(t, "result", r.reconcile(f, r.get("a")), Result{Proceed: true})
	r.sent()
	same(t, "events", r.reasons, nil)
}

func TestReturnedObjectIsCurrentAndSharesNothing(t *testing.T) {
	r := newFixture(t)
	f := r.finalizer()
	added, _, _ := f.Reconcile(background, r.create("a", under("p")))
	same(t, "object", added, r.get("a"))

	atRest, _, _ := f.Reconcile(background, added)
	atRest.Finalizers[0], atRest.Data["parent"] = "changed", "changed"
	same(t, "argument", added, r.get("a"))
}

func TestAddRewritesOnlyOurEntries(t *testing.T) {
	const old, other = "old", "z.example.com/z"
	for name, tt := range map[string]struct{ have, want []string }{
		"goes last":                   {[]string{other, theirs}, []string{other, theirs, ours}},
		"drops its duplicates":        {[]string{theirs, ours, theirs, ours}, []string{theirs, ours, theirs}},
		"adopts a former name":        {[]string{other, old, theirs}, []string{other, ours, theirs}},
		"drops a former name":         {[]string{ours, theirs, old}, []string{ours, theirs}},
		"takes the first one's place": {[]string{old, theirs, ours}, []string{ours, theirs}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			same(t, "result", r.reconcile(r.finalizer(WithFormerNames[node](old)), r.create("a", holding(tt.have...))), Result{Proceed: true})
			r.hasFinalizers("a", tt.want...)
		})
	}
}

func TestAddFromAStaleCopy(t *testing.T) {
	for name, tt := range map[string]struct {
		meanwhile  func(*fixture)
		proceed    bool
		requests   []string
		finalizers []string
	}{
		"another owner got in first": {func(r *fixture) { r.edit("a", holding(theirs)) }, true, []string{"patch a", "get a", "patch a"}, []string{theirs, ours}},
		"ours is already there":      {func(r *fixture) { r.edit("a", holding(ours)) }, true, []string{"patch a", "get a"}, []string{ours}},
		"another field was written":  {func(r *fixture) { r.edit("a", under("x")) }, true, []string{"patch a"}, []string{ours}},
		"terminating":                {func(r *fixture) { r.edit("a", holding(theirs)); r.delete("a") }, false, []string{"patch a", "get a"}, []string{theirs}},
		"replaced":                   {func(r *fixture) { r.delete("a"); r.create("a") }, false, []string{"patch a", "get a"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			stale := r.create("a")
			tt.meanwhile(r)
			same(t, "result", r.reconcile(r.finalizer(), stale), Result{Proceed: tt.proceed})
			r.sent(tt.requests...)
			r.hasFinalizers("a", tt.finalizers...)
		})
	}
}

func TestAddNeverResurrects(t *testing.T) {
	r := newFixture(t)
	stale := r.create("a")
	r.delete("a")
	same(t, "result", r.reconcile(r.finalizer(), stale), Result{})
	r.isGone("a")
}

func TestRefusedWriteIsNotRetriedAndStopsProvisioning(t *testing.T) {
	r := newFixture(t)
	r.failing(sim.Patch, "", &apierrors.StatusError{ErrStatus: metav1.Status{Code: 404, Reason: metav1.StatusReasonNotFound, Message: "a webhook says no"}})
	res, err := r.try(r.finalizer(), r.create("a"))
	wantFailure(t, err, "a webhook says no")
	same(t, "result", res, Result{Reason: RequestFailed, Message: err.Error()})
	r.sent("patch a", "get a")
}

func TestWriteWhoseReplyIsLostCounts(t *testing.T) {
	r := newFixture(t)
	r.intercept = func(call sim.Call, do func() error) error {
		if err := do(); err != nil || call.Verb != sim.Patch {
			return err
		}
		return context.DeadlineExceeded
	}
	same(t, "result", r.reconcile(r.finalizer(), r.create("a")), Result{Proceed: true})
	r.hasFinalizers("a", ours)
}

func TestRetriesAreBounded(t *testing.T) {
	r := newFixture(t)
	patches := 0
	r.intercept = func(call sim.Call, do func() error) error {
		if call.Verb == sim.Patch {
			patches++
			r.edit("a", holding(fmt.Sprintf("example.com/rival-%d", patches)))
		}
		return do()
	}
	res, err := r.try(r.finalizer(), r.create("a"))
	wantFailure(t, err, "other writers got in first")
	same(t, "proceed", res.Proceed, false)
	same(t, "patches", patches, 8)
}

func TestTerminatingObjectWithoutOurFinalizerMeansStop(t *testing.T) {
	r := newFixture(t)
	same(t, "result", r.reconcile(r.finalizer(r.step("clean")), r.terminating("a", holding(theirs))), Result{})
	r.sent()
	same(t, "steps", r.ran, nil)
}

func TestObjectThatWasNeverReadIsAnError(t *testing.T) {
	r := newFixture(t)
	r.create("a")
	_, err := r.try(r.finalizer(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "a"}})
	wantFailure(t, err, "no UID")
	r.hasFinalizers("a")
}

func TestPresetObjectNeedsNoWrite(t *testing.T) {
	r := newFixture(t)
	f := r.finalizer()
	template := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "a", Finalizers: []string{theirs}}}
	created := r.check(r.nodes.Create(f.Preset(f.Preset(template))))
	same(t, "template", template.Finalizers, []string{theirs})
	r.hasFinalizers("a", theirs, ours)
	same(t, "result", r.reconcile(f, created), Result{Proceed: true})
	r.sent()
}

func TestPlainAddAndRemoveAreIdempotent(t *testing.T) {
	r := newFixture(t)
	stale := r.create("a", holding(theirs))
	var newest node
	for range 2 {
		var stored bool
		var err error
		if newest, stored, err = Add(background, r.store, stale, ours); err != nil || !stored {
			t.Fatalf("Add: %t, %v", stored, err)
		}
		r.hasFinalizers("a", theirs, ours)
	}
	same(t, "argument", stale.Finalizers, []string{theirs})
	for range 2 {
		r.check(nil, Remove(background, r.store, newest, ours))
		r.hasFinalizers("a", theirs)
	}

	if _, stored, err := Add(background, r.store, r.delete("a"), ours); err != nil || stored {
		t.Errorf("Add on a terminating object: %t, %v", stored, err)
	}
	r.removeByForce("a")
	r.create("a", holding(theirs, ours))
	r.check(nil, Remove(background, r.store, newest, ours))
	r.hasFinalizers("a", theirs, ours)

	r.failing(sim.Patch, "", errBoom)
	wantFailure(t, Remove(background, r.store, r.get("a"), ours), "boom")
}

// These bytes reach users' API servers and their audit logs.
func TestWhatIsWritten(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	parent := r.createProvisioned("p")
	child := r.createProvisioned("c", under("p"))
	var patches []string
	collect := func() {
		for _, call := range r.requests {
			if call.Verb == sim.Patch {
				patches = append(patches, string(call.Patch))
			}
		}
	}
	collect()
	r.reconcile(r.fin, r.delete("c"))
	collect()

	annotation := fmt.Sprintf(`{"uid":"%s","parentNamespace":"ns","parentName":"p","parentUID":"%s"}`, child.UID, parent.UID)
	same(t, "annotations", child.Annotations, map[string]string{parentKey: annotation})
	uid := fmt.Sprintf(`[{"op":"test","path":"/metadata/uid","value":"%s"},`, child.UID)
	const alive = `{"op":"test","path":"/metadata/deletionTimestamp","value":null},`
	same(t, "patches", patches, []string{
		uid + alive + `{"op":"test","path":"/metadata/finalizers","value":null},{"op":"add","path":"/metadata/finalizers","value":["example.com/cleanup"]}]`,
		uid + `{"op":"test","path":"/metadata/resourceVersion","value":"4"},{"op":"test","path":"/metadata/annotations","value":null},` +
			`{"op":"add","path":"/metadata/annotations","value":{}},{"op":"test","path":"/metadata/annotations/example.com~1parent","value":null},` +
			fmt.Sprintf(`{"op":"add","path":"/metadata/annotations/example.com~1parent","value":%q}]`, annotation),
		uid + `{"op":"test","path":"/metadata/finalizers","value":["example.com/cleanup"]},{"op":"remove","path":"/metadata/finalizers"}]`,
	})
}

func TestWriteThatAWebhookUndoesIsAnError(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	calls, _ := r.store.open("store")
	calls.Patch = func(_ context.Context, key types.NamespacedName, _ []byte) (node, error) { return r.nodes.Get(key) }
	store := newStore(calls)
	f := r.finalizerFor(kind{t, r.nodes, store}, r.relation.Admit())
	r.createProvisioned("p")
	for _, obj := range []node{r.create("new"), r.create("child", under("p"), holding(ours)), r.terminating("deleted")} {
		res, err := r.try(f, obj)
		wantFailure(t, err, "mutating webhook")
		same(t, "proceed", res.Proceed, false)
		same(t, "events", r.reasons, []Reason{RequestFailed})
	}
	_, stored, err := Add(background, store, r.get("new"), ours)
	wantFailure(t, err, "mutating webhook")
	same(t, "stored", stored, false)
}
