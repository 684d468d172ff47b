package lazyinit

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/safereconcile/safereconcile/safe"
)

func TestErrorsAreScrubbed(t *testing.T) {
	const secret = `s3cr"et/<&> pass`
	inJSON, _ := json.Marshal(secret)
	longToken := strings.Repeat("0123456789abcdef", 100)
	for name, tc := range map[string]struct{ value, message, want string }{
		"plain":                  {secret, "bad " + secret + "!", "bad [redacted]!"},
		"trimmed":                {"\ufeffhunter2\r\n", "bad hunter2", "bad [redacted]"},
		"UTF-16":                 {utf16LE("hunter2"), "bad hunter2", "bad [redacted]"},
		"quoted":                 {secret, fmt.Sprintf("bad %q", secret), `bad "[redacted]"`},
		"JSON":                   {secret, "bad " + string(inJSON), `bad "[redacted]"`},
		"query":                  {secret, "GET /?p=" + url.QueryEscape(secret), "GET /?p=[redacted]"},
		"cut inside a character": {"éclair-42", fmt.Sprintf("bad %q", "éclair-42"[1:9]), `bad "[redacted]"`},
		"ASCII only":             {"crème-brûlée", fmt.Sprintf("bad %+q", "crème-brûlée"), `bad "[redacted]"`},
		"user info":              {"a$b c&d/e=f", "bad " + url.User("a$b c&d/e=f").String(), "bad [redacted]"},
		"base64":                 {"hunter2!!", "bad " + base64.StdEncoding.EncodeToString([]byte("hunter2!!")), "bad [redacted]"},
		"INI file":               {"[Global]\npassword = two words\n", "bad login (two words)", "bad login ([redacted])"},
		"short setting":          {"[Global]\npassword = 4711\n", "bad password: 4711", "bad password: [redacted]"},
		"YAML file":              {"auth:\n  password: 'two words' # old\n", "bad two words", "bad [redacted]"},
		"JSON file":              {`{"user":"alice","key":"hunter2"}`, "alice: bad hunter2", "[redacted]: bad [redacted]"},
		"URL":                    {"postgres://app:hunter2@db/x", "bad hunter2", "bad [redacted]"},
		"short":                  {"1", "status 401 for id 1", "status 401 for id [redacted]"},
		"overlapping":            {"ababab", "bad abababab", "bad [redacted]"},
		"cut short":              {longToken, "bad " + longToken[:50] + "...", "bad [redacted]..."},
		"at our own cut":         {"hunter2", strings.Repeat(" ", maxCauseBytes-4) + "hunter2 and more", "[red..."},
		"many lines":             {"hunter2", "first\n\tsecond\x00third", "first second third"},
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
	if strings.Contains(log+err.Error(), "hunter2") || strings.Count(log, "Observed a panic") != 1 || !strings.Contains(log, "bad [redacted]") || !strings.Contains(log, "buildError") {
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

// sharedRun returns eight bytes in a row that are in both, if there are any.
func sharedRun(secret, text string) string {
	for ; len(secret) >= 8; secret = secret[1:] {
		if strings.Contains(text, secret[:8]) {
			return secret[:8]
		}
	}
	return ""
}

func TestPasswordThatAParserCutsStaysHidden(t *testing.T) {
	const password = "Plum7Kettle9Fox#z"
	err := buildError(t, withPassword(password), func(creds Credentials) error {
		typed, _ := creds.Text("password")
		_, err := url.Parse("https://admin:" + typed + "@cloud.example/v3")
		return err
	})
	if sharedRun(password, err.Error()) != "" || !strings.Contains(err.Error(), "invalid port") {
		t.Errorf("got %v", err)
	}
}

func TestSecretInOtherShapesStaysHidden(t *testing.T) {
	const password = "Plum7 Kettle9 Fox"
	messages := []string{"Plum7\n  Kettle9\n  Fox"}
	for _, user := range []string{"a", "ab", "abc"} {
		messages = append(messages, base64.StdEncoding.EncodeToString([]byte(user+":"+password)))
	}
	for _, message := range messages {
		err := buildError(t, withPassword(password), func(Credentials) error { return errors.New(message) })
		if _, cause, _ := strings.Cut(err.Error(), "failed: "); sharedRun(password, cause) != "" || len(cause) > len("[redacted]")+10 {
			t.Errorf("%q became %q", message, cause)
		}
	}
}

func TestPasswordFromBeforeARotationStaysHidden(t *testing.T) {
	var src pushSource
	g := closing(t, NewFrom(src.source(), func(context.Context, Credentials) (int, error) { return 0, errors.New("bad hunter2") }))
	src.set("hunter2")
	src.set("another")
	wantKind(t, getErr(g), ErrBuildFailed, "bad [redacted]")
}

// onPanic adds one of apimachinery's panic handlers for the length of a test.
func onPanic(t *testing.T, handle func(*safe.PanicError)) {
	before := utilruntime.PanicHandlers
	utilruntime.PanicHandlers = append(slices.Clone(before), func(_ context.Context, p any) { handle(p.(*safe.PanicError)) })
	t.Cleanup(func() { utilruntime.PanicHandlers = before })
}

func TestNoRunOfASecretGetsOut(t *testing.T) {
	var heard logBuffer
	describe := func(p *safe.PanicError) { _, _ = fmt.Fprintf(&heard, "%+v %v\n", p, p.Value()) }
	onPanic(t, describe)
	rapid.Check(t, func(t *rapid.T) {
		// Nothing else that is written has eight of these in a row.
		secret := rapid.StringMatching(`([QXZJ79é][QXZJ79#%&/:@"\\ \n=+]){4,150}`).Draw(t, "secret")
		message := strings.Repeat("-", rapid.IntRange(0, maxCauseBytes).Draw(t, "lead"))
		for range rapid.IntRange(1, 3).Draw(t, "cuts") {
			from := rapid.IntRange(0, len(secret)-8).Draw(t, "from")
			cut := secret[from:rapid.IntRange(from+8, len(secret)).Draw(t, "to")]
			message += fmt.Sprintf(rapid.SampledFrom([]string{"%s", "<%s>", "%q", "%+q"}).Draw(t, "verb"), cut)
		}
		where := rapid.SampledFrom([]string{"builder", "its goroutine", "closer", "fetch", "observer"}).Draw(t, "where")
		how := rapid.SampledFrom([]string{"error", "panic", "panic with error"}).Draw(t, "how")
		leakIn := func(place string) error {
			switch {
			case place != where:
				return nil
			case how == "panic":
				panic(message)
			case how == "panic with error":
				panic(errors.New(message))
			}
			return errors.New(message)
		}
		hear := func(err error) {
			_, _ = fmt.Fprintf(&heard, "%v %+v %#v\n", err, err, err)
			// Panic handlers get only the first few repeats, but would get this one.
			if p := new(*safe.PanicError); errors.As(err, p) {
				describe(*p)
			}
		}

		var v vault
		v.store(secret)
		g := NewFrom(FromFunc(v.fetch, time.Hour), func(ctx context.Context, _ Credentials) (int, error) {
			return 1, errors.Join(leakIn("builder"),
				<-safe.Go(ctx, func(context.Context) error { return leakIn("its goroutine") }),
				OnClose(ctx, func() error { return leakIn("closer") }))
		}, WithObserver(func(_ context.Context, e Event) {
			hear(e.Err)
			if e.Reason == Invalidated {
				_ = leakIn("observer")
			}
		}))
		hear(getErr(g))
		v.answerWith(func(context.Context) (map[string][]byte, error) { return withPassword(secret), leakIn("fetch") })
		g.Invalidate(1)
		hear(getErr(g))
		hear(g.Err())
		hear(g.Close())
		if leaked := leakedGoroutines(); leaked != "" {
			t.Fatalf("still running:\n%s", leaked)
		}
		all := heard.take() + logged.take()
		if run := sharedRun(secret, all); run != "" {
			t.Fatalf("%q got out:\n%s", run, all)
		}
		if where != "observer" && !strings.Contains(all, "fail") && !strings.Contains(all, "cannot read") {
			t.Fatalf("nothing failed:\n%s", all)
		}
	})
}

func TestPanicIsScrubbedWhereverTheGuardsContextGoes(t *testing.T) {
	// Each runs as the guard is closed, and has a panic on a goroutine of its own.
	for _, where := range []string{"closer", "observer", "fetch"} {
		panics, fetching := make(chan error, 1), make(chan struct{})
		leakIn := func(ctx context.Context, place string) {
			if place == where {
				panics <- <-safe.Go(ctx, func(context.Context) error { panic("bad hunter2") })
			}
		}
		var v vault
		v.store("hunter2")
		g := NewFrom(FromFunc(v.fetch, time.Millisecond), func(ctx context.Context, _ Credentials) (int, error) {
			return 1, OnCloseContext(ctx, func(ctx context.Context) error { leakIn(ctx, "closer"); return nil })
		}, WithObserver(func(ctx context.Context, e Event) {
			if e.Reason == Closed {
				leakIn(ctx, "observer")
			}
		}))
		mustGet(t, g)
		v.answerWith(func(ctx context.Context) (map[string][]byte, error) {
			close(fetching)
			<-ctx.Done()
			leakIn(ctx, "fetch")
			return nil, ctx.Err()
		})
		receive(t, fetching)
		must(t, g.Close())
		if err := receive(t, panics); !strings.Contains(err.Error(), "bad [redacted]") {
			t.Errorf("in the %s: %v", where, err)
		}
	}
}

func TestPanicValueThatCannotBeCheckedIsWithheld(t *testing.T) {
	type token string
	type login struct{ Password []byte }
	valueOf := func(err error) any {
		var p *safe.PanicError
		if !errors.As(err, &p) {
			t.Fatalf("%v holds no PanicError", err)
		}
		return p.Value()
	}
	for want, value := range map[any]any{
		"value of type []uint8":         []byte("hunter2"),
		"value of type lazyinit.token":  token("hunter2"),
		"value of type *lazyinit.login": &login{[]byte("hunter2")},
		"value of type *url.Userinfo":   url.UserPassword("admin", "hunter2"),
		"bad [redacted]":                fmt.Errorf("bad %w", errors.New("hunter2")),
		errBoom:                         errBoom,
		42:                              42,
	} {
		if got := valueOf(buildError(t, withPassword("hunter2"), func(Credentials) error { panic(value) })); got != want {
			t.Errorf("got %#v, want %#v", got, want)
		}
	}
	noCredentials := closing(t, New(func(context.Context) (int, error) { panic(token("oops")) }))
	if got := valueOf(getErr(noCredentials)); got != token("oops") {
		t.Errorf("without credentials: got %#v", got)
	}
}

func TestOneBuilderBugUnderManyKeysIsLoggedAsBySafe(t *testing.T) {
	var handled atomic.Int32
	onPanic(t, func(*safe.PanicError) { handled.Add(1) })
	logged.take()
	k := closing(t, NewKeyed(func(context.Context, int) (int, error) { panic("oops") }))
	for key := range 200 {
		_, err := k.Get(background, key, "")
		wantKind(t, err, ErrBuildFailed, "oops", "redact_test.go")
	}
	if stacks := strings.Count(logged.take(), "Observed a panic"); stacks > 5 || stacks != int(handled.Load()) {
		t.Errorf("got %d stacks and %d calls of a panic handler", stacks, handled.Load())
	}
}

func TestScrubbingIsPreparedOncePerChange(t *testing.T) {
	creds := snapshotOf(withPassword(strings.Repeat("key: a-long-value\n", 2000)))
	// AllocsPerRun does not count its first run.
	if got := testing.AllocsPerRun(3, func() { hide("boom", creds) }); got > 40 {
		t.Errorf("a failure allocates %v times", got)
	}
}

func TestErrorOfAFetchIsScrubbedOfWhatItHadRead(t *testing.T) {
	var b backend
	g := closing(t, NewFrom(FromFunc(func(context.Context) (map[string][]byte, error) {
		return withPassword("hunter2"), errors.New("bad hunter2")
	}, time.Hour), b.login))
	wantKind(t, getErr(g), ErrSourceFailed, "bad [redacted]")
}

func TestErrorOfAMissingPartIsScrubbedOfTheOtherParts(t *testing.T) {
	var b backend
	g := closing(t, NewFrom(Join(map[string]Source{
		"auth": FromFunc(func(context.Context) (map[string][]byte, error) { return withPassword("hunter2"), nil }, time.Hour),
		"db": FromFunc(func(context.Context) (map[string][]byte, error) {
			return nil, fmt.Errorf("%w: GET /db?token=hunter2", ErrNoCredentials)
		}, time.Hour),
	}), b.login))
	wantKind(t, getErr(g), ErrNoCredentials, "token=[redacted]")
}

func TestUseHidesCredentialsInItsCallbacksError(t *testing.T) {
	const token = "tok_4Fq9ZtLm82xW"
	var src pushSource
	var b backend
	g := closing(t, NewFrom(src.source(), b.login))
	src.set(token)
	fail := func(err error) error { return g.Use(background, func(context.Context, *client) error { return err }) }

	leak := &url.Error{Op: "Get", URL: "https://cloud.example/v1?token=" + token, Err: errNotFound}
	err := fail(leak)
	var sdkErr *url.Error
	if want := `Get "https://cloud.example/v1?token=[redacted]": secrets "cloud" not found`; err.Error() != want {
		t.Errorf("got %q, want %q", err, want)
	}
	if printed := fmt.Sprintf("%+v %#v", err, err); strings.Contains(printed, token) {
		t.Errorf("leaked: %s", printed)
	}
	if !errors.As(err, &sdkErr) || sdkErr != leak || !errors.Is(err, errNotFound) || !apierrors.IsNotFound(err) {
		t.Errorf("%v has lost its cause", err)
	}
	if err := fail(errors.New(strings.Repeat("a long page ", 1000) + token)); strings.Contains(err.Error(), token) {
		t.Error("a token late in a long error got out")
	}
	for _, harmless := range []error{errBoom, errNotFound, errors.New("two\nlines"), errors.New(strings.Repeat("long ", 1000))} {
		if err := fail(harmless); err != harmless {
			t.Errorf("%q came back as another value", harmless)
		}
	}

	err = g.Use(background, func(context.Context, *client) error {
		for _, next := range []string{"second", "third", "fourth"} {
			src.set(next)
		}
		return leak
	})
	if strings.Contains(err.Error(), token) {
		t.Errorf("after three rotations: %v", err)
	}
}

func TestPanicInUseIsHiddenAndKeepsItsPlace(t *testing.T) {
	var src pushSource
	var b backend
	g := closing(t, NewFrom(src.source(), b.login))
	src.set("hunter2")
	err := safe.Do(background, func(ctx context.Context) error {
		return g.Use(ctx, func(_ context.Context, c *client) error { panic("bad " + c.password) })
	})
	if !strings.Contains(err.Error(), `"bad [redacted]" at lazyinit.TestPanicInUse`) {
		t.Errorf("got %v", err)
	}
}

func TestShortPasswordStaysHidden(t *testing.T) {
	parse := func(address string) string {
		_, err := url.Parse(address)
		return err.Error()
	}
	for _, tc := range []struct{ value, message, password string }{
		{"postgres://u:q7Zk2m/db", parse("postgres://u:q7Zk2m/db"), "q7Zk2m"},
		{"q7Zk2m/db", parse("postgres://u:q7Zk2m/db@host/app"), "q7Zk2m"},
		{"q7Zk2m#1x", parse("postgres://u:q7Zk2m#1x@host/app"), "q7Zk2m"},
		{"long-start@q7Zk2m", "lookup q7Zk2m: no such host", "q7Zk2m"},
		{"postgres://u:q7%2FZk@host/db", "bad password q7/Zk", "q7/Zk"},
		{"host=db password=q7Z sslmode=require", "bad password q7Z", "q7Z"},
		{"app:q7Z@tcp(db:3306)/x", "bad password q7Z", "q7Z"},
		{"q7/Zk2m/Xw9", `{"bad":"q7\/Zk2m\/Xw9"}`, "Zk2m"},
		{"postgres://u:q7Z#2m@h/db", parse("postgres://u:q7Z#2m@h/db"), "q7Z"},
		{"postgres://u:q7Z/2mx@h/db", parse("postgres://u:q7Z/2mx@h/db"), "q7Z"},
		{"postgres://u:q7Z/2mx@h/db", "password q7Z/2mx is wrong", "2mx"},
		{"Tr0ub&dor/3x", "GET /?next=" + url.QueryEscape("/?p="+url.QueryEscape("Tr0ub&dor/3x")), "Tr0ub"},
		{`a"b\c"d1`, fmt.Sprintf("%q", fmt.Sprintf(`{"p":%q}`, `a"b\c"d1`)), "d1"},
		{"S3cretPassw0rd:x@db", `unsupported protocol scheme "s3cretpassw0rd"`, "s3cret"},
		{`{"auths":{"r":{"auth":"` + base64.StdEncoding.EncodeToString([]byte("bob:longpassword123")) + `"}}}`, "bad longpassword123", "longpass"},
		{"<server>\n<password>hunter2</password>\n</server>", "bad hunter2", "hunter2"},
		{"bob/hunter2@db:1521/orcl", "bad hunter2", "hunter2"},
		{`{"keys":["abc123"]}`, "bad abc123", "abc123"},
		{"keys: [abc123, def456]", "bad def456", "def456"},
		{"keys:\n  - abc123\n", "bad abc123", "abc123"},
		{"user: bob\npassword: *hunter2\n", "yaml: unknown anchor 'hunter2' referenced", "hunter2"},
	} {
		err := buildError(t, withPassword(tc.value), func(Credentials) error { return errors.New(tc.message) })
		if strings.Contains(err.Error(), tc.password) {
			t.Errorf("with %q: %v", tc.value, err)
		}
	}
}

func TestNoWholePasswordGetsOut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		password := rapid.StringMatching(`[QXZJ][QXZJ79!~>?_-]{1,10}[QXZJ]`).Draw(t, "password")
		value := fmt.Sprintf(rapid.SampledFrom([]string{
			"%s", "%s\r\n", "[default]\npassword = %s\n", "auth:\n  password: %q\n", `{"user":"app","password":"%s"}`,
			"DB_PASSWORD=%s\nDB_HOST=db\n", "postgres://app:%s@db/x",
		}).Draw(t, "file"), password)
		login := []byte(rapid.StringMatching(`[a-z]{0,6}`).Draw(t, "user") + ":" + password)
		spelling := rapid.SampledFrom([]string{
			password, url.QueryEscape(password), base64.StdEncoding.EncodeToString(login), base64.RawURLEncoding.EncodeToString(login),
			url.QueryEscape(base64.StdEncoding.EncodeToString(login)),
		}).Draw(t, "spelling")
		err := buildError(t, withPassword(value), func(Credentials) error { return fmt.Errorf("sent Basic %s, got 401", spelling) })
		if strings.Contains(err.Error(), spelling) || !strings.Contains(err.Error(), "got 401") {
			t.Fatalf("got %v", err)
		}
	})
}

func TestErrorAboutAKubeconfigStaysReadable(t *testing.T) {
	const kubeconfig = `apiVersion: v1
kind: Config
clusters:
- cluster:
    certificate-authority-data: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUM=
    server: https://east.example:6443
  name: east
contexts:
- context: {cluster: east, user: robot}
  name: east
current-context: east
users:
- name: robot
  user:
    client-certificate-data: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUQ=
    token: 9f2c7d1e0b5a4c38
`
	asJSON, err := yaml.YAMLToJSON([]byte(kubeconfig))
	must(t, err)
	var indented bytes.Buffer
	must(t, json.Indent(&indented, asJSON, "", "  "))
	for _, file := range []string{kubeconfig, strings.ReplaceAll(kubeconfig, "\n", "\r\n"), utf16LE(kubeconfig), string(asJSON), indented.String()} {
		for _, readable := range []string{
			"tls: failed to verify certificate: x509: certificate signed by unknown authority",
			"invalid configuration: no server found for cluster, and current-context is not set",
			"client-certificate-data and client-key-data are both needed",
		} {
			err := buildError(t, withPassword(file), func(Credentials) error { return errors.New(readable + " (9f2c7d1e0b5a4c38)") })
			wantKind(t, err, ErrBuildFailed, readable+" ([redacted])")
		}
	}
}
