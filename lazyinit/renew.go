package lazyinit

import (
	"context"
	"fmt"
	"time"
)

// RenewAt says, from a builder, when its value is to be renewed and when it
// expires:
//
//	return client, lazyinit.RenewAt(ctx, token.Expiry.Add(-5*time.Minute), token.Expiry)
//
// The first call of the guard from renew on starts one build. Callers get the
// current value at once while it runs, and during the pause if it fails. From
// expire on, that value is never handed out. Observers see a renewal as [Built]
// or [BuildFailed], never as [Invalidated].
//
// Times in the past cause no loop of logins. A value that has already expired is
// a failed build. A renewal that is already due is put off by the first pause of
// [WithBackoff] and, if the next value is no better, until half its life is over.
// That goes for a zero renew too: to renew only at the end, give expire twice. Of
// several calls, the earliest times count.
//
// RenewAt fails if expire is zero or before renew, or if ctx is not that of a
// builder that is still running.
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

// The caller of each function below holds g.mu.

// putOffIfOverdue keeps a new value from being renewed at once, over and over.
func (g *Guard[T]) putOffIfOverdue(in *instance[T]) {
	delay := g.cfg.firstBackoff
	if g.overdue {
		delay = max(delay, in.expire.Sub(in.built)/2)
	}
	g.overdue = !in.expire.IsZero() && !in.built.Before(in.renew)
	if g.overdue {
		in.renew = in.built.Add(delay)
	}
}

// dropIfExpired goes by the clock and not by a timer, which could be late.
func (g *Guard[T]) dropIfExpired(awaited *instance[T]) {
	if in := g.held; in != nil && in.expired(g.cfg.clock.Now()) {
		g.drop()
		if in == awaited {
			// Else this caller would log in for as long as it takes to win the race.
			g.fail(in, errBornExpired)
		}
	}
}
