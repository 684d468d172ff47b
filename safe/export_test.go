package safe

import (
	"testing"
	"time"

	clocktesting "k8s.io/utils/clock/testing"
)

const MaxFingerprints = maxFingerprints

// ResetRepeats gives the test a repeat counter of its own, on a fake clock.
func ResetRepeats(t *testing.T) *clocktesting.FakeClock {
	clock, saved := clocktesting.NewFakeClock(time.Now()), repeats
	repeats = newRepeatCounter(clock)
	t.Cleanup(func() { repeats = saved })
	return clock
}

func RecordRepeat(fingerprint uint64) (total uint64, remembered int) {
	total, _ = repeats.record(fingerprint)
	return total, repeats.tallies.Len()
}
