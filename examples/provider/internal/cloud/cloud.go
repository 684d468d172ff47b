// Package cloud stands for a vendor's SDK: a password buys a token that expires.
package cloud

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"
)

var errUnauthorized = errors.New("unauthorized")

// IsUnauthorized reports whether the cloud refused a password or a token.
func IsUnauthorized(err error) bool { return errors.Is(err, errUnauthorized) }

// A Session is the reply to a login.
type Session struct {
	Token   string    `json:"token"`
	Expires time.Time `json:"expires"`
}

// A Client acts for one account until its session expires.
type Client struct {
	Session
	endpoint string
	http     *http.Client
}

// Login trusts only the certificates in ca.
func Login(ctx context.Context, endpoint, ca, username, password string) (*Client, error) {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(ca)) {
		return nil, errors.New("the CA holds no PEM certificate")
	}
	c := &Client{endpoint: endpoint, http: &http.Client{
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}},
		Timeout:   30 * time.Second,
	}}
	reply, err := c.send(ctx, http.MethodPost, "/sessions", func(req *http.Request) { req.SetBasicAuth(username, password) })
	if err == nil {
		err = errors.Join(json.NewDecoder(reply.Body).Decode(&c.Session), reply.Body.Close())
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// EnsureBucket creates a bucket unless the account has it.
func (c *Client) EnsureBucket(ctx context.Context, name string) error {
	return c.onBucket(ctx, http.MethodPut, name)
}

// DeleteBucket succeeds if the account has no such bucket.
func (c *Client) DeleteBucket(ctx context.Context, name string) error {
	return c.onBucket(ctx, http.MethodDelete, name)
}

// Close drops the client's connections.
func (c *Client) Close() error {
	c.http.CloseIdleConnections()
	return nil
}

func (c *Client) onBucket(ctx context.Context, method, name string) error {
	reply, err := c.send(ctx, method, "/buckets/"+url.PathEscape(name), func(req *http.Request) {
		req.Header.Set("Authorization", "Bearer "+c.Token)
	})
	if err != nil {
		return err
	}
	return reply.Body.Close()
}

func (c *Client) send(ctx context.Context, method, path string, authorize func(*http.Request)) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.endpoint+path, nil)
	if err != nil {
		return nil, err
	}
	authorize(req)
	reply, err := c.http.Do(req)
	if err != nil || reply.StatusCode == http.StatusOK {
		return reply, err
	}
	_ = reply.Body.Close() // The status says it all.
	if reply.StatusCode == http.StatusUnauthorized {
		return nil, fmt.Errorf("%s %s: %w", method, req.URL, errUnauthorized)
	}
	return nil, fmt.Errorf("%s %s: %s", method, req.URL, reply.Status)
}
