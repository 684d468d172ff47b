// Package finalizertest shows, in a unit test, whether your cleanup survives
// failed calls, crashes, stale caches and any order of deletion.
//
// Package finalizer runs each step at least once, so steps must be idempotent. A
// mistake shows only when a call fails at the wrong moment. [Explore] tries those
// moments for you, on an in-memory API server that needs no binaries:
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
// The usual fake clients cannot do this. They ignore UID preconditions, accept new
// finalizers on terminating objects, or ignore finalizers altogether.
//
// # What is tried
//
// The first run creates the objects, has them provisioned, makes each edit of
// [Kind.MayEdit], and deletes the objects in the order given.
//
// Explore then repeats that run for each request, step, provisioning and [World.Call]
// in it. It fails the call once before and once after its effect, and restarts the
// controller. For each call that your own code makes, it also tries:
//
//   - a failure with no restart;
//   - a crash, after which no call can make up for the error;
//   - deleting the object that such a crash left half provisioned.
//
// Random runs from fixed seeds come last. They mix failures and crashes with stale
// caches, repeated reconciles, broken watches, edits, a second worker and another
// owner's finalizer. They delete objects in any order and with any propagation policy,
// and create them again under the same name. Most of this can also happen in the
// middle of a reconcile.
//
// Every run ends by deleting the given objects that are left, and any that it has orphaned.
//
// # What is checked
//
//   - Each [Invariant] holds at the end.
//   - Children go before their parents: no finalizer is removed, and no step after
//     WaitForChildren runs, while a child that the parent has admitted exists. An
//     orphaned child is exempt, and so is a parent whose cleanup WithSkip skips.
//   - If a parent waits for children that have a finalizer, that finalizer has the
//     relation's Admit or Release, unless the Link has no Annotation.
//   - Nothing that is provisioned loses an object that it uses through a hold,
//     and no hold is left on an object that nothing uses.
//   - Everything drains: no object is left terminating.
//   - Every object in scope gets provisioned, unless the run deletes objects early.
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
//   - A lazyinit guard waits in real time after a failed build, so keep its builder
//     out of World.Call.
//   - Provisioning that changes its object every time is run 50 times in each
//     run, which is slow.
//   - A call made after a crash fails and the context is cancelled, but your
//     function runs to its end.
//   - The object given to provision may be stale; reads through a Kind never are.
//     A second worker runs between steps and never inside one.
//   - An object may be deleted before it has the finalizer. It is never removed in spite
//     of the finalizer, as in the race that [finalizer.Finalizer.Handler] describes.
//   - The server has no schemas, defaults, admission, namespaces as objects,
//     strategic merge patch or server-side apply.
package finalizertest
