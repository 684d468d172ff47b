package lazyinit

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"unicode/utf8"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"pgregory.net/rapid"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
	"github.com/safereconcile/safereconcile/safe"
)

var errNotFound = apierrors.NewNotFound(schema.GroupResource{Resource: "secrets"}, "cloud")

func buildError(t tester, data map[string][]byte, build func(Credentials) error) error {
	t.Helper()
	var src pushSource
	g := NewFrom(src.source(), func(_ context.Context, creds Credentials) (int, error) { return 0, build(creds) })
	defer func() { _ = g.Close() }()
	src.publish(feed.Reading{Data: data})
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

func TestOlderReadingIsDropped(t *testing.T) {
	var b backend
	var src pushSource
	g := closing(t, NewFrom(src.source(), b.login))
	src.publish(feed.Reading{Data: withPassword("new"), Revision: 2})
	src.publish(feed.Reading{Err: ErrNoCredentials, Revision: 1})
	mustGet(t, g)
}

func TestErrorsAreScrubbed(t *testing.T) {
	const secret = `s3cr"et/<&> pass`
	inJSON, _ := json.Marshal(secret)
	longToken := strings.Repeat("0123456789abcdef", 100)
	for name, tc := range map[string]struct{ value, message, want string }{
		"plain":          {secret, "bad " + secret + "!", "bad [redacted]!"},
		"trimmed":        {"\ufeffhunter2\r\n", "bad hunter2", "bad [redacted]"},
		"UTF-16":         {utf16LE("hunter2"), "bad hunter2", "bad [redacted]"},
		"quoted":         {secret, fmt.Sprintf("bad %q", secret), `bad "[redacted]"`},
		"JSON":           {secret, "bad " + string(inJSON), `bad "[redacted]"`},
		"query":          {secret, "GET /?p=" + url.QueryEscape(secret), "GET /?p=[redacted]"},
		"base64":         {"hunter2!!", "bad " + base64.StdEncoding.EncodeToString([]byte("hunter2!!")), "bad [redacted]"},
		"INI file":       {"[Global]\npassword = two words\n", "bad password two words", "bad password [redacted]"},
		"YAML file":      {"auth:\n  password: 'two words' # old\n", "bad two words", "bad [redacted]"},
		"JSON file":      {`{"user":"alice","key":"hunter2"}`, "alice: bad hunter2", "[redacted]: bad [redacted]"},
		"URL":            {"postgres://app:hunter2@db/x", "bad hunter2", "bad [redacted]"},
		"short":          {"1", "status 401 for id 1", "status 401 for id [redacted]"},
		"overlapping":    {"ababab", "bad abababab", "bad [redacted]"},
		"cut short":      {longToken, "bad " + longToken[:50] + "...", "bad [redacted]..."},
		"at our own cut": {"hunter2", strings.Repeat(" ", maxCauseBytes-4) + "hunter2 and more", "[red..."},
		"many lines":     {"hunter2", "first\n\tsecond\x00third", "first second third"},
	} {
		t.Run(name, func(t *testing.T) {
			err := buildError(t, withPassword(tc.value), func(Credentials) error { return errors.New(tc.message) })
			if _, got, _ := strings.Cut(err.Error(), "build failed: "); got != tc.want {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}

func TestMissingKeyIsNamedEvenIfAValueSpellsIt(t *testing.T) {
	err := buildError(t, map[string][]byte{"auth-type": []byte("password")}, func(creds Credentials) error {
		_, noUser := creds.Text("user")
		_, noPassword := creds.Text("password")
		return fmt.Errorf("login: %w", errors.Join(noUser, noPassword))
	})
	wantKind(t, err, ErrBuildFailed, `key "user" is missing`, `key "password" is missing; found ["auth-type"]`)
}

func TestErrorIsOneBoundedLineWithoutTheSecret(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := "ZQ" + rapid.StringN(4, 60, -1).Draw(t, "secret") + "QZ"
		noise := rapid.StringOfN(rapid.Rune().Filter(func(r rune) bool { return r != 'Z' }), 0, 900, -1)
		format := "%s" + rapid.SampledFrom([]string{"%s", "%q"}).Draw(t, "verb") + "%s"
		message := fmt.Sprintf(format, noise.Draw(t, "before"), secret, strings.Repeat(noise.Draw(t, "after"), 50))

		err := buildError(t, withPassword(secret), func(Credentials) error { return errors.New(message) })
		text := err.Error()
		if len(text) > 1024 || strings.ContainsAny(text, "\r\n") || !utf8.ValidString(text) {
			t.Fatalf("not one bounded line: %q", text)
		}
		if printed := fmt.Sprintf("%v %+v %#v", err, err, err); strings.Contains(printed, "Z") {
			t.Fatalf("leaked: %s", printed)
		}
	})
}

func TestPanicIsLoggedOnceWithItsStackAndScrubbed(t *testing.T) {
	logged.take()
	err := buildError(t, withPassword("hunter2"), func(Credentials) error { panic("bad hunter2") })
	var panicked *safe.PanicError
	if !errors.As(err, &panicked) {
		t.Errorf("%v holds no PanicError", err)
	}
	log := logged.take()
	if strings.Contains(log+err.Error(), "hunter2") || strings.Count(log, "bad [redacted]") != 1 || !strings.Contains(log, "buildError") {
		t.Errorf("error: %v\nlog: %s", err, log)
	}
}

func TestSourceAndCloseErrorsAreScrubbed(t *testing.T) {
	var src pushSource
	leak := errors.New("bad hunter2")
	g := NewFrom(src.source(), func(ctx context.Context, _ Credentials) (int, error) {
		return 1, OnClose(ctx, func() error { return leak })
	})
	src.set("hunter2")
	mustGet(t, g)
	src.fail(leak)
	wantKind(t, g.Err(), ErrSourceFailed, "bad [redacted]")
	wantKind(t, g.Close(), errCloseFailed, "bad [redacted]")
}

func TestSourceErrorIsScrubbedOfTheLastGoodCredentials(t *testing.T) {
	var b backend
	var src pushSource
	g := closing(t, NewFrom(src.source(), b.login, WithKeepLastGood()))
	src.set("hunter2")
	mustGet(t, g)
	src.fail(ErrNoCredentials)
	src.fail(errors.New("bad hunter2"))
	wantKind(t, g.Err(), ErrSourceFailed, "bad [redacted]")
}
