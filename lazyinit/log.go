package lazyinit

import (
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/safereconcile/safereconcile/safe"
)

const logsPerMinute = 5

// failureLog is shared by all guards of a Keyed or a Pool, so that an outage does
// not write a line for each.
type failureLog struct {
	limiter *rate.Limiter
	skipped atomic.Int64
}

func newFailureLog() *failureLog {
	return &failureLog{limiter: rate.NewLimiter(rate.Every(time.Minute/logsPerMinute), logsPerMinute)}
}

func (l *failureLog) log(r report, now time.Time) {
	if errors.As(r.Err, new(*safe.PanicError)) {
		return // safe has logged it, with its stack.
	}
	if !l.limiter.AllowN(now, 1) {
		l.skipped.Add(1)
		return
	}
	details := []any{"reason", r.Reason}
	if r.Key != "" {
		details = append(details, "key", r.Key)
	}
	if skipped := l.skipped.Swap(0); skipped > 0 {
		details = append(details, "failuresNotLogged", skipped)
	}
	r.log.Error(r.Err, "Client or credentials failed", details...)
}
