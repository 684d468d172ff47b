package secretsource

import "sync"

// queue names one queue of watchers that want to connect. A caller waits for a
// first reading, and a watch that resumes is not rate limited, so neither of those
// stands behind the other lists.
type queue struct {
	cluster      any
	first, lists bool
	number       int
}

// lastInQueue maps each queue that is not empty to a channel, which is closed when
// its last turn has ended. It is shared by the process, as a clientset's rate
// limiter is shared by all guards that use it.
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
