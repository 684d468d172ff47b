package finalizer

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	testclock "k8s.io/utils/clock/testing"

	"github.com/safereconcile/safereconcile/internal/sim"
)

const (
	ours      = "example.com/cleanup"
	theirs    = "other.example.com/hold"
	parentKey = "example.com/parent"
)

// node stands for a custom resource. Data["parent"] is its parent field.
type node = *corev1.ConfigMap

var (
	background = context.Background()
	errBoom    = errors.New("boom")
)

// A fixture is a simulated server with one kind, and a log of what was done to it.
type fixture struct {
	*testing.T
	server *sim.Server
	kind
	requests []sim.Call
	// intercept, if set, stands around each request.
	intercept sim.Hook
	ran       []string
	reasons   []Reason
	clock     clock.PassiveClock
}

type kind struct {
	t     *testing.T
	nodes *sim.Kind[node]
	store *Store[node]
}

func newFixture(t *testing.T) *fixture {
	r := &fixture{T: t, server: sim.New(), clock: clock.RealClock{}}
	r.kind = r.addKind("Node")
	r.server.SetHook(func(call sim.Call, do func() error) error {
		r.requests = append(r.requests, call)
		if r.intercept != nil {
			return r.intercept(call, do)
		}
		return do()
	})
	return r
}

func (r *fixture) addKind(name string) kind {
	nodes := sim.NewKind[node](r.server, schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: name})
	calls, _ := TypedStore(nodes.Client).open("store")
	calls.Now = func() time.Time { return r.clock.Now() }
	return kind{r.T, nodes, newStore(calls)}
}

func keyOf(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: "ns", Name: name}
}

func holding(finalizers ...string) func(node) { return func(n node) { n.Finalizers = finalizers } }
func under(parent string) func(node) {
	return func(n node) { n.Data = map[string]string{"parent": parent} }
}

func (k kind) ownedBy(owner node) func(node) {
	return func(n node) { n.OwnerReferences = append(n.OwnerReferences, k.nodes.OwnerReference(owner)) }
}

// alsoOwnedBy adds an owner that is not the controller.
func (k kind) alsoOwnedBy(owner node) func(node) {
	return func(n node) {
		k.ownedBy(owner)(n)
		n.OwnerReferences[len(n.OwnerReferences)-1].Controller = nil
	}
}

func (k kind) check(n node, err error) node {
	k.t.Helper()
	if err != nil {
		k.t.Fatal(err)
	}
	return n
}

func (k kind) create(name string, edits ...func(node)) node {
	k.t.Helper()
	n := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}}
	for _, edit := range edits {
		edit(n)
	}
	return k.check(k.nodes.Create(n))
}

func (k kind) edit(name string, edit func(node)) node {
	k.t.Helper()
	return k.check(k.nodes.Edit(keyOf(name), edit))
}

// get returns nil for an object that is gone.
func (k kind) get(name string) node {
	n, err := k.nodes.Get(keyOf(name))
	if err != nil {
		return nil
	}
	return n
}

// delete returns the terminating object, or nil if it went at once.
func (k kind) delete(name string, policy ...metav1.DeletionPropagation) node {
	k.t.Helper()
	var opts metav1.DeleteOptions
	if len(policy) > 0 {
		opts.PropagationPolicy = &policy[0]
	}
	k.check(nil, k.nodes.Delete(keyOf(name), opts))
	return k.get(name)
}

// removeByForce removes an object in spite of its finalizers.
func (k kind) removeByForce(name string) {
	k.t.Helper()
	if k.delete(name) != nil {
		k.edit(name, holding())
	}
}

func (r *fixture) terminating(name string, edits ...func(node)) node {
	r.create(name, slices.Insert(edits, 0, holding(ours))...)
	return r.delete(name)
}

// finalizer returns one for the fixture's own kind, whose events go to r.reasons.
func (r *fixture) finalizer(opts ...Option[node]) *Finalizer[node] {
	r.Helper()
	return r.finalizerFor(r.kind, opts...)
}

func (r *fixture) finalizerFor(k kind, opts ...Option[node]) *Finalizer[node] {
	r.Helper()
	f, err := New(ours, k.store, append(opts, WithObserver(func(_ context.Context, e Event[node]) {
		r.reasons = append(r.reasons, e.Reason)
	}))...)
	if err != nil {
		r.Fatal(err)
	}
	return f
}

// step logs its runs in r.ran, and returns the given results in turn and then nil.
func (r *fixture) step(name string, results ...error) Option[node] {
	return Step(name, func(context.Context, node) (err error) {
		r.ran = append(r.ran, name)
		if len(results) > 0 {
			err, results = results[0], results[1:]
		}
		return err
	})
}

// try reconciles with empty logs, and checks that the argument is left alone.
func (r *fixture) try(f *Finalizer[node], obj node) (Result, error) {
	r.Helper()
	r.requests, r.ran, r.reasons = nil, nil, nil
	before := obj.DeepCopy()
	got, res, err := f.Reconcile(background, obj)
	if got == obj {
		r.Error("Reconcile returned its argument")
	}
	same(r.T, "the argument", obj, before)
	return res, err
}

func (r *fixture) reconcile(f *Finalizer[node], obj node) Result {
	r.Helper()
	res, err := r.try(f, obj)
	if err != nil {
		r.Fatal(err)
	}
	return res
}

// before runs act ahead of the next request with the verb, once.
func (r *fixture) before(verb sim.Verb, act func()) {
	r.intercept = func(call sim.Call, do func() error) error {
		if call.Verb == verb {
			r.intercept = nil
			act()
		}
		return do()
	}
}

// failing makes every request with the verb, and the name if given, fail.
func (r *fixture) failing(verb sim.Verb, name string, err error) {
	r.intercept = func(call sim.Call, do func() error) error {
		if call.Verb == verb && (name == "" || call.Key.Name == name) {
			return err
		}
		return do()
	}
}

// sent checks the last reconcile's requests, each as "verb name".
func (r *fixture) sent(want ...string) {
	r.Helper()
	same(r.T, "requests", r.described(), want)
}

// sentAtMost checks that the last reconcile sent no more than these, in any order.
func (r *fixture) sentAtMost(allowed ...string) {
	r.Helper()
	left := slices.Clone(allowed)
	for _, request := range r.described() {
		at := slices.Index(left, request)
		if at < 0 {
			r.Errorf("sent %q, want at most %q", r.described(), allowed)
			return
		}
		left = slices.Delete(left, at, at+1)
	}
}

func (r *fixture) described() (requests []string) {
	for _, call := range r.requests {
		if call.Verb == sim.List {
			requests = append(requests, "list")
		} else {
			requests = append(requests, string(call.Verb)+" "+call.Key.Name)
		}
	}
	return requests
}

// count returns how many of the last reconcile's requests had the verb.
func (r *fixture) count(verb sim.Verb) (n int) {
	for _, call := range r.requests {
		if call.Verb == verb {
			n++
		}
	}
	return n
}

func (r *fixture) hasFinalizers(name string, want ...string) {
	r.Helper()
	n := r.get(name)
	if n == nil {
		r.Fatalf("%s is gone", name)
	}
	same(r.T, name+"'s finalizers", n.Finalizers, want)
}

func (r *fixture) isGone(name string) {
	r.Helper()
	if n := r.get(name); n != nil {
		r.Errorf("%s still exists, with %v", name, n.Finalizers)
	}
}

func same[V any](t *testing.T, what string, got, want V) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.IgnoreUnexported(Result{})); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func fieldLink(policy Policy) Link[node] {
	return Link[node]{Annotation: parentKey, ParentFinalizer: ours, Policy: policy,
		ParentName: func(n node) string { return n.Data["parent"] }}
}

func ownerLink(policy Policy) Link[node] {
	return Link[node]{Annotation: parentKey, ParentFinalizer: ours, Policy: policy,
		Owner: schema.GroupKind{Group: "example.com", Kind: "Node"}}
}

// A treeFixture has a Finalizer that waits for children, cleans up and releases.
type treeFixture struct {
	*fixture
	relation *Relation[node, node]
	fin      *Finalizer[node]
	enqueued []string
}

func newTreeFixture(t *testing.T, link Link[node], opts ...Option[node]) *treeFixture {
	r := &treeFixture{fixture: newFixture(t)}
	r.relation = Relate(r.store, r.store, link)
	r.fin = r.finalizer(append(opts, r.relation.WaitForChildren(), r.step("clean"),
		r.relation.Release(func(_ context.Context, parent, child node) error {
			r.ran = append(r.ran, child.Name+" to "+parent.Name)
			return nil
		}))...)
	return r
}

func (r *treeFixture) watch() *sim.Informer[node] {
	return r.nodes.Informer(r.relation.Handler(func(key types.NamespacedName) { r.enqueued = append(r.enqueued, key.Name) }))
}

// createProvisioned creates an object and takes it to Proceed.
func (r *treeFixture) createProvisioned(name string, edits ...func(node)) node {
	r.Helper()
	if res := r.reconcile(r.fin, r.create(name, edits...)); !res.Proceed {
		r.Fatalf("%s may not proceed: %+v", name, res)
	}
	return r.get(name)
}

// reconcileNamed reconciles the object as it is now.
func (r *treeFixture) reconcileNamed(name string) Result {
	r.Helper()
	return r.reconcile(r.fin, r.get(name))
}

// settle reconciles every object, and collects garbage, until nothing changes.
func (r *treeFixture) settle() {
	r.Helper()
	for writes := -1; writes != len(r.server.History()); r.server.CollectGarbage() {
		writes = len(r.server.History())
		for _, n := range r.nodes.All() {
			r.reconcile(r.fin, n)
		}
	}
}

// stopClock gives the fixture's stores a fake clock.
func (r *fixture) stopClock() *testclock.FakeClock {
	clock := testclock.NewFakeClock(time.Now())
	r.clock = clock
	return clock
}
