package finalizer

import (
	"context"
	"errors"
	"flag"
	"log"
	"maps"
	"os"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"pgregory.net/rapid"

	"github.com/safereconcile/safereconcile/finalizer/internal/holdrecord"
	"github.com/safereconcile/safereconcile/finalizer/internal/record"
	"github.com/safereconcile/safereconcile/internal/sim"
)

func TestMain(m *testing.M) {
	// A fixed seed by default; -rapid.seed still overrides it.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		log.Fatal(err)
	}
	os.Exit(m.Run())
}

// The model is a cloud in which users attach keys and take room in a parent. At every
// moment, whatever is attached must exist and be held, and a parent must outlast
// whoever has room in it. At rest, with no help but the handlers' wake-ups, exactly the
// keys in use are held and every user that can be is provisioned.
func TestHoldsAndRelationsUnderAnyInterleaving(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t)
		t.Repeat(map[string]func(*rapid.T){
			"": m.checkAttached, "act": m.act, "act again": m.act, "act once more": m.act,
			"work": m.work, "work again": m.work, "work once more": m.work, "hand over": m.handOver, "rest": m.rest,
		})
		m.rest(t)
		for _, name := range modelUsers {
			_ = m.users.Delete(keyOf(name), metav1.DeleteOptions{})
		}
		for _, name := range modelParents {
			_ = m.parents.Delete(keyOf(name), metav1.DeleteOptions{})
		}
		m.rest(t)
		for _, name := range modelUsers { // One that has lost its history waits for a key that it cannot reach.
			if user, err := m.users.Get(keyOf(name)); err == nil && m.attached[user.UID] == nil {
				_, _ = m.users.Edit(keyOf(name), annotated("unused."+holdName, "k1,k2"))
			}
		}
		m.rest(t)
		if len(m.users.All())+len(m.parents.All())+len(m.attached)+len(m.room) > 0 {
			t.Fatalf("left are %v under %v, with %v attached and room in %v", m.users.All(), m.parents.All(), m.attached, m.room)
		}
	})
}

var modelUsers, modelKeys, modelParents = []string{"u1", "u2"}, []string{"ns/k1", "far/k2"}, []string{"p1", "p2"}

func modelKey(name string) types.NamespacedName { return usesOf(blankNode("", using(name)))[0] }

func blankKey(name string) node {
	return blankNode(modelKey(name).Name, inNamespace(modelKey(name).Namespace))
}

type model struct {
	t                    *rapid.T
	users, keys, parents *sim.Kind[node]
	policy               Policy
	// attached has the UIDs of the keys that each user's resource is using.
	attached   map[types.UID]sets.Set[types.UID]
	room       map[types.UID]types.UID // The parent in which each user has taken room.
	lastReason map[types.UID]Reason
	forced     sets.Set[types.UID] // Users that were removed without cleanup.

	hold                 *Hold[node, node]
	fin                  *Finalizer[node]
	userCache, usedCache *sim.Informer[node]
	handlerWatch         *sim.Informer[node] // Handlers run apart from the cache that reconciles read.
	dueUsers, dueKeys    sets.Set[string]
	parentFin            *Finalizer[node]
	parentCache          *sim.Informer[node]

	busy      sets.Set[string]
	faults    bool
	crashed   bool
	listing   bool
	onRequest func()
	inFlight  []func() error // Requests that timed out and may still take effect.
}

func newModel(t *rapid.T) *model {
	server := sim.New()
	server.SetPageSize(1)
	// In the core group, edits do not raise the generation.
	group := rapid.SampledFrom([]string{"example.com", ""}).Draw(t, "group")
	m := &model{
		t:          t,
		users:      sim.NewKind[node](server, schema.GroupVersionKind{Group: group, Version: "v1", Kind: "User"}),
		keys:       sim.NewKind[node](server, schema.GroupVersionKind{Version: "v1", Kind: "Key"}),
		parents:    sim.NewKind[node](server, schema.GroupVersionKind{Group: group, Version: "v1", Kind: "Parent"}),
		policy:     rapid.SampledFrom([]Policy{Block, DeleteAll}).Draw(t, "policy"),
		lastReason: map[types.UID]Reason{}, room: map[types.UID]types.UID{},
		attached: map[types.UID]sets.Set[types.UID]{}, forced: sets.New[types.UID](), busy: sets.New[string](),
	}
	server.SetHook(m.aroundRequest)
	for _, name := range modelKeys {
		_, _ = m.keys.Create(blankKey(name))
	}
	for _, name := range modelParents {
		_, _ = m.parents.Create(blankNode(name, holding(ours)))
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

func (m *model) start() {
	users := TypedStore(m.users.Client)
	m.hold = NewHold(holdName, users, TypedStore(m.keys.Client), usesOf)
	parents := TypedStore(m.parents.Client)
	relation := Relate(parents, users, fieldLink(m.policy))
	var userErr, parentErr error
	m.parentFin, parentErr = New(ours, parents, relation.WaitForChildren())
	m.fin, userErr = New(ours, users, m.hold.Acquire(), WithScope(isUnclassed), Step("detach", m.detach),
		relation.Release(func(_ context.Context, parent, user node) error {
			if m.room[user.UID] == parent.UID {
				delete(m.room, user.UID)
			}
			return nil
		}))
	if err := errors.Join(userErr, parentErr); err != nil {
		m.t.Fatal(err)
	}
	m.dueUsers, m.dueKeys, m.crashed = sets.New[string](), sets.New[string](), false
	wakeUser := func(key types.NamespacedName) { m.dueUsers.Insert(key.Name) }
	userHandler, usedHandler := m.hold.Handlers(wakeUser, func(key types.NamespacedName) { m.dueKeys.Insert(key.String()) })
	// The controller's own filter passes only new objects, edits of the spec and deletions.
	filtered := cache.ResourceEventHandlerFuncs{
		AddFunc: func(obj any) { wakeUser(refTo(obj.(node)).key) },
		UpdateFunc: func(before, after any) {
			if old, user := before.(node), after.(node); old.UID != user.UID || isTerminating(user) || !maps.Equal(old.Data, user.Data) || isUnclassed(old) != isUnclassed(user) {
				wakeUser(refTo(user).key)
			}
		},
	}
	m.userCache, m.handlerWatch, m.usedCache = m.users.Informer(filtered), m.users.Informer(userHandler, relation.Handler(func(types.NamespacedName) {})), m.keys.Informer(usedHandler)
	m.parentCache = m.parents.Informer(relation.ParentHandler(wakeUser))
}

// detach knows only the keys that Each gives it.
func (m *model) detach(ctx context.Context, user node) error {
	return m.hold.Each(ctx, user, func(_ context.Context, key types.NamespacedName) error {
		used, err := m.keys.Get(key)
		if err != nil || m.fails() {
			return errBoom
		}
		if m.attached[user.UID].Delete(used.UID).Len() == 0 {
			delete(m.attached, user.UID)
		}
		return nil
	})
}

func (m *model) chance(in int, label string) bool {
	return m.faults && rapid.IntRange(1, in).Draw(m.t, label) == in
}

func (m *model) fails() bool { return m.crashed || m.chance(6, "the cloud fails") }

func (m *model) aroundRequest(call sim.Call, do func() error) error {
	if m.crashed {
		return errBoom
	}
	if m.onRequest != nil {
		m.onRequest()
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
func (m *model) act(t *rapid.T) {
	user, key := rapid.SampledFrom(modelUsers).Draw(t, "user"), rapid.SampledFrom(modelKeys).Draw(t, "key")
	refs := using(rapid.SampledFrom([][]string{{key}, {key}, modelKeys, nil}).Draw(t, "refs")...)
	parent := rapid.SampledFrom(modelParents).Draw(t, "parent")
	in := func(n node) { n.Data["parent"] = parent }
	switch rapid.SampledFrom([]string{
		"move", "create parent", "delete parent", "parent event",
		"edit", "edit", "edit", "create", "create", "preset", "delete", "leave", "return", "force", "restore", "create key", "delete key",
		"user event", "user event", "handler event", "key event", "catch up", "relist", "late request",
	}).Draw(t, "action") {
	case "move":
		_, _ = m.users.Edit(keyOf(user), in)
	case "create parent":
		_, _ = m.parents.Create(blankNode(parent))
	case "delete parent":
		_ = m.parents.Delete(keyOf(parent), metav1.DeleteOptions{})
	case "parent event":
		m.parentCache.Deliver()
	case "edit":
		_, _ = m.users.Edit(keyOf(user), refs)
	case "create":
		_, _ = m.users.Create(blankNode(user, refs, in))
	case "preset":
		_, _ = m.users.Create(m.fin.Preset(blankNode(user, refs, in)))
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
		_, _ = m.keys.Create(blankKey(key))
	case "delete key":
		_ = m.keys.Delete(modelKey(key), metav1.DeleteOptions{})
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
		m.parentCache.Relist()
	case "late request":
		m.landRequests()
	}
}

func (m *model) landRequests() {
	for _, do := range m.inFlight {
		_ = do()
	}
	m.inFlight = nil
}

func (m *model) removeByForce(name string) node {
	user, err := m.users.Get(keyOf(name))
	if err != nil {
		return nil
	}
	m.forced.Insert(user.UID)
	delete(m.attached, user.UID)
	delete(m.room, user.UID)
	_, _ = m.users.Edit(keyOf(name), holding())
	_ = m.users.Delete(keyOf(name), metav1.DeleteOptions{})
	return user
}

func (m *model) sync() bool {
	return slices.Contains([]bool{m.userCache.Sync(), m.handlerWatch.Sync(), m.usedCache.Sync(), m.parentCache.Sync()}, true)
}

func (m *model) work(*rapid.T) {
	m.faults = true
	m.reconcileAny()
	if m.faults = false; m.crashed {
		m.start()
	}
}

// handOver releases a key while the next user, whom the handler has yet to see, may come at any request.
func (m *model) handOver(t *rapid.T) {
	_, _ = m.users.Edit(keyOf("u1"), using("k1"))
	_, _ = m.users.Edit(keyOf("u2"), using())
	m.rest(t)
	_ = m.users.Delete(keyOf("u1"), metav1.DeleteOptions{})
	m.sync()
	m.reconcileUser("u1")
	m.sync()
	_, _ = m.users.Create(blankNode("u2", using()))
	arrival := rapid.IntRange(0, 3).Draw(t, "requests before the next user")
	m.onRequest = func() {
		if arrival--; arrival == -1 {
			_, _ = m.users.Edit(keyOf("u2"), using("k1"))
			m.userCache.Sync()
			m.reconcileUser("u2")
		}
	}
	m.reconcileKey("ns/k1")
	m.onRequest = nil
}

func (m *model) reconcileAny() {
	name := rapid.SampledFrom(slices.Concat(modelUsers, modelUsers, modelKeys, modelParents)).Draw(m.t, "reconcile")
	switch {
	case m.busy.Has(name):
	case slices.Contains(modelUsers, name):
		m.reconcileUser(name)
	case m.listing: // It would wait for the list that it has interrupted.
	case slices.Contains(modelParents, name):
		m.reconcileParent(name)
	default:
		m.reconcileKey(name)
	}
}

func (m *model) reconcileKey(name string) {
	m.busy.Insert(name)
	defer m.busy.Delete(name)
	m.dueKeys.Delete(name)
	if res, err := m.hold.Reconcile(background, modelKey(name)); err != nil || res.RequeueAfter > 0 {
		m.dueKeys.Insert(name)
	}
}

func (m *model) reconcileParent(name string) {
	m.busy.Insert(name)
	defer m.busy.Delete(name)
	if cached, found := m.parentCache.Get(keyOf(name)); found {
		_, _, _ = m.parentFin.Reconcile(background, cached) // Every round of rest tries again.
	}
}

func (m *model) reconcileUser(name string) {
	m.busy.Insert(name)
	defer m.busy.Delete(name)
	m.dueUsers.Delete(name)
	cached, found := m.userCache.Get(keyOf(name))
	if !found {
		return
	}
	user, res, err := m.fin.Reconcile(background, cached)
	if m.lastReason[user.UID] = res.Reason; res.Proceed {
		if err = m.provision(user); err == nil {
			_, err = m.fin.Provisioned(background, user)
		}
	}
	if err != nil {
		m.dueUsers.Insert(name)
	}
}

func (m *model) provision(user node) error {
	if m.forced.Has(user.UID) {
		return nil
	}
	if name := user.Data["parent"]; name != "" {
		parent, err := m.parents.Get(keyOf(name))
		if err != nil {
			m.t.Fatalf("%s may proceed without its parent %s", user.Name, name)
		}
		m.room[user.UID] = parent.UID
	}
	wanted := sets.New[types.UID]()
	for _, key := range usesOf(user) {
		used, err := m.keys.Get(key)
		if err != nil {
			m.t.Fatalf("%s may proceed without %s", user.Name, key)
		}
		wanted.Insert(used.UID)
	}
	if len(wanted) > 0 {
		m.attached[user.UID] = wanted.Union(m.attached[user.UID])
	}
	if m.fails() {
		return errBoom // Before it could detach the others.
	}
	if m.attached[user.UID] = wanted; len(wanted) == 0 {
		delete(m.attached, user.UID)
	}
	return nil
}

func (m *model) heldKeys() sets.Set[types.UID] {
	held := sets.New[types.UID]()
	for _, key := range m.keys.All() {
		if slices.Contains(key.Finalizers, holdName) {
			held.Insert(key.UID)
		}
	}
	return held
}

func (m *model) checkAttached(t *rapid.T) {
	for user, uid := range m.room {
		if !slices.ContainsFunc(m.parents.All(), func(parent node) bool { return parent.UID == uid }) {
			t.Fatalf("user %s has room in %s, which is gone", user, uid)
		}
	}
	for user, keys := range m.attached {
		if !m.heldKeys().IsSuperset(keys) {
			t.Fatalf("user %s has %v attached, and the keys are %v", user, sets.List(keys), m.keys.All())
		}
	}
}

func (m *model) rest(t *rapid.T) {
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
		for _, name := range modelParents {
			m.reconcileParent(name)
		}
	}

	mayBeHeld := sets.New[types.UID]()
	for _, user := range m.users.All() {
		if m.mayLackHistory(user) && m.lastReason[user.UID] == ReferenceMissing && (isTerminating(user) || !isUnclassed(user)) {
			mayBeHeld = m.heldKeys() // Its cleanup waits for a key that it may have used.
			continue
		}
		if isTerminating(user) {
			t.Fatalf("%v is not cleaned up", user)
		}
		if !isUnclassed(user) {
			if len(user.Finalizers) > 0 || user.Annotations[holdName]+user.Annotations[parentKey] != "" || m.attached[user.UID] != nil {
				t.Fatalf("%v has left, and has %v attached", user, m.attached[user.UID])
			}
			continue
		}
		wanted, waits := sets.New[types.UID](), m.isRefusedByParent(user)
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
		if waits {
			mayBeHeld = mayBeHeld.Union(m.uidsOf(m.hold.Held(user)))
		}
	}
	// A terminating key may keep a mark, which goes with the hold.
	marked := func(key node) bool { return key.Annotations[markKey] != "" && !isTerminating(key) }
	if !mayBeHeld.IsSuperset(m.heldKeys()) || slices.ContainsFunc(m.keys.All(), marked) {
		t.Fatalf("a hold or a mark is left on %v; the users are %v", m.keys.All(), m.users.All())
	}
}

func (m *model) mayLackHistory(user node) bool {
	stored, isOwn, _ := holdrecord.Read(user, holdName)
	return !isOwn || slices.ContainsFunc(stored.Held, func(held holdrecord.Ref) bool { return held.UID == holdrecord.Presumed })
}

func (m *model) uidsOf(keys []types.NamespacedName) sets.Set[types.UID] {
	uids := sets.New[types.UID]()
	for _, key := range keys {
		if used, err := m.keys.Get(key); err == nil {
			uids.Insert(used.UID)
		}
	}
	return uids
}

func (m *model) isRefusedByParent(user node) bool {
	name := user.Data["parent"]
	if admission, admitted := record.Read(user, parentKey); admitted {
		return admission.ParentName != name
	}
	parent, err := m.parents.Get(keyOf(name))
	return name != "" && (err != nil || isTerminating(parent))
}
