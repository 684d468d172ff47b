package lazyinit

import (
	"cmp"
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/safereconcile/safereconcile/internal/redact"
	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

// firstRereadPause is how soon a failed read is repeated. It doubles up to the poll
// interval. That way a short outage is over soon, even if the interval is long.
const firstRereadPause = 500 * time.Millisecond

type fetchFunc = func(context.Context) (map[string][]byte, error)

// FromFunc returns a source that polls fetch, which may read a vault, for example.
// The first call is made when the value is first needed, and later calls at each
// interval. After a failed call or an invalidation, the next call comes sooner. The
// value is rebuilt whenever the content differs, so leave out anything that differs
// at each call, such as a timestamp.
//
// To say that the credentials do not exist, return no keys, [ErrNoCredentials] or a
// Kubernetes NotFound. Any other error is an outage, and so is a panic or the error
// of another guard. In an outage the guard keeps the credentials that it last read,
// and reports [ErrSourceFailed].
//
// One guard's calls never overlap, so fetch must return when its context ends. That
// context ends after the time set by [WithTimeout].
func FromFunc(fetch func(context.Context) (map[string][]byte, error), interval time.Duration) Source {
	if fetch == nil {
		return misusedSource("FromFunc: fetch is nil")
	}
	return polled("FromFunc", "", fetch, interval)
}

func polled(constructor, name string, fetch fetchFunc, interval time.Duration) Source {
	if interval <= 0 {
		return misusedSource(constructor + ": interval must be more than 0")
	}
	return sourceOf(feed.Part{Name: name, Start: func(ctx context.Context, stream *feed.Stream) feed.Reading {
		stream.Refreshes = make(chan struct{}, 1)
		go poll(ctx, stream, fetch, interval)
		return feed.Reading{Pending: true}
	}})
}

func poll(ctx context.Context, stream *feed.Stream, fetch fetchFunc, interval time.Duration) {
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
		stream.Publish(reading)
		select {
		case <-timer.C():
		case <-stream.Refreshes:
		case <-ctx.Done():
		}
		timer.Stop()
	}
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
	// A fetch that failed halfway may return the keys that it had read, and quote them.
	err = redacted(redact.NewContext(ctx, func(message string) string { return hide(message, snapshotOf(data)) }), err)
	switch {
	case err == nil && len(data) > 0:
		return feed.Found(data)
	case err == nil || isOwn(err, ErrNoCredentials) || apierrors.IsNotFound(err):
		return feed.Reading{Absent: cmp.Or(err, ErrNoCredentials)}
	}
	return feed.Reading{Err: cmp.Or(context.Cause(ctx), err)}
}
