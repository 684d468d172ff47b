package lazyinit

import (
	"cmp"
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

// firstRereadPause is how soon a failed read is repeated. It doubles up to the
// poll interval, so that a long interval does not make a failure stick.
const firstRereadPause = 500 * time.Millisecond

type fetchFunc = func(context.Context) (map[string][]byte, error)

// FromFunc returns a source that calls fetch, for a vault and the like: when the
// value is first needed, then every interval, sooner after a failure, and after
// an invalidation. The value is rebuilt only if the content differs, so leave out
// what differs at each call, such as a timestamp.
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
		return Source(feed.Misused("FromFunc: fetch is nil"))
	}
	return polled("FromFunc", "", fetch, interval)
}

func polled(constructor, name string, fetch fetchFunc, interval time.Duration) Source {
	if interval <= 0 {
		return Source(feed.Misused(constructor + ": interval must be more than 0"))
	}
	poll := func(ctx context.Context, stream *feed.Stream) {
		afterFailure := firstRereadPause
		for ctx.Err() == nil {
			reading := fetchOnce(ctx, stream, fetch)
			pause := interval
			if reading.Data != nil {
				afterFailure = firstRereadPause
			} else {
				pause = min(afterFailure, interval)
				afterFailure = 2 * pause
			}
			timer := stream.Clock.NewTimer(pause)
			if reading.Err != nil {
				stream.SetError(reading.Err)
			} else {
				stream.Publish(reading)
			}
			select {
			case <-timer.C():
			case <-stream.Refreshes:
			case <-ctx.Done():
			}
			timer.Stop()
		}
	}
	return Source(feed.Of(feed.Part{Name: name, Open: func(streams *feed.Streams, changed func()) feed.Subscription {
		// The channel is new, so as an ID it gives each guard a stream of its own.
		refreshes := make(chan struct{}, 1)
		follower := streams.Follow(refreshes, changed, poll)
		follower.Refreshes = refreshes
		return follower
	}}))
}

func fetchOnce(ctx context.Context, stream *feed.Stream, fetch fetchFunc) feed.Reading {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer stream.AfterTimeout(cancel).Stop()
	var data map[string][]byte
	err := protect(ctx, "fetch", func(ctx context.Context) (err error) {
		data, err = fetch(ctx)
		return err
	})
	// A fetch that failed half way may return what it had got.
	err = redacted(err, func(message string) string { return hide(message, NewCredentials(data)) })
	switch {
	case err == nil && len(data) > 0:
		return feed.Found(data)
	case err == nil || says(err, ErrNoCredentials) || apierrors.IsNotFound(err):
		return feed.Reading{Absent: cmp.Or(err, ErrNoCredentials)}
	}
	return feed.Reading{Err: cmp.Or(context.Cause(ctx), err)}
}
