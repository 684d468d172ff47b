// Package finalizer cleans up after Kubernetes objects in a fixed order, with
// children before their parents, under any deletion, crash or race.
//
// A finalizer written by hand tends to provision before it is stored, overwrite
// other owners' entries, clean up a namesake from a stale cache, and release a
// parent whose children still need it. This package does that part. You write
// the steps.
//
// # One object
//
//	fin, err := finalizer.New("example.com/cleanup", store,
//		finalizer.Step("stop-server", stopServer),
//		finalizer.Step("delete-disk", deleteDisk))
//
// Then, first thing in each reconcile:
//
//	obj, res, err := fin.Reconcile(ctx, obj)
//	if err != nil || !res.Proceed {
//		return ctrl.Result{RequeueAfter: res.RequeueAfter}, err
//	}
//	// Provision.
//
// A delete can outrun an object's first finalizer. To clean up then too, do both
// of these, since neither works alone:
//
//	informer.AddEventHandler(fin.Handler(queue.Add)) // At start-up; or ctrlruntime.Watch.
//	res, err := fin.ReconcileGone(ctx, key)          // In place of ignoring NotFound.
//
// A [Store] wraps the client you have in one line. It needs the verbs get and
// patch on the resource itself; the finalizers subresource is not enough.
//
// # Parents and children
//
// [Relate] ties two kinds, or one kind to itself, by a field or by
// ownerReferences. Wire all three of its parts:
//
//	parentFin, err := finalizer.New(link.ParentFinalizer, parents, rel.WaitForChildren(), ...)
//	childFin, err := finalizer.New("example.com/child", children, rel.Admit(), ...) // Or rel.Release.
//	childInformer.AddEventHandler(rel.Handler(parentQueue.Add))
//
// Without [Relation.Admit], a new child can be provisioned under a parent that
// has finished waiting. Without [Relation.Handler], a waiting parent polls.
//
// The parents' controller needs list on the children, and get and delete too
// unless the [Policy] is Block. The children's needs get on the parents.
//
// A Secret that cleanup depends on is a parent like any other: see the example.
//
// # Guarantees
//
//   - Proceed is true only once the finalizer is stored, and never for a
//     terminating object.
//   - Steps run in declared order, from the first on every pass, and only on a
//     live copy that has the same UID, is terminating and carries the finalizer.
//   - The finalizer is removed only after all steps succeed in one pass, or
//     through [WithSkip]. No timeout or failed read removes it.
//   - A write never drops or reorders another owner's finalizer, touches a
//     namesake, re-creates an object or conflicts with a status writer.
//   - The steps after WaitForChildren start only when every child that was
//     allowed to proceed is gone.
//   - A panic in a step is an error for that object alone.
//   - No error satisfies apierrors.IsNotFound, so client.IgnoreNotFound cannot
//     hide one. errors.Is and errors.As reach the cause, except for an API status.
//
// # Limits
//
//   - Steps run at least once, and must be idempotent. Package finalizertest
//     checks that yours are.
//   - A step's terminal error, such as reconcile.TerminalError, stops the
//     controller's retries and so leaves the finalizer until the next event.
//   - A delete that races an object's first finalizer can win although the write
//     succeeded. [Finalizer.Preset] rules that out for objects that you create.
//     For the rest, [Finalizer.ReconcileGone] runs the steps, but in no order with
//     other objects, perhaps without the status, and not across a crash.
//   - Proceed costs no request, so it is as old as the object passed in. Reconcile
//     each key in one place at a time, from a cache that does not go back in time.
//   - A child that was never admitted has only a name for its parent. A namesake
//     created before that child's deletion is taken for the parent.
//   - Anyone who may patch an object can remove its finalizer or edit its
//     admission annotation.
package finalizer
