package worker_test

import (
	"context"
	"fmt"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/safereconcile/safereconcile/safe/worker"
)

func ExampleRun() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())
	queue.Add("default/web")

	attempts := 0
	sync := func(context.Context, string) (worker.Result, error) {
		switch attempts++; attempts {
		case 1:
			panic("no address")
		case 2:
			return worker.Result{RequeueAfter: time.Millisecond}, nil
		default:
			stop()
			return worker.Result{}, nil
		}
	}

	err := worker.Run(ctx, queue, sync, worker.WithWorkers(4), worker.WithTimeout(time.Minute),
		worker.WithObserver(func(_ context.Context, e worker.Event) { fmt.Println(e.Key, e.Reason) }))
	fmt.Println(err)
	// Output:
	// default/web Panicked
	// default/web Requeued
	// default/web Succeeded
	// <nil>
}
