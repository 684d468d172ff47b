// Package expect holds the few assertions that the examples' tests share.
package expect

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// patience is generous, since several control planes may share two cores.
const patience = 2 * time.Minute

// NoError ends the test if err is not nil.
func NoError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// That returns an error with the message unless holds is true.
func That(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// Eventually waits until check returns nil, and else ends the test with its last error.
func Eventually(tb testing.TB, check func() error) {
	tb.Helper()
	var last error
	err := wait.PollUntilContextTimeout(tb.Context(), 20*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	if err != nil {
		tb.Fatal(errors.Join(err, last))
	}
}
