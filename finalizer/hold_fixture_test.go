package finalizer

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/internal/sim"
)

const (
	holdName = "example.com/used"
	markKey  = "releasing.example.com/used"
)

// using sets a node's references, each as name or namespace/name.
func using(refs ...string) func(node) {
	return func(n node) {
		if n.Data == nil {
			n.Data = map[string]string{}
		}
		n.Data["uses"] = strings.Join(refs, ",")
	}
}

func usesOf(n node) (keys []types.NamespacedName) {
	for _, name := range strings.FieldsFunc(n.Data["uses"], func(r rune) bool { return r == ',' }) {
		if name == "panic" {
			panic("refs is broken")
		}
		key := types.NamespacedName{Namespace: n.Namespace, Name: name}
		if namespace, name, qualified := strings.Cut(name, "/"); qualified {
			key = types.NamespacedName{Namespace: namespace, Name: name}
		}
		keys = append(keys, key)
	}
	return keys
}

// A holdFixture has nodes that use keys, and watches on both that lag until synced.
type holdFixture struct {
	*fixture
	keys                        kind
	opts                        []Option[node]
	hold                        *Hold[node, node]
	fin                         *Finalizer[node]
	userWatch, usedWatch        *sim.Informer[node]
	enqueuedUsers, enqueuedKeys []string
}

func newHoldFixture(t *testing.T, opts ...Option[node]) *holdFixture {
	r := &holdFixture{fixture: newFixture(t), opts: opts}
	r.keys = r.addKind("Key")
	r.restart()
	return r
}

func (r *holdFixture) restart() {
	r.hold = NewHold(holdName, r.store, r.keys.store, usesOf)
	r.fin = r.finalizer(append([]Option[node]{r.hold.Acquire(), r.step("clean")}, r.opts...)...)
	users, used := r.hold.Handlers(
		func(key types.NamespacedName) { r.enqueuedUsers = append(r.enqueuedUsers, key.Name) },
		func(key types.NamespacedName) { r.enqueuedKeys = append(r.enqueuedKeys, key.Name) })
	r.userWatch, r.usedWatch = r.nodes.Informer(users), r.keys.nodes.Informer(used)
}

// sync lets the watches catch up, and notes only what that enqueues.
func (r *holdFixture) sync() {
	r.enqueuedUsers, r.enqueuedKeys = nil, nil
	r.usedWatch.Sync()
	r.userWatch.Sync()
}

// reconcileNamed reconciles a user as it is now, with watches that are up to date.
func (r *holdFixture) reconcileNamed(name string) Result {
	r.Helper()
	r.sync()
	return r.reconcile(r.fin, r.get(name))
}

// provision takes a user through a pass that succeeds.
func (r *holdFixture) provision(name string) {
	r.Helper()
	if res := r.reconcileNamed(name); !res.Proceed {
		r.Fatalf("%s may not proceed: %+v", name, res)
	}
	r.check(r.fin.Provisioned(background, r.get(name)))
}

func (r *holdFixture) createProvisioned(name string, refs ...string) {
	r.Helper()
	r.create(name, using(refs...))
	r.provision(name)
}

func (r *holdFixture) deleteAndReconcile(name string) {
	r.Helper()
	r.delete(name)
	r.reconcileNamed(name)
}

// reconcileUsed reconciles a used object with the watches as they are.
func (r *holdFixture) reconcileUsed(name string) Result {
	r.Helper()
	r.requests = nil
	res, err := r.hold.Reconcile(background, keyOf(name))
	if err != nil {
		r.Fatal(err)
	}
	return res
}

// wantHeld lets the hold look at every key, and checks which keep it.
func (r *holdFixture) wantHeld(want ...string) {
	r.Helper()
	r.sync()
	for _, key := range r.keys.nodes.All() {
		if _, err := r.hold.Reconcile(background, refTo(key).key); err != nil {
			r.Fatal(err)
		}
	}
	var got []string
	for _, key := range r.keys.nodes.All() {
		if slices.Contains(key.Finalizers, holdName) {
			got = append(got, key.Name)
		}
		if mark, marked := key.Annotations[markKey]; marked && !isTerminating(key) {
			r.Errorf("%s is left with the mark %q", key.Name, mark)
		}
	}
	same(r.T, "held", got, want)
}

func (r *holdFixture) refused(res Result, reason Reason, words string) {
	r.Helper()
	if res.Proceed || res.Reason != reason || !strings.Contains(res.Message, words) {
		r.Errorf("got %+v, want %s with %q", res, reason, words)
	}
}
