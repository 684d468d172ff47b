package lazyinit

import (
	"context"
	"fmt"
	"time"
)

// RenewAt sets when a value is renewed and when it expires. Call it from a builder:
//
//	return client, lazyinit.RenewAt(ctx, token.Expiry.Add(-5*time.Minute), token.Expiry)
//
// The first call of the guard at or after renew starts a build. While that build runs,
// and during the pause if it fails, callers get the current value at once. At or after
// expire, the value is never handed out. Observers see a renewal as [Built] or
// [BuildFailed], never as [Invalidated]. To renew only when the value has expired,
// give expire twice. If RenewAt is called more than once, the earliest times count.
//
// Times in the past do not cause a loop of logins. A value that has already expired
// counts as a failed build. If renew is zero or already past, the renewal is delayed
// by the first pause of [WithBackoff]. If the same is true of the next value, its
// renewal is delayed until half of its lifetime is over.
//
// RenewAt fails if expire is zero or before renew. It also fails if ctx does not
// come from a builder that is still running.
func RenewAt(ctx context.Context, renew, expire time.Time) error {
	s := scopeOf(ctx)
	switch {
	case s == nil:
		return misuse("RenewAt: ctx is not the one given to a builder, nor derived from it")
	case expire.IsZero():
		return misuse("RenewAt: expire is zero; leave out the call for a value that does not expire")
	case expire.Before(renew):
		return misuse(fmt.Sprintf("RenewAt: renew is %v after expire", renew.Sub(expire)))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.returned {
		return misuse("RenewAt: the builder that was given ctx has returned")
	}
	first := s.expire.IsZero()
	if first || renew.Before(s.renew) {
		s.renew = renew
	}
	if first || expire.Before(s.expire) {
		s.expire = expire
	}
	return nil
}

func (s *scope) expired(now time.Time) bool { return !s.expire.IsZero() && !now.Before(s.expire) }

// The caller of each function below holds the mutex.

// delayOverdueRenewal keeps a new value from being renewed at once, over and over.
func (g *Guard[T]) delayOverdueRenewal(in *instance[T]) {
	delay := g.firstBackoff
	if g.overdue {
		delay = max(delay, in.expire.Sub(in.built)/2)
	}
	g.overdue = !in.expire.IsZero() && !in.built.Before(in.renew)
	if g.overdue {
		in.renew = in.built.Add(delay)
	}
}

// dropIfExpired reads the clock, because a timer could fire late.
func (g *Guard[T]) dropIfExpired(awaited *instance[T]) {
	if in := g.held; in != nil && in.expired(g.clock.Now()) {
		g.drop()
		if in == awaited {
			// Without a pause, this caller would log in again and again.
			g.fail(in, errAlreadyExpired)
		}
	}
}
