package safe

import (
	"sync"
	"time"

	"k8s.io/utils/clock"
	"k8s.io/utils/lru"
)

const (
	logBurst        = 5
	logWindow       = time.Minute
	maxFingerprints = 1024
)

// repeats is global, because the log that it protects is global too.
var repeats = newRepeatCounter(clock.RealClock{})

// A repeatCounter counts panics by fingerprint and lets logBurst of each through
// per logWindow. It forgets the least recently seen fingerprints.
type repeatCounter struct {
	clock clock.PassiveClock

	mu      sync.Mutex
	tallies *lru.Cache
}

type tally struct {
	total       uint64
	windowStart time.Time
	inWindow    int
}

func newRepeatCounter(c clock.PassiveClock) *repeatCounter {
	return &repeatCounter{clock: c, tallies: lru.New(maxFingerprints)}
}

// record counts one panic and reports whether it is due to be logged.
func (c *repeatCounter) record(fingerprint uint64) (total uint64, due bool) {
	now := c.clock.Now()
	c.mu.Lock()
	defer c.mu.Unlock()

	cached, _ := c.tallies.Get(fingerprint)
	t, ok := cached.(*tally)
	if !ok {
		t = &tally{}
		c.tallies.Add(fingerprint, t)
	}
	if now.Sub(t.windowStart) >= logWindow {
		t.windowStart, t.inWindow = now, 0
	}
	t.total++
	t.inWindow++
	return t.total, t.inWindow <= logBurst
}
