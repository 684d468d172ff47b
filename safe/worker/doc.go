// Package worker processes the items of a client-go workqueue. A panic neither ends
// the process nor loses a worker or an item. It replaces a controller's
// processNextWorkItem loop:
//
//	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[types.NamespacedName]())
//	err := worker.Run(ctx, queue, c.sync, worker.WithWorkers(4), worker.WithTimeout(time.Minute))
//
// # Guarantees
//
// Every item is marked Done, and never before its call has ended, so one key is
// never worked on twice at once. What happens next depends on how the call ended:
//
//   - An error, a panic or runtime.Goexit: the item is retried with the queue's
//     rate limit, with no limit on the number of retries. The result is ignored.
//   - A positive RequeueAfter: the item's backoff is reset, and it is enqueued again
//     after that delay.
//   - Otherwise the item's backoff is reset.
//
// Panics are reported as in package safe. Errors and overdue calls go to
// apimachinery's ErrorHandlers, and so to the context's logger.
//
// # Limits
//
// No error is terminal. For one that only an edit can fix, such as a bad spec,
// show it in the object's status and return nil.
//
// Go cannot stop a goroutine. A call that ignores its context holds its worker
// and its key until it returns, and [Run] waits for it. [WithTimeout] makes such
// a call visible, and more workers let the other keys be processed.
package worker
