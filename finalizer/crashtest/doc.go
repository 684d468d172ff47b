// Package crashtest finds the bugs of a whole controller on a real API server. You write no assertions.
// [Sweep] crashes the controller at each of its writes, and checks that the result is always the same.
// [Vary] edits each field of a sample object, and checks that the result is that of an object created that way.
//
// The controller needs no change, and need not use this library. In a kubebuilder suite, cfg comes
// from envtest and t is GinkgoTB(). The suite must not start a manager of its own for this controller.
//
//	run := func(ctx context.Context, cfg *rest.Config, namespace string) error {
//		mgr, err := ctrl.NewManager(cfg, ctrl.Options{
//			Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}},
//			Metrics:    metricsserver.Options{BindAddress: "0"},
//			Controller: config.Controller{SkipNameValidation: ptr.To(true)},
//		})
//		if err != nil {
//			return err
//		}
//		r := &WidgetReconciler{Client: mgr.GetClient(), Cloud: cloud}
//		if err := r.SetupWithManager(mgr); err != nil {
//			return err
//		}
//		return mgr.Start(ctx)
//	}
//	w := &v1.Widget{ObjectMeta: metav1.ObjectMeta{Name: "w"}}
//	crashtest.Sweep(t, cfg, run, []crashtest.Stage{
//		crashtest.Create(w),
//		crashtest.Edit(w, func(w *v1.Widget) { w.Spec.Size = 2 }),
//		crashtest.Delete(w),
//	}, crashtest.WithOutside(cloud.Disks, cloud.Reset))
//
// Leave out [WithOutside] if the controller keeps nothing outside the cluster.
// Each stage must end as it does without faults. A controller
// that creates its disk before it adds its finalizer fails with:
//
//	crashtest: stage 1: crash and stay down before update widgets/w
//	  1. The scenario creates widgets/w.
//	  2. FAULT: the controller crashes before update widgets/w.
//	  3. The scenario edits widgets/w.
//	  4.   -spec.size=1  +spec.size=2
//	  5. The scenario deletes widgets/w.
//	  6. The controller starts again.
//	Result: in stage 3, the state differs (-without faults +with; 1 of 1 paths):
//	+ outside.w: ["1"]
//	If that is harmless, use WithIgnore; if the controller fixes it later, WithTimeout.
//	If something has leaked, see "Creating things exactly once" in safereconcile's docs/exactly-once.md.
//	To run this alone, add crashtest.WithReplay("stage 1: crash and stay down before update widgets/w")
//	To skip all that leads to it, add crashtest.WithSkip(
//		"stage 1: crash and stay down before update widgets/w",
//	)
//
// Vary takes the same run. It finds a field that is applied only at creation, a child that is not deleted, a panic
// or an endless update. A field that is never applied is only logged.
//
//	crashtest.Vary(t, cfg, run, w)
//
// [Calls] injects faults into the calls to your cloud too. [Binary] runs a controller that
// is a separate program. [Sweep] and [Vary] say what they try and compare.
//
// # The server
//
//   - It must be on loopback, unless you add [WithRemoteServer]. A tunnel from
//     localhost to a real cluster cannot be told apart.
//   - Each run has a fresh namespace and a newly started controller, whose config has no rate limit.
//   - Events and Leases get no faults and are not compared. After a crash the
//     controller's Leases are deleted, so leader election causes no wait.
//   - envtest has no garbage collector, so crashtest deletes the objects that Kubernetes
//     would. On envtest a deleted PersistentVolumeClaim or Namespace waits for ever for Kubernetes' own
//     finalizers, so it counts as gone. A controller that waits for its deletion needs kube-controller-manager.
//   - envtest runs no Pods, so no Deployment becomes ready. A scenario can set its status with [Edit].
//   - Objects that existed before the run are neither compared nor restored.
//
// # Limits
//
//   - What is wrong in the same way in every run passes, unless [WithCheck] or [Stage.Until] finds it.
//     A controller with no finalizer at all leaks in every run. Sweep only logs that, and Vary fails.
//   - Random values are not compared. Only [WithCheck] finds a password that differs
//     between a Secret and the cloud.
//   - A controller whose results depend on the time needs a fixed clock.
//   - A crash cannot clear a global variable, or stop a deferred function from calling a cloud
//     that neither uses [Calls] nor checks its context. With [Binary], a crash does both.
//   - Harm that comes after a pause, such as from a later requeue, may be missed: see [WithQuiet].
//   - Reads from the API server never fail, and two replicas never run at once.
package crashtest
