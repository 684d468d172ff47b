// Package ctrlruntime runs a [finalizer.Finalizer] in a controller-runtime or
// kubebuilder controller. You write what creates and what deletes, and no Reconcile:
//
//	// +kubebuilder:rbac:groups=example.com,resources=buckets,verbs=get;list;watch;patch
//	// +kubebuilder:rbac:groups="",resources=events,verbs=create;patch
//
//	func (r *BucketReconciler) SetupWithManager(mgr ctrl.Manager) error {
//		fin, err := finalizer.New("example.com/cleanup", ctrlruntime.Store(mgr, &v1.Bucket{}),
//			finalizer.Step("delete-bucket", r.deleteBucket))
//		if err != nil {
//			return err
//		}
//		return ctrlruntime.Complete(ctrl.NewControllerManagedBy(mgr).For(&v1.Bucket{}), fin, r.provision)
//	}
//
//	func (r *BucketReconciler) provision(ctx context.Context, bucket *v1.Bucket) (ctrl.Result, error)
//	func (r *BucketReconciler) deleteBucket(ctx context.Context, bucket *v1.Bucket) error
//
// provision runs only once the finalizer is stored, and the finalizer is removed
// only once deleteBucket has succeeded. The package works with controller-runtime
// v0.19 and later.
//
// [WithCondition] keeps a Ready condition for you. [Reconciler] returns the same
// reconciler without a manager, for a unit test.
//
// # Why an object waits
//
// An object may wait for a parent, for something that it uses, for a pause to end, or
// for its cleanup. It also waits if provision returns [finalizer.NotYet]. [Complete]
// shows each wait in three ways:
//
//   - A log line and an Event, whose reason is the [finalizer.Reason]. They are
//     repeated when the cause changes, and every 20 minutes while it lasts. Kubernetes
//     refuses new Events in a namespace that is being deleted.
//   - The gauge safereconcile_waiting_objects, with the labels kind and reason, in
//     controller-runtime's registry.
//   - A status condition, with [WithCondition].
//
// Any other error from provision is logged by controller-runtime. With a Ready or
// Available condition, it is also shown in these three ways.
//
// # Keeping your own Reconcile
//
// Call [finalizer.Finalizer.Reconcile] first in it, and add the Finalizer's
// handlers with [Watch]. Showing waits is then up to you. The repository's
// docs/migrating-from-controllerutil.md has recipes for a deferred patch helper,
// for a hold, for reconcile.AsReconciler, and for children in a second cluster.
package ctrlruntime
