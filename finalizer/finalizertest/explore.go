package finalizertest

import (
	"errors"
	"fmt"

	"github.com/safereconcile/safereconcile/finalizer/finalizertest/internal/explore"
)

// Explore searches for a way to break the cleanup that setup describes, and
// returns nil if it finds none. Otherwise the error's text is the shortest story
// it could find that ends in a broken rule, or names a mistake in the setup.
//
// setup is called for each of some hundreds of runs, one at a time. It must make
// all state anew, the fake cloud included, and behave alike every time.
func Explore(setup func(*World), opts ...Option) error {
	if setup == nil {
		return errors.New("finalizertest: setup is nil")
	}
	chosen := settings{seeds: defaultSeeds}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&chosen)
		}
	}
	build := func(w *explore.World) { setup(&World{explored: true, inner: w}) }
	switch {
	case chosen.seeds < 0:
		return fmt.Errorf("finalizertest: WithSeeds was given %d, which is negative", chosen.seeds)
	case chosen.replay != nil:
		return explore.Replay(build, *chosen.replay)
	}
	return explore.Search(build, chosen.seeds)
}

// Invariant adds a rule, such as "the cloud is empty": at the end of every run,
// when all the given objects are gone, got must return want. They are compared
// with go-cmp, unexported fields included, and an empty map or slice equals nil.
// Only [Explore] checks it.
func Invariant[V any](w *World, rule string, want V, got func() V) {
	explore.Invariant(w.open(), rule, want, got)
}

// An Option changes how [Explore] searches. The zero Option does nothing.
type Option struct {
	apply func(*settings)
}

type settings struct {
	seeds  int
	replay *string
}

const defaultSeeds = 100

// WithSeeds sets the number of random runs, which is 100 by default. They use
// the seeds 1 to n, so a test never passes one day and fails the next.
func WithSeeds(n int) Option {
	return Option{func(s *settings) { s.seeds = n }}
}

// WithReplay runs only the story that a failure printed this code for, with one
// call of setup, which suits a debugger or a log. A code works only with the same
// objects, calls and version of this package, so do not keep one as a regression test.
func WithReplay(code string) Option {
	return Option{func(s *settings) { s.replay = &code }}
}
