package safe

import (
	"runtime"
	"strings"
	"sync"
)

// exits lets nested wrappers report one runtime.Goexit once. Goexit cannot be
// stopped and carries no value, so each wrapper on the goroutine meets it anew,
// and only the goroutine's id tells them that it is the same one.
var exits exitLog

// An exitLog remembers the latest exits. At worst, one that it has forgotten is
// reported again.
type exitLog struct {
	mu     sync.Mutex
	next   int
	recent [256]exit
}

type exit struct {
	goroutine string
	err       *PanicError
}

// claim returns the error already recorded for the calling goroutine. If there
// is none, it records e and returns nil.
func (l *exitLog) claim(e *PanicError) *PanicError {
	var header [32]byte // "goroutine 18 [running]:"
	id, _, _ := strings.Cut(strings.TrimPrefix(string(header[:runtime.Stack(header[:], false)]), "goroutine "), " ")

	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range l.recent {
		if l.recent[i].goroutine == id {
			return l.recent[i].err
		}
	}
	l.recent[l.next] = exit{goroutine: id, err: e}
	l.next = (l.next + 1) % len(l.recent)
	return nil
}
