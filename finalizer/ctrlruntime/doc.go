// Package ctrlruntime connects package finalizer to controller-runtime without
// importing it, so that it works with the version you have.
//
//	store := ctrlruntime.ManagerStore(mgr, client.RawPatch, &v1.Subnet{}, &v1.SubnetList{})
//	fin, err := finalizer.New("example.com/cleanup", store, finalizer.Step("delete-routes", r.deleteRoutes))
//	...
//	err = ctrl.NewControllerManagedBy(mgr).For(&v1.Subnet{}).
//		WatchesRawSource(ctrlruntime.Watch[ctrl.Request](mgr.GetCache(), &v1.Subnet{}, fin.Handler)).
//		Complete(r)
//
// That watch is one half of the defence against a delete that outruns the first
// finalizer. The other is in Reconcile, in place of client.IgnoreNotFound:
//
//	if err := r.Get(ctx, req.NamespacedName, subnet); apierrors.IsNotFound(err) {
//		res, err := fin.ReconcileGone(ctx, req.NamespacedName)
//		return ctrl.Result{RequeueAfter: res.RequeueAfter}, err
//	} else if err != nil {
//		return ctrl.Result{}, err
//	}
//
// reconcile.AsReconciler drops such requests before your code sees them.
//
// The long lists of type parameters stand for controller-runtime's own types,
// and the compiler infers them. The only one to write is [Watch]'s request type.
// The folders examples/ipam and examples/secrethold hold whole controllers.
package ctrlruntime
