// Package crashtest crashes your controller at each of its writes, on a real API
// server, and checks that it always comes to the same result.
//
// The controller stays as it is, and need not use this library. In a kubebuilder
// suite, cfg comes from envtest and t is GinkgoTB():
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
//		crashtest.Edit(w, func(w *v1.Widget) { w.Spec.Size = 20 }),
//		crashtest.Delete(w),
//	}, crashtest.WithOutside(cloud.Disks, cloud.Reset))
//
// You write no invariant: each stage must end as it does without faults. go test -v
// shows progress. A controller that creates its disk before it adds its finalizer fails with:
//
//	crashtest: stage 1: crash and stay down before update widgets/w
//	  1. The scenario creates widgets/w.
//	  2. FAULT: the controller crashes before update widgets/w.
//	  3. The scenario edits widgets/w.
//	  4. The scenario deletes widgets/w.
//	  5. The controller starts again.
//	Result: in stage 3, after 30s the state differs (-without faults +with; 1 of 1 paths):
//	  map[string]string{
//	+ 	"outside.w": "1",
//	  }
//	If that is harmless, use WithIgnore; if the controller mends it later, WithTimeout;
//	if the run without faults had not finished the stage, Stage.Until.
//	To run this alone, add crashtest.WithReplay("stage 1: crash and stay down before update widgets/w")
//
// # What is tried
//
// Each run has a fresh namespace, a newly started controller and one fault,
// injected in the transport of the controller's config. Each write is in turn
//
//   - refused with a 503;
//   - applied, with its reply lost;
//   - preceded by a crash, and followed by one: the controller's context ends, no
//     further request gets through, and it is started again;
//   - preceded by a crash that lasts until the scenario's next [Delete].
//
// In each stage, the watch of each kind that changes is held back while the others
// flow, and into later stages for as long as nothing is missing. Then its events arrive
// late, or the watch breaks and the controller sees only their sum. After a deletion,
// the break also takes in the next stage.
//
// # What is compared
//
// Runs are compared by the objects in their namespace, of the kinds that the
// scenario or the controller writes; by the objects that those create anywhere
// else, cluster-scoped ones included; and by [WithOutside]. All these objects are
// removed after each run.
//
// Left out are times, the order of lists, values that only trade places between
// objects, and whatever differs between runs without faults, such as UIDs and
// generated names. The number of such values still counts. [WithIgnore] leaves out
// more. A run in which the scenario went on without the controller may have skipped
// work, so it must only end with nothing extra.
//
// A run passes as soon as it rests in the expected state, and fails only after
// [WithTimeout], and after a run without faults has had as long to come to that state.
// The scenario must not end with an object that waits for a finalizer.
//
// # The server
//
//   - It must be on loopback, unless you add [WithRemoteServer]. A tunnel from
//     localhost to a real cluster cannot be told apart.
//   - Events and Leases get no faults and are not compared. After a crash the
//     controller's Leases are deleted, so leader election causes no wait.
//   - envtest has no garbage collector, so the sweep deletes objects whose owners or
//     namespace are gone. An object that waits only for Kubernetes' own finalizers, as a
//     claim or a Namespace does there, counts as gone. A controller that waits for it
//     to go, or for a foreground deletion, needs kube-controller-manager.
//   - Objects that existed before the run are neither compared nor restored.
//   - The controller's config has no rate limit.
//
// # Limits
//
// Use this package for a whole controller, with its Reconcile, watches and
// predicates. Use finalizertest for the steps of package finalizer: it needs no
// server, combines faults, and also fails calls to your cloud. Neither sees two
// replicas at once, or where your fake cloud differs from the real one.
//
//   - What is wrong in the same way in every run passes, unless [WithCheck] or
//     [Stage.Until] finds it.
//   - Values that are left out need not agree: only [WithCheck] finds a random password
//     that differs between a Secret and the cloud.
//   - Reads and calls to other systems never fail, and a crash comes only at a write.
//   - A crash cannot kill a goroutine or clear a global variable. Make the fake
//     cloud refuse a context that has ended, as a real client does.
//   - Harm that comes after a pause, as from a later requeue, may be missed: see [WithQuiet].
//   - A write that depends on timing may not recur; the log says that its fault did not
//     arise. Writes after a stage's last change, such as a heartbeat, get no faults.
//   - A sweep takes about five runs for each write, and controller-runtime waits 0.2 seconds
//     at each start, so keep a scenario to a few objects, or see [WithParallel].
package crashtest
