package lazyinit

import (
	"context"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func wantPassword(t *testing.T, g *Guard[*client], want string) {
	t.Helper()
	if got := mustGet(t, g).password; got != want {
		t.Fatalf("built from %q, want %q", got, want)
	}
}

func TestJoinNamesThePartThatIsInTheWay(t *testing.T) {
	var b backend
	var auth, ca pushSource
	g := closing(t, NewFrom(Join(map[string]Source{
		"auth": auth.source(), "ca": ca.source().Optional(), "endpoint": FromValue("east"),
	}), b.loginJoined, WithName("cloud")))

	auth.set("first")
	wantKind(t, getErr(g), ErrNotSynced, "cloud (ca: Secret ns/cloud)")
	ca.fail(errForbidden)
	err := getErr(g)
	if wantKind(t, err, ErrSourceFailed, "(ca: Secret"); !apierrors.IsForbidden(err) {
		t.Errorf("%v is not Forbidden", err)
	}
	b.wantLogins(t, 0)

	ca.fail(errNotFound)
	wantPassword(t, g, "auth/password=first endpoint=east")
	must(t, g.Err())
	ca.set("root")
	wantPassword(t, g, "auth/password=first ca/password=root endpoint=east")

	// One part's outage holds up no change of another.
	ca.fail(errBoom)
	auth.set("second")
	wantPassword(t, g, "auth/password=second ca/password=root endpoint=east")
	wantKind(t, g.Err(), ErrSourceFailed, "(ca: Secret")
	auth.fail(errNotFound)
	wantKind(t, getErr(g), ErrNoCredentials, "(auth: Secret")
	b.wantLogins(t, 3)
}

func TestOneSecretUnderTwoNamesRebuildsOnce(t *testing.T) {
	var b backend
	store := newSecretStore()
	store.set("both", "first")
	observer, events := observed()
	g := closing(t, NewFrom(Join(map[string]Source{"a": store.source("both"), "b": store.source("both")}), b.loginJoined, observer))
	mustGet(t, g)
	store.set("both", "second")
	wantPassword(t, g, "a/password=second b/password=second")
	if changes := countEvents(events, CredentialsChanged); changes != 2 {
		t.Errorf("got %d changes, the first reading included", changes)
	}
}

func countEvents(events <-chan Event, reason Reason) (count int) {
	for len(events) > 0 {
		if (<-events).Reason == reason {
			count++
		}
	}
	return count
}

func TestOnlyWhatIsNotSecretStaysReadable(t *testing.T) {
	fetch := func(context.Context) (map[string][]byte, error) {
		return map[string][]byte{"url": []byte("https://east"), "url-key": []byte("wrong-horse")}, nil
	}
	vault := FromFunc(fetch, patience)
	under := func(name string, src Source) Source { return Join(map[string]Source{name: src}) }
	for want, src := range map[string]Source{
		"url=[redacted] url-key=[redacted]":                 vault.NotSecret(),
		"url=https://east url-key=[redacted]":               vault.NotSecret("url"),
		"a/url=https://east a/url-key=[redacted]":           under("a", vault.NotSecret("url")),
		"a/b/url=https://east a/b/url-key=[redacted]":       under("a", under("b", vault)).NotSecret("a/b/url"),
		"a/b/url=https://east a/b/url-key=wrong-horse":      under("a", under("b", vault)).NotSecret("a"),
		"ab/url=[redacted] ab/url-key=[redacted]":           under("ab", vault).NotSecret("a", "url"),
		"a/url=[redacted] a/url-key=[redacted] b=west-1234": Join(map[string]Source{"a": vault, "b": FromValue("west-1234")}),
		"a/url-key=[redacted] b=[redacted]":                 Join(map[string]Source{"a": vault, "b": FromValue("wrong-horse")}),
	} {
		var b backend
		wantKind(t, getErr(closing(t, NewFrom(src, b.loginJoined))), ErrBuildFailed, want)
	}
}

func TestMisusedSourceNamesTheArgument(t *testing.T) {
	var b backend
	for says, src := range map[string]Source{
		"parts is empty":                 Join(nil),
		`name "a/b"`:                     Join(map[string]Source{"a/b": FromValue("")}),
		"ca: misuse: the Source is zero": Join(map[string]Source{"ca": Source{}.Optional()}),
		"a key is empty":                 FromValue("").NotSecret(""),
	} {
		wantKind(t, getErr(closing(t, NewFrom(src, b.login))), errMisuse, says)
	}
}
