// Package finalizertest shows, in a unit test, whether your cleanup survives
// failed calls, crashes, stale caches and any order of deletion.
//
// Package finalizer runs steps at least once, so they must be idempotent, and a
// mistake shows only when a call fails at the wrong moment. The usual fake
// clients cannot help: they ignore UID preconditions, accept finalizers on
// terminating objects, or ignore finalizers altogether. This package has an
// in-memory API server that gets those right, and an explorer that tries the
// wrong moments for you. It needs no binaries.
//
//	err := finalizertest.Explore(func(w *finalizertest.World) {
//		cloud := newFakeCloud(w) // Each of its methods goes through w.Call.
//		disks := finalizertest.NewKind(w, diskKind, disk("a"), disk("b"))
//		w.OnStart(func() error {
//			fin, err := finalizer.New("example.com/cleanup", disks.Store(),
//				finalizer.Step("delete-disk", cloud.deleteDisk))
//			disks.Control(fin, cloud.createDisk)
//			return err
//		})
//		finalizertest.Invariant(w, "the cloud is empty", nil, cloud.disks)
//	})
//	if err != nil {
//		t.Fatal(err)
//	}
//
// # What is tried
//
// [Explore] first creates the objects, has them provisioned, makes each edit of
// [Kind.MayEdit], and deletes them in the order given. It repeats that for every
// request, step, provisioning and [World.Call] of that run, failing it once before
// and once after it takes effect, and restarting the controller. At each call that
// your own code makes it also tries a failure with no restart, a crash, after which
// no call can make up for the error, and the deletion of an object that such a crash
// left half provisioned.
//
// Then come random runs, drawn with rapid from fixed seeds. They mix failures
// and crashes with stale caches, repeated deliveries, broken watches, background,
// foreground and orphan deletions in any order, edits, objects that are created
// again under the same name, a second worker and another owner's finalizer, also in
// the middle of a reconcile. Every run ends by deleting whichever of the given
// objects are left, and those it has orphaned.
//
// # What is checked
//
//   - Each [Invariant] holds at the end.
//   - Children go before their parents: no finalizer is removed, and no step after
//     WaitForChildren runs, while a child that the parent has accepted exists. An
//     orphaned child and a parent that WithSkip lets go are exempt.
//   - Where a parent waits for children that have a finalizer, it has the
//     relation's Admit or Release, unless the Link has no Annotation.
//   - Nothing that is provisioned loses an object that it uses through a hold,
//     and no hold is left on an object that nothing uses.
//   - Everything drains: no object is left terminating.
//   - Every object in scope gets provisioned, in the runs that delete none until then.
//   - Other owners' finalizers survive, and no step or provisioning panics.
//   - A reconcile never acts on a new object that has the name of the one it was given.
//
// A failure is shrunk to as few objects and events as still break the rule, and
// told as a numbered story. It ends with a code for [WithReplay].
//
// # Limits
//
//   - Explore drives your steps and your provision function, not your reconciler:
//     package crashtest does that. It can fail only the calls that go through a
//     [Kind] or World.Call.
//   - It tries every single failure, but only samples combinations: success is
//     evidence, not proof. [WithSeeds] samples more.
//   - At most 50 objects may exist at once. The time grows with the square of
//     their number, and most bugs need no more than three.
//   - No delay is slept. A step that fails or waits counts as stuck after 50
//     tries, so a fake cloud should finish by count and not by clock. Timestamps
//     lie in 2024, so a deadline counted from one has always passed.
//   - A lazyinit guard pauses by the clock, so keep its builder out of World.Call.
//   - Provisioning that changes its object every time is run 50 times in each
//     run, which is slow.
//   - A call made after a crash fails and the context is cancelled, but your
//     function runs to its end.
//   - The object given to provision may be stale; reads through a Kind never are.
//     A second worker runs between steps and never inside one.
//   - An object may be deleted before it has the finalizer, but the race that
//     [finalizer.Finalizer.Handler] describes never happens.
//   - The server has no schemas, defaults, admission, namespaces as objects,
//     strategic merge patch or server-side apply.
package finalizertest
