package lazyinit

import (
	"context"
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
	wantKind(t, err, errGaveUp)

	var waiters []*waiter
	for owner := range 100 {
		waiters = append(waiters, startWaiter(t, getAs(k, strconv.Itoa(owner))))
	}
	close(answer)
	for _, replaced := range waiters[:99] {
		wantKind(t, receive(t, replaced.result).err, ErrClosed)
	}
	wantKind(t, receive(t, waiters[99].result).err, ErrBuildFailed, "rejected")
	b.wantLogins(t, 1)
}

func TestBuildThatHangsHoldsUpOnlyAnOwnerWithTheSameCredentials(t *testing.T) {
	clk, store := newFakeClock(), newSecretStore()
	builds := make(chan context.Context)
	k := closing(t, NewKeyedFrom(store.source, func(ctx context.Context, _ string, _ Credentials) (*client, error) {
		builds <- ctx
		<-ctx.Done()
		return nil, ctx.Err()
	}, clk.option()))
	store.set("shared", "red")
	first := startWaiter(t, getAs(k, "first"))
	firstBuild := receive(t, builds)

	second := startWaiter(t, getAs(k, "second"))
	wantKind(t, receive(t, first.result).err, ErrClosed)
	if firstBuild.Err() != nil {
		t.Fatal("a login was cancelled, so its rejection would be lost")
	}
	clk.advance(30 * time.Second)
	secondBuild := receive(t, builds) // The first owner's timeout is not the second's failure.

	must(t, k.Forget("shared"))
	wantKind(t, receive(t, second.result).err, ErrClosed)
	if secondBuild.Err() == nil {
		t.Fatal("Forget left the build running")
	}

	startWaiter(t, getAs(k, "third"))
	receive(t, builds)
	k.mu.Lock()
	k.entries["shared"].evict()
	k.mu.Unlock()
	store.set("shared", "blue")
	startWaiter(t, getAs(k, "fourth"))
	receive(t, builds)
}
