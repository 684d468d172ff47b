package lazyinit

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

var errNotFound = apierrors.NewNotFound(schema.GroupResource{Resource: "secrets"}, "cloud")

var errForbidden = apierrors.NewForbidden(schema.GroupResource{Resource: "secrets"}, "cloud", errors.New("no Role"))

func buildError(t tester, data map[string][]byte, build func(Credentials) error) error {
	t.Helper()
	var src pushSource
	g := NewFrom(src.source(), func(_ context.Context, creds Credentials) (int, error) { return 0, build(creds) })
	defer func() { _ = g.Close() }()
	src.publish(feed.Found(data))
	err := getErr(g)
	wantKind(t, err, ErrBuildFailed)
	return err
}

func TestCallerIsToldEachReasonInTurnAndThenServed(t *testing.T) {
	var b backend
	var src pushSource
	g := closing(t, NewFrom(src.source(), b.login, WithName("openstack")))
	want := func(kind error, text string) {
		t.Helper()
		err := getErr(g)
		wantKind(t, err, kind)
		if err.Error() != "lazyinit: openstack (Secret ns/cloud): "+text || apierrors.IsNotFound(err) || RetryAfter(err) <= 0 {
			t.Fatalf("got %q, retry after %v, want a retryable %q", err, RetryAfter(err), text)
		}
	}
	want(ErrNotSynced, "not synced yet")
	src.fail(errNotFound)
	want(ErrNoCredentials, `credentials missing: secrets "cloud" not found`)
	src.set("")
	want(ErrBuildFailed, `build failed: key "password" is empty`)
	src.set("wrong")
	want(ErrBuildFailed, "build failed: credentials rejected: status 401")
	src.set("right")
	mustGet(t, g)
	src.fail(ErrNoCredentials)
	want(ErrNoCredentials, "credentials missing")
}

func TestCauseIsReachableButNeverANotFound(t *testing.T) {
	cause := &url.Error{Op: "Get", URL: "x", Err: errNotFound}
	err := fmt.Errorf("reconcile: %w", buildError(t, nil, func(Credentials) error { return Reject(cause) }))

	var sdkErr *url.Error
	var status *apierrors.StatusError
	if !errors.As(err, &sdkErr) || sdkErr != cause || !errors.Is(err, errNotFound) || !errors.Is(err, ErrRejected) {
		t.Errorf("the cause of %v is out of reach", err)
	}
	if apierrors.IsNotFound(err) || errors.As(err, &status) {
		t.Errorf("%v reads as an API error", err)
	}
	if Reject(nil) != nil || RetryAfter(errBoom) != 0 || RetryAfter(nil) != 0 {
		t.Error("something came of nothing")
	}
}

func TestConditionReasonTellsTheCausesApart(t *testing.T) {
	var b backend
	var src pushSource
	g := NewFrom(src.source(), b.login)
	want := func(err error, reason string) {
		t.Helper()
		if got := ConditionReason(err); got != reason {
			t.Errorf("%v: got %s, want %s", err, got, reason)
		}
	}
	want(getErr(g), "CredentialsNotSynced")
	for reason, err := range map[string]error{"CredentialsMissing": errNotFound, "CredentialsForbidden": errForbidden, "CredentialsUnreadable": errBoom} {
		src.fail(err)
		want(fmt.Errorf("reconcile: %w", getErr(g)), reason)
	}
	for password, reason := range map[string]string{"": "CredentialsInvalid", "wrong": "CredentialsRejected"} {
		src.set(password)
		want(getErr(g), reason)
	}
	src.set("right")
	want(getErr(g), "Ready")
	want(g.Use(background, nil), "InvalidConfiguration")
	want(g.Use(background, func(context.Context, *client) error { return errBoom }), "Error")
	must(t, g.Close())
	want(getErr(g), "ClientClosed")
	want(buildError(t, nil, func(Credentials) error { return errForbidden }), "ClientFailed")

	slow := closing(t, New(func(ctx context.Context) (int, error) { <-ctx.Done(); return 0, ctx.Err() }))
	_, err := slow.Get(cancelled())
	want(err, "ClientNotReady")
}

func TestFailuresAreLoggedAtABoundedRate(t *testing.T) {
	logged.take()
	clk := newFakeClock()
	observer, events := observed()
	k := closing(t, NewKeyed(func(context.Context, int) (int, error) { return 0, Reject(errBoom) }, clk.option(), observer))
	fail := func(ctx context.Context, key int) {
		_, _ = k.Get(ctx, key, "")
		nextEvent(t, events, BuildFailed)
	}
	for key := range 100 {
		fail(background, key)
	}
	if log := logged.take(); strings.Count(log, "credentials rejected: boom") != logsPerMinute {
		t.Errorf("100 failures wrote:\n%s", log)
	}
	clk.advance(time.Minute)
	fail(klog.NewContext(background, klog.Background().WithValues("bucket", "photos")), 100)
	if log := logged.take(); !strings.Contains(log, "failuresNotLogged=95") || !strings.Contains(log, `bucket="photos"`) {
		t.Errorf("a minute later, the caller's logger got:\n%s", log)
	}
}

func TestErrorCarriesItsDelayAndReasonForOtherPackages(t *testing.T) {
	var wait interface {
		RetryAfter() time.Duration
		ConditionReason() string
	}
	err := fmt.Errorf("provision: %w", buildError(t, nil, func(Credentials) error { return Reject(errBoom) }))
	if !errors.As(err, &wait) || wait.RetryAfter() <= 0 || wait.RetryAfter() != RetryAfter(err) || wait.ConditionReason() != "CredentialsRejected" {
		t.Errorf("%v does not say how long to wait, and why", err)
	}
}
