// Package finalizer cleans up after Kubernetes objects before they are removed. The
// cleanup runs in a fixed order, and survives crashes and races. You write its steps:
//
//	fin, err := finalizer.New("example.com/cleanup", ctrlruntime.Store(mgr, &v1.Server{}),
//		finalizer.Step("stop-server", r.stopServer),
//		finalizer.Step("delete-disk", r.deleteDisk))
//	if err != nil {
//		return err
//	}
//	return ctrlruntime.Complete(ctrl.NewControllerManagedBy(mgr).For(&v1.Server{}), fin, r.provision)
//
// provision is your code that creates things. It is called for a Server only after the
// Server has the finalizer. When a Server is deleted, the steps run in order until all
// have succeeded. Then the finalizer is removed.
//
// The controller needs get, list, watch and patch on the resource itself. The finalizers
// subresource is not enough. Run the controller under leader election. Otherwise one
// replica could provision an object from its cache while another cleans it up.
//
//   - [NotYet] is what a step returns while it waits.
//   - [StepIf] is a step for some objects only, as under a retain policy.
//   - [WithScope] also cleans up an object that stops being yours.
//   - [WithPause] leaves an object alone for a while.
//   - [WithSkip] lets an object's owner abandon a cleanup that cannot succeed.
//
// # Objects that depend on each other
//
//	                    Relate                         NewHold
//	is for              a parent and its children      what an object uses
//	such as             a network and its subnets      a Secret, a security group
//	references          one, which cannot change       many, which can
//	the other object    has a Finalizer of yours       needs no controller
//	deleting that one   deletes or awaits children,    waits for its users
//	                    then runs its own steps
//
// A [Hold] is one more option for [New]. A [Relation] is one option on each side:
//
//	parentFin, err := finalizer.New(link.ParentFinalizer, parents, rel.WaitForChildren(), ...)
//	childFin, err := finalizer.New("example.com/child", children, rel.Admit(), ...) // Or rel.Release.
//
// # Guarantees
//
//   - An object is provisioned only after its finalizer is stored. It is not provisioned
//     after the controller has seen that it is being deleted.
//   - Steps run in the order given, starting from the first in every reconcile.
//   - Each step gets the object as the API server has it at that moment. A cached copy
//     may have an old retain policy, and what a step deletes cannot be brought back.
//   - The finalizer is removed only after all steps succeed in one reconcile, or
//     through [WithSkip]. No timeout or failed read removes it.
//   - A write never drops or reorders another owner's finalizer. It never changes a new
//     object of the same name, or re-creates a deleted one. Adding and removing the
//     finalizer do not conflict with status writes.
//   - The steps after [Relation.WaitForChildren] start only when no admitted child exists,
//     other than one that the parent or an ancestor holds.
//   - A child is deleted only while it names its parent.
//   - A held object is kept until all steps of its last user have succeeded.
//   - A panic in a step is an error for that object alone.
//   - No error satisfies apierrors.IsNotFound, so client.IgnoreNotFound cannot hide one.
//     errors.Is and errors.As reach the cause, unless that is an API status.
//
// # Limits
//
//   - Steps run at least once, even for an object that was never provisioned. They must
//     be idempotent. Package finalizertest checks that yours are.
//   - Kubernetes can remove an object just as it gets its first finalizer: see
//     [Finalizer.Handler].
//   - A terminal error from a step, such as reconcile.TerminalError, stops the
//     controller's retries. The finalizer then stays until the next event.
//   - Steps start when the deletion does, so a Pod's containers may still be running.
//     [NotYet] shows a step that waits for them.
//   - Result.Proceed costs no request, so it is only as recent as the object passed in.
//     Reconcile each key in one place at a time, from a cache that never goes back in time.
//   - A child that was never admitted knows its parent by name only. If another object
//     takes the name before the child is deleted, that object counts as the parent.
//   - Anyone who may patch an object can remove its finalizer, or edit the annotations
//     that relations and holds keep on it.
//
// The repository's docs/deletion-protocol.md and docs/holds.md say why this is safe and
// what is stored. docs/runbook.md helps with an object that is stuck.
//
// # With client-go, or your own Reconcile
//
// Wrap your client in a [Store]. Begin each reconcile with:
//
//	obj, res, err := fin.Reconcile(ctx, obj)
//	if err != nil || !res.Proceed {
//		return res.RequeueAfter, err // If res.Stuck(), show res.Message to the object's owner.
//	}
//	// Provision.
//
// Then add what ctrlruntime.Complete would have added:
//
//   - Always add [Finalizer.Handler] and [Finalizer.ReconcileGone].
//   - For a relation, add [Relation.Handler] and [Relation.ParentHandler]. Without them,
//     a waiting object polls every ten seconds.
//   - For a hold, add [Hold.Handlers], [Hold.Reconcile] and [Finalizer.Provisioned].
//     Without them, nothing is released.
package finalizer
