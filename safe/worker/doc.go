// Package worker drains a client-go workqueue without losing a worker, a key or
// the process to a panic. It replaces a controller's processNextWorkItem loop:
//
//	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[types.NamespacedName]())
//	err := worker.Run(ctx, queue, c.sync, worker.WithWorkers(4), worker.WithTimeout(time.Minute))
//
// # Guarantees
//
// Every item is marked Done, and never before its call has ended, so one key is
// never worked on twice at once. How the call ended decides the rest:
//
//   - An error, a panic or runtime.Goexit: the item is retried with the queue's
//     rate limit, without end, and the result is ignored.
//   - A positive RequeueAfter: its backoff is reset and it returns after that delay.
//   - Otherwise its backoff is reset.
//
// Panics are reported as in package safe. Errors and overdue calls go to
// apimachinery's ErrorHandlers, and so to the context's logger.
//
// # Limits
//
// No error is terminal. For one that only an edit can fix, such as a bad spec,
// show it in the object's status and return nil.
//
// Go cannot stop a goroutine. A call that ignores its context keeps its worker
// and its key until it returns, and [Run] waits for it. [WithTimeout] makes such
// a call visible, and more workers keep the other keys moving.
package worker
