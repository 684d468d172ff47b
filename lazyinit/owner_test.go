package lazyinit

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

func getAs(k *tenants, owner string) func(context.Context) (*client, error) {
	return func(ctx context.Context) (*client, error) { return k.Get(ctx, "shared", types.UID(owner)) }
}

func TestOwnersThatAskAtOnceShareOneRejection(t *testing.T) {
	var b backend
	var v vault
	v.store("wrong")
	answer := make(chan struct{})
	k := closing(t, NewKeyedFrom(func(string) Source { return FromFunc(v.fetch, time.Hour) },
		func(ctx context.Context, _ string, creds Credentials) (*client, error) {
			defer func() { <-answer }()
			return b.login(ctx, creds)
		}, newFakeClock().option()))

	// The login goes on without the caller that started it.
	first := startWaiter(t, getAs(k, "first"))
	eventually(t, "a login", func() bool { return b.logins.Load() == 1 })
	first.leave()
	wantKind(t, receive(t, first.result).err, errGaveUp)
	_, err := getAs(k, "hasty")(cancelled())
	wantKind(t, err, errGaveUp, "last owner")

	var waiters []*waiter
	for owner := range 100 {
		waiters = append(waiters, startWaiter(t, getAs(k, strconv.Itoa(owner))))
	}
	close(answer)
	for _, w := range waiters {
		if err := receive(t, w.result).err; !errors.Is(err, ErrRejected) {
			t.Errorf("got %v", err)
		}
	}
	b.wantLogins(t, 1)
}

func TestBuildThatHangsHoldsUpTheNextOwnerForOneTurn(t *testing.T) {
	clk := newFakeClock()
	builds := make(chan context.Context)
	k := closing(t, NewKeyed(func(ctx context.Context, _ string) (*client, error) {
		builds <- ctx
		<-ctx.Done()
		return nil, ctx.Err()
	}, clk.option()))
	last := startWaiter(t, getAs(k, "first"))
	build := receive(t, builds)
	for _, turn := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second} {
		next := startWaiter(t, getAs(k, turn.String()))
		clk.advance(turn - 1)
		if build.Err() != nil {
			t.Fatalf("cancelled before %v", turn)
		}
		clk.advance(1)
		wantKind(t, receive(t, last.result).err, ErrClosed)
		last, build = next, receive(t, builds)
	}
}
