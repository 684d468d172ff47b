package lazyinit

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

// firstRereadPause is how soon a failed read is repeated. It doubles up to the
// poll interval, so that a long interval does not make a failure stick.
const firstRereadPause = 500 * time.Millisecond

type fetchFunc = func(context.Context) (map[string][]byte, error)

// FromFunc returns a source that calls fetch, for a vault and the like: when the
// value is first needed, then every interval, sooner after a failure, and after
// an invalidation. The value is rebuilt only if the content differs.
//
// To say that the credentials do not exist, return no keys, [ErrNoCredentials]
// or a Kubernetes NotFound. Any other error, another guard's included, or a panic,
// is an outage: the guard goes on with what it last read, and reports
// [ErrSourceFailed].
//
// One guard's calls never overlap, so fetch must return when its context ends,
// which it does after the time set by [WithTimeout].
func FromFunc(fetch func(context.Context) (map[string][]byte, error), interval time.Duration) Source {
	if fetch == nil {
		return Source(feed.Misused(errors.New("FromFunc: fetch is nil")))
	}
	return polled("FromFunc", "", fetch, interval)
}

func polled(constructor, name string, fetch fetchFunc, interval time.Duration) Source {
	if err := mustBePositive(constructor+": interval", interval); err != nil {
		return Source(feed.Misused(err))
	}
	return Source(feed.New(name, func(to feed.Subscriber) (feed.Subscription, error) {
		ctx, cancel := context.WithCancel(to.Scrubbing)
		p := &poller{to: to, fetch: fetch, interval: interval, refresh: make(chan struct{}, 1)}
		var start sync.Once
		return feed.Subscription{
			Demand: func() bool {
				start.Do(func() { go p.run(ctx) })
				return true
			},
			Refresh: p.readSoon,
			Stop:    cancel,
		}, nil
	}))
}

type poller struct {
	to       feed.Subscriber
	fetch    fetchFunc
	interval time.Duration
	refresh  chan struct{}
}

func (p *poller) readSoon() {
	select {
	case p.refresh <- struct{}{}:
	default:
	}
}

func (p *poller) run(ctx context.Context) {
	afterSuccess := wait.Backoff{Duration: min(firstRereadPause, p.interval), Cap: p.interval, Factor: 2, Steps: math.MaxInt}
	reread := afterSuccess
	for ctx.Err() == nil {
		reading := p.read(ctx)
		pause := p.interval
		if reading.Err == nil {
			reread = afterSuccess
		} else {
			pause = reread.Step()
		}
		timer := p.to.Clock.NewTimer(pause)
		p.to.Publish(reading)
		select {
		case <-timer.C():
		case <-p.refresh:
		case <-ctx.Done():
		}
		timer.Stop()
	}
}

// read calls fetch on a goroutine of its own, to report a timeout even if fetch
// ignores its context.
func (p *poller) read(ctx context.Context) feed.Reading {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	timeout := p.to.Clock.NewTimer(p.to.Timeout)
	defer timeout.Stop()

	result := make(chan feed.Reading, 1)
	go func() {
		var reading feed.Reading
		reading.Err = protect(ctx, "lazyinit fetch", func(ctx context.Context) (err error) {
			if reading.Data, err = p.fetch(ctx); err == nil && len(reading.Data) == 0 {
				return ErrNoCredentials
			}
			return err
		})
		result <- reading
	}()

	select {
	case reading := <-result:
		return reading
	case <-timeout.C():
	}
	cancel()
	timedOut := feed.Reading{Err: fmt.Errorf("no answer after %v: %w", p.to.Timeout, context.DeadlineExceeded)}
	p.to.Publish(timedOut)
	if late := <-result; late.Err == nil {
		return late
	}
	return timedOut
}
