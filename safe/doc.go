// Package safe turns a panic into an error at every place a Kubernetes
// controller runs your code.
//
// One object with an unexpected nil can end a controller at every start, and
// then no object is served. controller-runtime recovers Reconcile and webhooks
// only; client-go and cloud-provider recover nothing. With
//
//	err := safe.Do(ctx, sync, safe.WithOperation("sync"), safe.WithKey(obj.Namespace, obj.Name))
//
// that object gets a one-line error and a retry, and the others go on:
//
//	safe: panic in sync for default/web: "assignment to entry in nil map" at main.label (sync.go:41); see the log for the stack
//
// # What to use where
//
//	a call                                      Do, Call
//	the body of a method or webhook             defer Recover
//	a controller-runtime reconciler             Reconciler
//	a predicate, filter or field index          Callback
//	a watch's map function                      MapFunc
//	a controller-runtime event handler          defer Recover(ctx, nil)
//	a client-go index function                  IndexFunc
//	a goroutine                                 Go
//	a function in an errgroup                   Func
//	a manager's Runnable                        Runnable
//	a client-go workqueue                       package safe/worker
//	client-go informer handlers                 package safe/informer
//	a cloud-provider LoadBalancer               package safe/loadbalancer
//
// # Guarantees
//
// An ordinary error comes back as the identical value. A panic comes back as a
// [*PanicError], which never reads as NotFound or as terminal. Nothing is
// restarted. Without a panic, only those of this package's functions that start
// a goroutine allocate.
//
// No panic goes unseen. Each is passed to apimachinery's PanicHandlers, which by
// default log it to the context's logger. They get the *PanicError and never the
// raw value, which may hold credentials. Repeats of one fingerprint are counted,
// and five a minute are passed on; the 1,024 latest fingerprints are remembered.
// [WithObserver] sees every panic. [WithCrash] is for those who prefer to crash;
// apimachinery's ReallyCrash has no effect here. A panic that passes through
// apimachinery's own helpers, such as wait.Until, is logged by them each time,
// whatever this limit.
//
// Wrappers nest. The innermost reports the panic, with its own options, and to
// the rest it is an ordinary error, even if it is passed to panic again.
//
// runtime.Goexit cannot be stopped. It is reported, and becomes an error where
// this package owns the goroutine: in [Go], [Func], [Runnable] and the worker.
// There it is reported once, with that wrapper's options; elsewhere by each wrapper.
// A panic with http.ErrAbortHandler passes through to the HTTP server, except on
// those goroutines, where there is no server to reach.
//
// # What recovery cannot do
//
// Fatal errors end the process whatever is deferred: concurrent map writes, a
// stack overflow, running out of memory, unlocking an unlocked mutex. So do
// os.Exit, klog.Fatal, and a panic on a goroutine that nobody wrapped.
//
// Nothing is undone. A lock that is not released by defer stays held, and the
// next call waits for ever. Half-made changes stay made, so the work must be
// safe to repeat.
//
// A call that never returns does not panic, and keeps its worker. Give it a
// deadline with the ReconciliationTimeout option of newer controller-runtime
// versions, or with WithTimeout in package safe/worker.
//
// Deferred calls run while a panic unwinds. A deferred status write would see a
// nil error and save a half-computed status as success. Defer [Recover] after
// the write, so that it runs first:
//
//	func (r *reconciler) sync(ctx context.Context, db *v1.Database) (err error) {
//		defer func() { r.writeStatus(ctx, db, err) }() // runs second, and sees the panic
//		defer safe.Recover(ctx, &err)                  // runs first
//		...
//	}
//
// A panic recovered inside Reconcile never reaches controller-runtime, whose
// controller_runtime_reconcile_panics_total then stays at zero. Feed a counter
// of your own from [WithObserver].
package safe
