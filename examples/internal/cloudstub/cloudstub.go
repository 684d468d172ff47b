// Package cloudstub is a stand-in for the provider example's cloud, in memory and on loopback.
package cloudstub

import (
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"
)

// A Cloud has accounts, and buckets whose names all accounts share.
type Cloud struct {
	*httptest.Server
	tokenLife time.Duration

	mu        sync.Mutex
	passwords map[string]string  // By account.
	sessions  map[string]session // By token.
	owners    map[string]string  // The account of each bucket.
	logins    map[string]int     // Attempts, by account.
}

type session struct {
	account string
	expires time.Time
}

// Start serves HTTPS on a free loopback port until Close.
func Start(tokenLife time.Duration) *Cloud {
	c := &Cloud{
		tokenLife: tokenLife,
		passwords: map[string]string{}, sessions: map[string]session{}, owners: map[string]string{}, logins: map[string]int{},
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /sessions", c.login)
	mux.HandleFunc("PUT /buckets/{name}", c.onBucket(c.ensure))
	mux.HandleFunc("DELETE /buckets/{name}", c.onBucket(c.remove))
	c.Server = httptest.NewTLSServer(mux)
	return c
}

// CA returns the certificate that clients must trust, as PEM.
func (c *Cloud) CA() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Certificate().Raw})
}

// SetPassword creates an account, or changes its password and ends its sessions.
func (c *Cloud) SetPassword(account, password string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.passwords[account] = password
	maps.DeleteFunc(c.sessions, func(_ string, s session) bool { return s.account == account })
}

// Buckets returns the account of each bucket.
func (c *Cloud) Buckets() map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.owners)
}

// DeleteBuckets deletes those of every account.
func (c *Cloud) DeleteBuckets() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.owners)
}

// Logins returns how often someone has tried to log in to an account.
func (c *Cloud) Logins(account string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.logins[account]
}

func (c *Cloud) login(w http.ResponseWriter, req *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	account, password, _ := req.BasicAuth()
	c.logins[account]++
	if want, exists := c.passwords[account]; !exists || password != want {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	reply := struct {
		Token   string    `json:"token"`
		Expires time.Time `json:"expires"`
	}{rand.Text(), time.Now().Add(c.tokenLife)}
	c.sessions[reply.Token] = session{account, reply.Expires}
	_ = json.NewEncoder(w).Encode(reply) // It fails only if the client has left.
}

// ensure refuses a name that another account has.
func (c *Cloud) ensure(name, account string) (status int) {
	if owner, exists := c.owners[name]; exists && owner != account {
		return http.StatusForbidden
	}
	c.owners[name] = account
	return http.StatusOK
}

// remove succeeds if the account has no such bucket.
func (c *Cloud) remove(name, account string) (status int) {
	if c.owners[name] == account {
		delete(c.owners, name)
	}
	return http.StatusOK
}

func (c *Cloud) onBucket(do func(name, account string) (status int)) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		c.mu.Lock()
		defer c.mu.Unlock()
		s := c.sessions[strings.TrimPrefix(req.Header.Get("Authorization"), "Bearer ")]
		if !time.Now().Before(s.expires) {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.WriteHeader(do(req.PathValue("name"), s.account))
	}
}
