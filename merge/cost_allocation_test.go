// The race detector changes what is allocated: it drops sync.Pool's entries at
// random, and makes a bytes.Buffer allocate twice to grow.

//go:build !race

package merge_test

import (
	"runtime"
	"testing"
)

func TestSmallDocumentsAllocateLittle(t *testing.T) {
	for name, generate := range costly {
		doc := []byte(generate(64 << 10))
		if len(doc) > 65<<10 {
			t.Fatalf("%s has %d bytes", name, len(doc))
		}
		for form, call := range costlyCalls(t, doc) {
			// Two collections empty every sync.Pool, so that no call profits from an earlier one.
			runtime.GC()
			runtime.GC()
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			call()
			runtime.ReadMemStats(&after)
			if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 32e6 {
				t.Errorf("%s, %s: allocated %d MB", name, form, allocated/1e6)
			}
		}
	}
}
