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
// The long lists of type parameters stand for controller-runtime's own types,
// and the compiler infers them. The only one to write is [Watch]'s request type.
// The folders examples/ipam and examples/secrethold hold whole controllers.
package ctrlruntime
