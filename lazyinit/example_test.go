package lazyinit_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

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

// A wrong password is tried once, and stays out of the error.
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
		fmt.Println(err, "- retry in", lazyinit.RetryAfter(err).Round(time.Minute))
	}
	// Output:
	// logging in
	// lazyinit: build failed: credentials rejected: login with [redacted]: 401 Unauthorized - retry in 15m0s
	// lazyinit: build failed: credentials rejected: login with [redacted]: 401 Unauthorized - retry in 15m0s
}

// A leased value stays open until the callback returns.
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
