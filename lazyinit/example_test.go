package lazyinit_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/safereconcile/safereconcile/lazyinit"
)

// Client stands for an SDK's client.
type Client struct{ Session int }

var errUnauthorized = errors.New("401 Unauthorized")

// A failure is reported, and then retried.
func ExampleNew() {
	attempts := 0
	cloud := lazyinit.New(func(context.Context) (*Client, error) {
		if attempts++; attempts == 1 {
			return nil, errors.New("connection refused")
		}
		return &Client{Session: attempts}, nil
	}, lazyinit.WithName("cloud"), lazyinit.WithBackoff(time.Millisecond, time.Second))
	defer func() { _ = cloud.Close() }()

	_, err := cloud.Get(context.Background())
	fmt.Println(err)

	time.Sleep(lazyinit.RetryAfter(err)) // A controller requeues instead.
	fmt.Println(cloud.Get(context.Background()))
	// Output:
	// lazyinit: cloud: build failed: connection refused
	// &{2} <nil>
}

func ExampleNewFrom() {
	dir, err := os.MkdirTemp("", "mount")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := os.WriteFile(filepath.Join(dir, "token"), []byte("abc123\n"), 0o600); err != nil {
		log.Fatal(err)
	}

	header := lazyinit.NewFrom(lazyinit.FromDir(dir, 10*time.Second),
		func(_ context.Context, creds lazyinit.Credentials) (string, error) {
			fmt.Println("building from", creds)
			token, err := creds.Text("token")
			return "Bearer " + token, err
		})
	defer func() { _ = header.Close() }()

	value, err := header.Get(context.Background())
	fmt.Printf("%q %v\n", value, err)
	// Output:
	// building from [redacted]
	// "Bearer abc123" <nil>
}

// An outage of the vault is told apart from absent credentials.
func ExampleFromFunc() {
	vault := lazyinit.FromFunc(func(context.Context) (map[string][]byte, error) {
		return nil, errors.New("vault is sealed")
	}, time.Minute)

	token := lazyinit.NewFrom(vault, func(_ context.Context, creds lazyinit.Credentials) (string, error) {
		return creds.Text("token")
	})
	defer func() { _ = token.Close() }()

	_, err := token.Get(context.Background())
	fmt.Println(err)
	fmt.Println(errors.Is(err, lazyinit.ErrSourceFailed), errors.Is(err, lazyinit.ErrNoCredentials))
	// Output:
	// lazyinit: cannot read credentials: vault is sealed
	// true false
}

// A wrong password is not tried again at once, and stays out of the error.
func ExampleReject() {
	vault := lazyinit.FromFunc(func(context.Context) (map[string][]byte, error) {
		return map[string][]byte{"password": []byte("hunter2")}, nil
	}, time.Minute)

	cloud := lazyinit.NewFrom(vault, func(_ context.Context, creds lazyinit.Credentials) (*Client, error) {
		password, err := creds.Text("password")
		if err != nil {
			return nil, err
		}
		fmt.Println("logging in")
		return nil, lazyinit.Reject(fmt.Errorf("login with %s: %w", password, errUnauthorized))
	})
	defer func() { _ = cloud.Close() }()

	for range 2 {
		_, err := cloud.Get(context.Background())
		fmt.Println(err, "- retry in", lazyinit.RetryAfter(err).Round(10*time.Second))
	}
	// Output:
	// logging in
	// lazyinit: build failed: credentials rejected: login with [redacted]: 401 Unauthorized - retry in 10s
	// lazyinit: build failed: credentials rejected: login with [redacted]: 401 Unauthorized - retry in 10s
}

// The value stays open until the callback returns.
func ExampleGuard_Use() {
	cloud := lazyinit.New(func(ctx context.Context) (*Client, error) {
		return &Client{Session: 1}, lazyinit.OnClose(ctx, func() error {
			fmt.Println("session closed")
			return nil
		})
	})

	err := cloud.Use(context.Background(), func(_ context.Context, client *Client) error {
		err := cloud.Close() // As if by another goroutine.
		fmt.Println("still using session", client.Session)
		return err
	})
	fmt.Println(err)
	// Output:
	// still using session 1
	// session closed
	// <nil>
}

// An auth failure drops the value, and the next call logs in again.
func ExampleWithInvalidateOn() {
	sessions := 0
	cloud := lazyinit.New(func(context.Context) (*Client, error) {
		sessions++
		return &Client{Session: sessions}, nil
	}, lazyinit.WithInvalidateOn(func(err error) bool { return errors.Is(err, errUnauthorized) }))
	defer func() { _ = cloud.Close() }()

	for range 2 {
		fmt.Println(cloud.Use(context.Background(), func(_ context.Context, client *Client) error {
			if client.Session == 1 {
				return errUnauthorized
			}
			return nil
		}))
	}
	// Output:
	// 401 Unauthorized
	// <nil>
}

func ExampleNewKeyed() {
	sessions := 0
	clusters := lazyinit.NewKeyed(func(context.Context, string) (*Client, error) {
		sessions++
		return &Client{Session: sessions}, nil
	}, lazyinit.WithIdleExpiry(time.Hour))
	defer func() { _ = clusters.Close() }()

	ctx := context.Background()
	fmt.Println(clusters.Get(ctx, "blue", "uid-1"))
	fmt.Println(clusters.Get(ctx, "blue", "uid-1"))
	fmt.Println(clusters.Get(ctx, "blue", "uid-2")) // Deleted and created again.
	fmt.Println(clusters.Forget("blue"))            // Deleted for good.
	// Output:
	// &{1} <nil>
	// &{1} <nil>
	// &{2} <nil>
	// <nil>
}

// secretWith stands for secretsource.Watch.
func secretWith(data map[string]string) lazyinit.Source {
	return lazyinit.FromFunc(func(context.Context) (map[string][]byte, error) {
		raw := map[string][]byte{}
		for key, value := range data {
			raw[key] = []byte(value)
		}
		return raw, nil
	}, time.Minute)
}

// Each part has its own name, and only what is secret is hidden.
func ExampleJoin() {
	cloud := lazyinit.NewFrom(lazyinit.Join(map[string]lazyinit.Source{
		"auth":     secretWith(map[string]string{"user": "volume-bot", "password": "hunter2"}).NotSecret("user"),
		"ca":       secretWith(nil).Optional(),
		"endpoint": lazyinit.FromValue("https://cloud.example"),
	}), func(_ context.Context, creds lazyinit.Credentials) (*Client, error) {
		fmt.Println(creds.Keys(), creds.Has("ca/ca.crt"))
		return nil, errors.New("https://cloud.example does not know volume-bot:hunter2")
	})
	defer func() { _ = cloud.Close() }()

	_, err := cloud.Get(context.Background())
	fmt.Println(err)
	// Output:
	// [auth/password auth/user endpoint] false
	// lazyinit: build failed: https://cloud.example does not know volume-bot:[redacted]
}

func ExampleConditionReason() {
	cloud := lazyinit.NewFrom(lazyinit.Join(map[string]lazyinit.Source{"auth": secretWith(nil)}),
		func(context.Context, lazyinit.Credentials) (*Client, error) { return &Client{}, nil })
	defer func() { _ = cloud.Close() }()

	_, err := cloud.Get(context.Background())
	fmt.Println("reason:", lazyinit.ConditionReason(err))
	fmt.Println("message:", err)
	// Output:
	// reason: CredentialsMissing
	// message: lazyinit: auth: credentials missing
}

// Bucket stands for your kind.
type Bucket struct {
	metav1.ObjectMeta
	SecretName string
}

// Two buckets share a client until one is pointed at another Secret.
func ExampleNewPool() {
	type connection struct{ namespace, secret string }
	sessions := 0
	clouds := lazyinit.NewPool(
		func(c connection) lazyinit.Source { return secretWith(map[string]string{"token": "of " + c.secret}) },
		func(context.Context, connection, lazyinit.Credentials) (*Client, error) {
			sessions++
			return &Client{Session: sessions}, nil
		})
	defer func() { _ = clouds.Close() }()

	reconcile := func(b *Bucket) {
		fmt.Println(clouds.Get(context.Background(), b, connection{b.Namespace, b.SecretName}))
	}
	reconcile(&Bucket{metav1.ObjectMeta{Name: "photos"}, "team"})
	reconcile(&Bucket{metav1.ObjectMeta{Name: "videos"}, "team"})
	reconcile(&Bucket{metav1.ObjectMeta{Name: "videos"}, "studio"})

	clouds.Release(&Bucket{}, types.NamespacedName{Name: "photos"}) // When it is not found.
	fmt.Println(clouds.Objects(&Bucket{}))
	// Output:
	// &{1} <nil>
	// &{1} <nil>
	// &{2} <nil>
	// [/videos]
}

// The session that one bucket finds refused is replaced for all.
func ExamplePool_Use() {
	sessions := 0
	clouds := lazyinit.NewPool(lazyinit.FromValue, func(context.Context, string, lazyinit.Credentials) (*Client, error) {
		sessions++
		return &Client{Session: sessions}, nil
	}, lazyinit.WithInvalidateOn(func(err error) bool { return errors.Is(err, errUnauthorized) }))
	defer func() { _ = clouds.Close() }()

	for _, name := range []string{"photos", "videos"} {
		bucket := &Bucket{ObjectMeta: metav1.ObjectMeta{Name: name}}
		fmt.Println(name, clouds.Use(context.Background(), bucket, "east", func(_ context.Context, client *Client) error {
			if client.Session == 1 {
				return errUnauthorized
			}
			return nil
		}))
	}
	// Output:
	// photos 401 Unauthorized
	// videos <nil>
}

// A client-go controller retries nothing itself: the pool enqueues the bucket
// when the pause is over.
func ExamplePool_Notify() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	clouds := lazyinit.NewPool(lazyinit.FromValue, func(context.Context, string, lazyinit.Credentials) (*Client, error) {
		return nil, errors.New("connection refused")
	}, lazyinit.WithBackoff(time.Millisecond, time.Second))
	defer func() { _ = clouds.Close() }()
	queue := workqueue.NewTyped[types.NamespacedName]()
	defer queue.ShutDown()

	if err := clouds.Notify(ctx, &Bucket{}, queue.Add); err != nil {
		log.Fatal(err)
	}

	_, err := clouds.Get(ctx, &Bucket{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "photos"}}, "east")
	fmt.Println(err)
	next, _ := queue.Get()
	fmt.Println(next)
	// Output:
	// lazyinit: build failed: connection refused
	// default/photos
}

// The renewal fails, and callers go on with the token that is still valid.
func ExampleRenewAt() {
	logins := 0
	cloud := lazyinit.New(func(ctx context.Context) (*Client, error) {
		if logins++; logins > 1 {
			return nil, errors.New("connection refused")
		}
		renew, expire := time.Now().Add(10*time.Millisecond), time.Now().Add(time.Hour)
		return &Client{Session: logins}, lazyinit.RenewAt(ctx, renew, expire)
	})
	defer func() { _ = cloud.Close() }()

	for cloud.Err() == nil { // Reconciles come and go.
		_, _ = cloud.Get(context.Background())
		time.Sleep(time.Millisecond)
	}
	fmt.Println(cloud.Err())
	fmt.Println(cloud.Get(context.Background()))
	// Output:
	// lazyinit: build failed: connection refused
	// &{1} <nil>
}

func ExampleOnCloseContext() {
	cloud := lazyinit.New(func(ctx context.Context) (*Client, error) {
		return &Client{Session: 1}, lazyinit.OnCloseContext(ctx, func(ctx context.Context) error {
			fmt.Println("logging out")
			return ctx.Err()
		})
	})
	fmt.Println(cloud.Get(context.Background()))
	fmt.Println(cloud.Close())
	// Output:
	// &{1} <nil>
	// logging out
	// <nil>
}

// Logging in works and every call is refused, so the logins stop.
func ExampleWithInvalidateOn_refusedAgain() {
	cloud := lazyinit.New(func(context.Context) (*Client, error) { return &Client{}, nil },
		lazyinit.WithInvalidateOn(func(err error) bool { return errors.Is(err, errUnauthorized) }))
	defer func() { _ = cloud.Close() }()

	for range 3 {
		fmt.Println(cloud.Use(context.Background(), func(context.Context, *Client) error { return errUnauthorized }))
	}
	// Output:
	// 401 Unauthorized
	// 401 Unauthorized
	// lazyinit: build failed: credentials rejected: logging in works, but calls are refused right after it; check the account's permissions
}
