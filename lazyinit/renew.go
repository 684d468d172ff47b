package lazyinit

import (
	"context"
	"errors"
	"fmt"
	"time"
)

var errBornExpired = errors.New("the value had expired before it could be used; check the times given to RenewAt, and the clock")

// lifetime is what a builder told RenewAt.
type lifetime struct{ renew, expire time.Time }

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
		return misuse("", "RenewAt: "+notABuilder)
	case expire.IsZero():
		return misuse("", "RenewAt: expire is zero; leave out the call for a value that does not expire")
	case expire.Before(renew):
		return misuse("", fmt.Sprintf("RenewAt: renew is %v after expire", renew.Sub(expire)))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.returned:
		return misuse("", "RenewAt: the builder that was given ctx has returned")
	case s.life == nil:
		s.life = &lifetime{renew, expire}
	default:
		s.life = &lifetime{earlier(renew, s.life.renew), earlier(expire, s.life.expire)}
	}
	return nil
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

// endBuild returns the value's lifetime, which is nil if it does not expire.
func (s *scope) endBuild() *lifetime {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.returned = true
	return s.life
}

// The caller of each function below holds g.mu.

// putOffIfOverdue keeps a new value from being renewed at once, over and over.
func (g *Guard[T]) putOffIfOverdue(life *lifetime, now time.Time) {
	again := g.overdue
	if g.overdue = life != nil && !now.Before(life.renew); !g.overdue {
		return
	}
	delay := g.cfg.firstBackoff
	if again {
		delay = max(delay, life.expire.Sub(now)/2)
	}
	life.renew = earlier(now.Add(delay), life.expire)
}

// age drops a value that has expired, and lets a build start for one that is due
// for renewal. It goes by the clock and not by a timer, which could be late.
func (g *Guard[T]) age(awaited *attempt[T]) {
	in := g.held
	if in == nil || in.life == nil {
		return
	}
	switch now := g.cfg.clock.Now(); {
	case !now.Before(in.life.expire):
		g.drop()
		if awaited != nil && awaited.scope == in.scope && g.attempt == nil {
			// Else this caller would log in for as long as it takes to win the race.
			g.fail(awaited, newFailure(g.subject, ErrBuildFailed, errBornExpired), false)
		}
	case !now.Before(in.life.renew):
		g.ready.Store(nil)
	}
}
