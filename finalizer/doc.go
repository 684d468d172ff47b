// Package finalizer cleans up after Kubernetes objects before they are deleted,
// in a fixed order and in spite of crashes and races. You write the cleanup steps:
//
//	fin, err := finalizer.New("example.com/cleanup", ctrlruntime.Store(mgr, &v1.Server{}),
//		finalizer.Step("stop-server", r.stopServer),
//		finalizer.Step("delete-disk", r.deleteDisk))
//	if err != nil {
//		return err
//	}
//	return ctrlruntime.Complete(ctrl.NewControllerManagedBy(mgr).For(&v1.Server{}), fin, r.provision)
//
// Each Server gets the finalizer before provision, your code that creates things,
// is called for it. When it is deleted, the steps run in order until all have
// succeeded, and then the finalizer is removed. The controller needs get, list,
// watch and patch on the resource itself; its finalizers subresource is not enough.
//
// A step returns [NotYet] while it waits. [StepIf] is a step for some objects only,
// as under a retain policy. [WithScope] also cleans up an object that stops being
// yours, [WithPause] leaves one alone for a while, and [WithSkip] offers a way out
// of a cleanup that cannot succeed.
//
// # Objects that depend on each other
//
//	                    Relate                         NewHold
//	for                 a parent and its children      what an object uses
//	such as             a network and its subnets      a Secret, a security group
//	references          one, which cannot change       many, which can
//	the other object    has a Finalizer of yours       needs no controller
//	deleting that one   deletes or awaits children,    waits for its users
//	                    then runs its own steps
//
// A [Hold] is one more option:
//
//	secrets := finalizer.NewHold("example.com/used-by-servers", servers, ctrlruntime.Store(mgr, &corev1.Secret{}), secretsOf)
//	fin, err := finalizer.New("example.com/cleanup", servers, secrets.Acquire(), ...)
//
// A [Relation] is one on each side. A child is admitted, and so may be provisioned,
// once its parent is certain to wait for it:
//
//	parentFin, err := finalizer.New(link.ParentFinalizer, parents, rel.WaitForChildren(), ...)
//	childFin, err := finalizer.New("example.com/child", children, rel.Admit(), ...) // Or rel.Release.
//
// The parents' controller needs list and watch on the children. Unless the [Policy]
// is Block, it needs get and delete too. It needs patch if a child can have a second owner.
// The children's controller needs get, list and watch on the parents.
//
// # Guarantees
//
//   - An object is provisioned only once its finalizer is stored, and not after
//     the controller has seen that it is being deleted.
//   - Steps run in the order given, from the first in every reconcile. Each gets the
//     object as the API server has it just then, with the same UID and the finalizer.
//     controller-runtime advises against such reads, but a cached copy may have an
//     old retain policy, and what a step deletes cannot be brought back.
//   - The finalizer is removed only after all steps succeed in one reconcile, or
//     through [WithSkip]. No timeout or failed read removes it.
//   - A write never drops or reorders another owner's finalizer, touches a new
//     object of the same name or re-creates a deleted one. Adding and removing the
//     finalizer do not conflict with status writes.
//   - The steps after WaitForChildren start only when every admitted child is gone.
//     A child is deleted only while it names that parent, and with the propagation
//     that the garbage collector would use.
//   - A held object stays until all steps of its last user have succeeded.
//   - A panic in a step is an error for that object alone.
//   - No error satisfies apierrors.IsNotFound, so client.IgnoreNotFound cannot
//     hide one. errors.Is and errors.As reach the cause, except for an API status.
//
// # Limits
//
//   - Steps run at least once, also for an object that was never provisioned, and
//     must be idempotent. Package finalizertest checks that yours are.
//   - Kubernetes can remove an object just as it gets its first finalizer: see
//     [Finalizer.Handler].
//   - A step's terminal error, such as reconcile.TerminalError, stops the
//     controller's retries and so leaves the finalizer until the next event.
//   - Steps start when deletion does, which for a Pod is while its containers still
//     run. To wait for them, return NotYet until its phase is Succeeded or Failed.
//   - Proceed costs no request, so it is as old as the object passed in. Reconcile
//     each key in one place at a time, from a cache that does not go back in time.
//   - A child that was never admitted knows its parent by name only. Another object
//     that takes the name before the child is deleted counts as the parent.
//   - Anyone who may patch an object can remove its finalizer or edit the
//     annotations that relations and holds keep on it.
//
// The repository's docs/deletion-protocol.md and docs/holds.md say why this is safe,
// what is stored and what else limits relations and holds. docs/runbook.md is for
// an object that is stuck.
//
// # With client-go, or your own Reconcile
//
// A [Store] wraps the client that you have. Begin each reconcile with:
//
//	obj, res, err := fin.Reconcile(ctx, obj)
//	if err != nil || !res.Proceed {
//		return res.RequeueAfter, err // If res.Stuck(), show res.Message to the object's owner.
//	}
//	// Provision.
//
// Then add what ctrlruntime.Complete would have:
//
//   - always, [Finalizer.Handler] and [Finalizer.ReconcileGone];
//   - for a relation, [Relation.Handler] and [Relation.ParentHandler], without which
//     whoever waits polls every ten seconds;
//   - for a hold, [Hold.Handlers], [Hold.Reconcile] and [Finalizer.Provisioned],
//     without which nothing is released.
package finalizer
