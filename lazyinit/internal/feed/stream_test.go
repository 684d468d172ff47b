package feed_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

func TestOutageKeepsTheDataAndIsPublishedOnceForEachCause(t *testing.T) {
	stream := &feed.Stream{Mutex: &sync.Mutex{}}
	var seen []string
	stream.Followers = map[any]func(){t: func() {
		seen = append(seen, fmt.Sprint(stream.Latest.Data["password"], " ", stream.Latest.Err))
	}}
	for _, r := range []feed.Reading{
		{Data: map[string]string{"password": "red"}},
		{Err: errors.New("refused")},
		{Err: errors.New("refused")},
		{Err: errors.New("forbidden")},
		{Err: errors.New("forbidden"), Data: map[string]string{"password": "blue"}},
		{},
		{Err: errors.New("forbidden")},
	} {
		stream.Publish(r)
	}
	want := []string{"red <nil>", "red refused", "red forbidden", "blue forbidden", "blue <nil>", "blue forbidden"}
	if !slices.Equal(seen, want) {
		t.Errorf("the follower saw %q, want %q", seen, want)
	}
}
