package finalizer

import (
	"context"
	"flag"
	"log"
	"maps"
	"os"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"pgregory.net/rapid"

	"github.com/safereconcile/safereconcile/internal/sim"
)

func TestMain(m *testing.M) {
	// A fixed seed by default; -rapid.seed still overrides it.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		log.Fatal(err)
	}
	os.Exit(m.Run())
}

// The model is a cloud in which users attach keys. Whatever is attached must
// exist and be held, at every moment. At rest, with no help but the handlers'
// wake-ups, exactly the keys in use are held and every user that can be is provisioned.
func TestHoldsUnderAnyInterleaving(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newHoldModel(t)
		t.Repeat(map[string]func(*rapid.T){
			"": m.checkAttached, "act": m.act, "act again": m.act, "act once more": m.act,
			"work": m.work, "work again": m.work, "work once more": m.work, "hand over": m.handOver, "rest": m.rest,
		})
		m.rest(t)
		for _, name := range modelUsers {
			_ = m.users.Delete(keyOf(name), metav1.DeleteOptions{})
		}
		m.rest(t)
		if len(m.users.All()) > 0 || len(m.attached) > 0 {
			t.Fatalf("users are left: %v, attached to %v", m.users.All(), m.attached)
		}
	})
}

var modelUsers, modelKeys = []string{"u1", "u2"}, []string{"k1", "k2"}

type holdModel struct {
	t           *rapid.T
	users, keys *sim.Kind[node]
	// attached has the UIDs of the keys that each user's resource is using.
	attached map[types.UID]sets.Set[types.UID]
	forced   sets.Set[types.UID] // Users that were removed without cleanup.

	hold                 *Hold[node, node]
	fin                  *Finalizer[node]
	userCache, usedCache *sim.Informer[node]
	handlerWatch         *sim.Informer[node] // Handlers run apart from the cache that reconciles read.
	dueUsers, dueKeys    sets.Set[string]

	busy     sets.Set[string]
	faults   bool
	crashed  bool
	listing  bool
	inFlight []func() error // Requests that timed out and may still take effect.
}

func newHoldModel(t *rapid.T) *holdModel {
	server := sim.New()
	server.SetPageSize(1)
	// In the core group, edits do not raise the generation.
	group := rapid.SampledFrom([]string{"example.com", ""}).Draw(t, "group")
	m := &holdModel{
		t:        t,
		users:    sim.NewKind[node](server, schema.GroupVersionKind{Group: group, Version: "v1", Kind: "User"}),
		keys:     sim.NewKind[node](server, schema.GroupVersionKind{Version: "v1", Kind: "Key"}),
		attached: map[types.UID]sets.Set[types.UID]{}, forced: sets.New[types.UID](), busy: sets.New[string](),
	}
	server.SetHook(m.aroundRequest)
	for _, name := range modelKeys {
		_, _ = m.keys.Create(blankNode(name))
	}
	m.start()
	return m
}

func blankNode(name string, edits ...func(node)) node {
	n := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}}
	for _, edit := range edits {
		edit(n)
	}
	return n
}

func (m *holdModel) start() {
	users := TypedStore(m.users.Client)
	m.hold = NewHold(holdName, users, TypedStore(m.keys.Client), usesOf)
	var err error
	m.fin, err = New(ours, users, m.hold.Acquire(), WithScope(isUnclassed), Step("detach", func(_ context.Context, user node) error {
		if m.fails() {
			return errBoom
		}
		delete(m.attached, user.UID)
		return nil
	}))
	if err != nil {
		m.t.Fatal(err)
	}
	m.dueUsers, m.dueKeys, m.crashed = sets.New[string](), sets.New[string](), false
	wakeUser := func(key types.NamespacedName) { m.dueUsers.Insert(key.Name) }
	userHandler, usedHandler := m.hold.Handlers(wakeUser, func(key types.NamespacedName) { m.dueKeys.Insert(key.Name) })
	// The controller's own filter passes only new objects, edits of the spec and deletions.
	filtered := cache.ResourceEventHandlerFuncs{
		AddFunc: func(obj any) { wakeUser(refTo(obj.(node)).key) },
		UpdateFunc: func(before, after any) {
			if old, user := before.(node), after.(node); old.UID != user.UID || isTerminating(user) || !maps.Equal(old.Data, user.Data) || isUnclassed(old) != isUnclassed(user) {
				wakeUser(refTo(user).key)
			}
		},
	}
	m.userCache, m.handlerWatch, m.usedCache = m.users.Informer(filtered), m.users.Informer(userHandler), m.keys.Informer(usedHandler)
}

func (m *holdModel) chance(in int, label string) bool {
	return m.faults && rapid.IntRange(1, in).Draw(m.t, label) == in
}

func (m *holdModel) fails() bool { return m.crashed || m.chance(6, "the cloud fails") }

func (m *holdModel) aroundRequest(call sim.Call, do func() error) error {
	if m.crashed {
		return errBoom
	}
	wasListing := m.listing
	m.listing = wasListing || call.Verb == sim.List
	defer func() { m.listing = wasListing }()
	for m.chance(4, "meanwhile") {
		m.act(m.t)
		m.reconcileAny()
	}
	if m.chance(12, "the request fails") {
		switch rapid.IntRange(0, 3).Draw(m.t, "how") {
		case 1:
			_ = do()
		case 2:
			if call.Kind == "Key" && call.Verb == sim.Patch {
				m.inFlight = append(m.inFlight, do)
			}
		case 3:
			m.crashed = true
		}
		return errBoom
	}
	err := do()
	m.checkAttached(m.t)
	return err
}

// act is whatever can happen outside the controller.
func (m *holdModel) act(t *rapid.T) {
	user, key := rapid.SampledFrom(modelUsers).Draw(t, "user"), rapid.SampledFrom(modelKeys).Draw(t, "key")
	refs := using(rapid.SampledFrom([][]string{{key}, {key}, modelKeys, nil}).Draw(t, "refs")...)
	switch rapid.SampledFrom([]string{
		"edit", "edit", "edit", "create", "create", "preset", "delete", "leave", "return", "force", "restore", "create key", "delete key",
		"user event", "user event", "handler event", "key event", "catch up", "relist", "late request",
	}).Draw(t, "action") {
	case "edit":
		_, _ = m.users.Edit(keyOf(user), refs)
	case "create":
		_, _ = m.users.Create(blankNode(user, refs))
	case "preset":
		_, _ = m.users.Create(blankNode(user, refs, holding(ours)))
	case "delete":
		_ = m.users.Delete(keyOf(user), metav1.DeleteOptions{})
	case "leave":
		_, _ = m.users.Edit(keyOf(user), ofClass("other"))
	case "return":
		_, _ = m.users.Edit(keyOf(user), ofClass(""))
	case "force":
		m.removeByForce(user)
	case "restore":
		if backup := m.removeByForce(user); backup != nil {
			_, _ = m.users.Create(blankNode(user, func(n node) { n.Finalizers, n.Annotations, n.Data = backup.Finalizers, backup.Annotations, backup.Data }))
		}
	case "create key":
		_, _ = m.keys.Create(blankNode(key))
	case "delete key":
		_ = m.keys.Delete(keyOf(key), metav1.DeleteOptions{})
	case "user event":
		m.userCache.Deliver()
	case "handler event":
		m.userCache.Sync() // A handler never runs ahead of the cache.
		m.handlerWatch.Deliver()
	case "key event":
		m.usedCache.Deliver()
	case "catch up":
		m.sync()
	case "relist":
		m.userCache.Relist()
		m.handlerWatch.Relist()
		m.usedCache.Relist()
	case "late request":
		m.landRequests()
	}
}

func (m *holdModel) landRequests() {
	for _, do := range m.inFlight {
		_ = do()
	}
	m.inFlight = nil
}

func (m *holdModel) removeByForce(name string) node {
	user, err := m.users.Get(keyOf(name))
	if err != nil {
		return nil
	}
	m.forced.Insert(user.UID)
	delete(m.attached, user.UID)
	_, _ = m.users.Edit(keyOf(name), holding())
	_ = m.users.Delete(keyOf(name), metav1.DeleteOptions{})
	return user
}

func (m *holdModel) sync() bool {
	return slices.Contains([]bool{m.userCache.Sync(), m.handlerWatch.Sync(), m.usedCache.Sync()}, true)
}

func (m *holdModel) work(*rapid.T) {
	m.faults = true
	m.reconcileAny()
	if m.faults = false; m.crashed {
		m.start()
	}
}

// handOver releases a key while the next user, whom the handler has yet to see, may come at any request.
func (m *holdModel) handOver(t *rapid.T) {
	_, _ = m.users.Edit(keyOf("u1"), using("k1"))
	_, _ = m.users.Edit(keyOf("u2"), using())
	m.rest(t)
	_ = m.users.Delete(keyOf("u1"), metav1.DeleteOptions{})
	m.sync()
	m.reconcileUser("u1")
	m.sync()
	_, _ = m.users.Create(blankNode("u2"))
	arrival := rapid.IntRange(0, 3).Draw(t, "requests before the next user")
	inner := m.hold.inner
	patch, list := inner.used.Patch, inner.users.List
	next := func() {
		if arrival--; arrival == -1 {
			_, _ = m.users.Edit(keyOf("u2"), using("k1"))
			m.userCache.Sync()
			m.reconcileUser("u2")
		}
	}
	inner.used.Patch = func(ctx context.Context, key types.NamespacedName, data []byte) (Object, error) {
		next()
		return patch(ctx, key, data)
	}
	inner.users.List = func(ctx context.Context, namespace string, opts metav1.ListOptions) (runtime.Object, error) {
		next()
		return list(ctx, namespace, opts)
	}
	m.reconcileKey("k1")
	inner.used.Patch, inner.users.List = patch, list
}

func (m *holdModel) reconcileAny() {
	name := rapid.SampledFrom(slices.Concat(modelUsers, modelKeys)).Draw(m.t, "reconcile")
	switch {
	case m.busy.Has(name):
	case slices.Contains(modelUsers, name):
		m.reconcileUser(name)
	case !m.listing: // It would wait for the list that it has interrupted.
		m.reconcileKey(name)
	}
}

func (m *holdModel) reconcileKey(name string) {
	m.busy.Insert(name)
	defer m.busy.Delete(name)
	m.dueKeys.Delete(name)
	if res, err := m.hold.Reconcile(background, keyOf(name)); err != nil || res.RequeueAfter > 0 {
		m.dueKeys.Insert(name)
	}
}

func (m *holdModel) reconcileUser(name string) {
	m.busy.Insert(name)
	defer m.busy.Delete(name)
	m.dueUsers.Delete(name)
	cached, found := m.userCache.Get(keyOf(name))
	if !found {
		return
	}
	user, res, err := m.fin.Reconcile(background, cached)
	if res.Proceed {
		if err = m.provision(user); err == nil {
			_, err = m.fin.Provisioned(background, user)
		}
	}
	if err != nil {
		m.dueUsers.Insert(name)
	}
}

func (m *holdModel) provision(user node) error {
	if m.forced.Has(user.UID) {
		return nil
	}
	wanted := sets.New[types.UID]()
	for _, key := range usesOf(user) {
		used, err := m.keys.Get(key)
		if err != nil {
			m.t.Fatalf("%s may proceed without %s", user.Name, key)
		}
		wanted.Insert(used.UID)
	}
	if m.attached[user.UID] = wanted.Union(m.attached[user.UID]); m.fails() {
		return errBoom // Before it could detach the others.
	}
	m.attached[user.UID] = wanted
	return nil
}

func (m *holdModel) heldKeys() sets.Set[types.UID] {
	held := sets.New[types.UID]()
	for _, key := range m.keys.All() {
		if slices.Contains(key.Finalizers, holdName) {
			held.Insert(key.UID)
		}
	}
	return held
}

func (m *holdModel) checkAttached(t *rapid.T) {
	for user, keys := range m.attached {
		if !m.heldKeys().IsSuperset(keys) {
			t.Fatalf("user %s has %v attached, and the keys are %v", user, sets.List(keys), m.keys.All())
		}
	}
}

func (m *holdModel) rest(t *rapid.T) {
	m.landRequests()
	for quiet, rounds := 0, 0; quiet < 2; rounds++ {
		if quiet++; m.sync() || len(m.dueUsers) > 0 {
			quiet = 0
		}
		if rounds > 50 {
			t.Fatalf("no rest: users %v, keys %v", m.users.All(), m.keys.All())
		}
		for _, name := range sets.List(m.dueUsers) {
			m.reconcileUser(name)
		}
		for _, name := range sets.List(m.dueKeys) {
			m.reconcileKey(name)
		}
	}

	mayBeHeld := sets.New[types.UID]()
	for _, user := range m.users.All() {
		if !isUnclassed(user) {
			if len(user.Finalizers)+len(user.Annotations) > 0 || m.attached[user.UID] != nil {
				t.Fatalf("%v has left, and has %v attached", user, m.attached[user.UID])
			}
			continue
		}
		wanted, waits := sets.New[types.UID](), false
		for _, key := range usesOf(user) {
			if used, err := m.keys.Get(key); err != nil || isTerminating(used) && !slices.Contains(m.hold.Held(user), key) {
				waits = true
			} else {
				wanted.Insert(used.UID)
			}
		}
		if !waits && !wanted.Equal(m.attached[user.UID]) {
			t.Fatalf("%v is not provisioned: it has %v attached", user, m.attached[user.UID])
		}
		mayBeHeld = mayBeHeld.Union(wanted)
		for _, key := range m.hold.Held(user) {
			if used, err := m.keys.Get(key); err == nil && waits {
				mayBeHeld.Insert(used.UID)
			}
		}
	}
	// A terminating key may keep a mark, which goes with the hold.
	marked := func(key node) bool { return key.Annotations[markKey] != "" && !isTerminating(key) }
	if !mayBeHeld.IsSuperset(m.heldKeys()) || slices.ContainsFunc(m.keys.All(), marked) {
		t.Fatalf("a hold or a mark is left on %v; the users are %v", m.keys.All(), m.users.All())
	}
}
