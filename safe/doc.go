// Package safe turns a panic into an error at every place a Kubernetes
// controller runs your code.
//
// A single object with an unexpected nil field can crash a controller at every start,
// and then no object is reconciled. controller-runtime recovers only from panics in
// Reconcile and in webhooks. client-go and cloud-provider recover from none. With
//
//	err := safe.Do(ctx, sync, safe.WithOperation("sync"), safe.WithKey(obj.Namespace, obj.Name))
//
// that object gets a one-line error and a retry, and the other objects are not affected:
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
//   - An ordinary error is returned as the identical value.
//   - A panic is returned as a [*PanicError], which is never a NotFound or a terminal
//     error. Nothing is restarted.
//   - Unless there is a panic, only the functions that start a goroutine allocate.
//   - Wrappers can be nested. The innermost reports the panic, with its own options.
//     The others treat it as an ordinary error, even if it is passed to panic again.
//
// # How a panic is reported
//
// A panic is passed to apimachinery's PanicHandlers, which by default log it to the
// context's logger. They get the *PanicError and never the raw value, which may hold
// credentials. If a panic with the same [PanicError.Fingerprint] repeats, five a minute
// are passed on and the rest are counted. The latest 1,024 fingerprints are remembered.
// [WithObserver] sees every panic.
//
//	to crash anyway          Use WithCrash. apimachinery's ReallyCrash has no effect.
//	a panic in wait.Until    apimachinery's own helpers log it each time, without a limit.
//	runtime.Goexit           It is reported, but it still ends the goroutine.
//	http.ErrAbortHandler     It passes through to the HTTP server.
//
// [Go], [Func], [Runnable] and package worker run your code on a new goroutine. There,
// runtime.Goexit and http.ErrAbortHandler both become errors. A Goexit is then
// reported once, with the options of the wrapper that started the goroutine. On any
// other goroutine, each wrapper reports it.
//
// # What recovery cannot do
//
// A fatal error ends the process, whatever is deferred. Examples are concurrent map
// writes, a stack overflow, running out of memory and unlocking an unlocked mutex.
// os.Exit, klog.Fatal and a panic on a goroutine without a wrapper end it too.
//
// Nothing is undone. A lock that is not released by defer stays held, and the
// next call waits for ever. Half-made changes remain, so the work must be
// safe to repeat.
//
// A call that never returns does not panic, and blocks its worker. Give it a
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
// A panic that is recovered inside Reconcile never reaches controller-runtime, so its
// metric controller_runtime_reconcile_panics_total stays at zero. Count panics
// yourself with [WithObserver].
package safe
