package secretsource

import "sync"

// queue identifies one queue of watchers that want to connect. First attempts have
// queues of their own, because a caller is waiting for them. So do watches that resume
// without a list, because client-go does not rate limit them.
type queue struct {
	clientset      any
	retries, lists bool
	number         int
}

// lastInQueue maps each queue that is not empty to a channel, which is closed when
// the queue's last turn has ended. It is global because all guards that use a
// clientset share its rate limiter.
var lastInQueue sync.Map

// awaitTurn keeps thousands of watchers from connecting at once. Their lists would
// fill the rate limiter, time out together and hold up every other request. Their
// TLS handshakes would overload an API server that is starting.
func awaitTurn(q queue) (endTurn func()) {
	done := make(chan struct{})
	if ahead, ok := lastInQueue.Swap(q, done); ok {
		<-ahead.(chan struct{})
	}
	return func() {
		lastInQueue.CompareAndDelete(q, done)
		close(done)
	}
}
