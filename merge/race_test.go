//go:build race

package merge_test

import "flag"

// No property test is concurrent, so the race detector has nothing to find in them.
// The ordinary run checks the full number of cases.
func init() {
	if err := flag.Set("rapid.checks", "3"); err != nil {
		panic(err)
	}
}
