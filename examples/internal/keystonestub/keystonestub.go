// Package keystonestub stands in, on loopback, for as much of OpenStack as
// gophercloud needs to log in with a password and to create and read a volume.
package keystonestub

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"
)

// Username is the only account.
const Username = "volume-bot"

// Server is an identity service (Keystone v3) and a block storage service
// (Cinder v3). It is safe for concurrent use.
type Server struct {
	http *httptest.Server

	mu       sync.Mutex
	password string
	tokens   map[string]bool
	volumes  map[string]volume
	logins   Logins
}

// Logins counts login attempts.
type Logins struct{ Accepted, Rejected int }

type volume struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Size   int    `json:"size"`
	Status string `json:"status"`
}

type object = map[string]any

// Start serves until Close.
func Start(password string) *Server {
	s := &Server{password: password, tokens: map[string]bool{}, volumes: map[string]volume{}}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v3/auth/tokens", s.login)
	mux.HandleFunc("GET /volume/v3/{$}", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, http.StatusOK, object{"versions": []object{{"id": "v3.0", "status": "CURRENT"}}})
	})
	mux.HandleFunc("POST /volume/v3/volumes", s.authorized(s.createVolume))
	mux.HandleFunc("GET /volume/v3/volumes/{id}", s.authorized(s.getVolume))
	s.http = httptest.NewServer(mux)
	return s
}

// Close stops the server.
func (s *Server) Close() { s.http.Close() }

// AuthURL returns the identity endpoint.
func (s *Server) AuthURL() string { return s.http.URL + "/v3" }

// SecretData returns a Secret's data for logging in here with password.
func (s *Server) SecretData(password string) map[string][]byte {
	return map[string][]byte{
		"auth-url": []byte(s.AuthURL()),
		"username": []byte(Username),
		"password": []byte(password),
		"domain":   []byte("Default"),
		"project":  []byte("storage-team"),
	}
}

// SetPassword changes the password. Tokens stay valid until RevokeTokens.
func (s *Server) SetPassword(password string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.password = password
}

// RevokeTokens makes every client that has logged in get a 401.
func (s *Server) RevokeTokens() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.tokens)
}

// Logins returns the attempts so far.
func (s *Server) Logins() Logins {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.logins
}

// AddVolume creates an available volume and returns its ID.
func (s *Server) AddVolume(name string) string { return s.store(volume{Name: name, Size: 1}).ID }

func (s *Server) store(v volume) volume {
	s.mu.Lock()
	defer s.mu.Unlock()
	v.ID, v.Status = fmt.Sprintf("vol-%d", len(s.volumes)+1), "available"
	s.volumes[v.ID] = v
	return v
}

func (s *Server) login(w http.ResponseWriter, r *http.Request) {
	var body struct {
		Auth struct {
			Identity struct {
				Password struct {
					User struct{ Name, Password string }
				}
			}
		}
	}
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
		return
	}
	user := body.Auth.Identity.Password.User
	token := s.issueToken(user.Name, user.Password)
	if token == "" {
		// Keystone is more discreet. Some proxies are not, and this tests scrubbing.
		refuse(w, http.StatusUnauthorized, "wrong user or password: "+user.Password)
		return
	}
	w.Header().Set("X-Subject-Token", token)
	reply(w, http.StatusCreated, object{"token": object{
		"expires_at": time.Now().Add(time.Hour).UTC().Format(time.RFC3339),
		"catalog": []object{{
			"type":      "block-storage",
			"endpoints": []object{{"interface": "public", "url": "http://" + r.Host + "/volume/v3"}},
		}},
	}})
}

func (s *Server) issueToken(username, password string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if username != Username || password != s.password {
		s.logins.Rejected++
		return ""
	}
	s.logins.Accepted++
	token := rand.Text()
	s.tokens[token] = true
	return token
}

func (s *Server) authorized(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		valid := s.tokens[r.Header.Get("X-Auth-Token")]
		s.mu.Unlock()
		if !valid {
			refuse(w, http.StatusUnauthorized, "the token is not valid")
			return
		}
		next(w, r)
	}
}

func (s *Server) createVolume(w http.ResponseWriter, r *http.Request) {
	var body struct{ Volume volume }
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
		return
	}
	reply(w, http.StatusAccepted, object{"volume": s.store(body.Volume)})
}

func (s *Server) getVolume(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	v, found := s.volumes[r.PathValue("id")]
	s.mu.Unlock()
	if !found {
		refuse(w, http.StatusNotFound, "no such volume")
		return
	}
	reply(w, http.StatusOK, object{"volume": v})
}

func refuse(w http.ResponseWriter, status int, message string) {
	reply(w, status, object{"error": object{"code": status, "message": message}})
}

func reply(w http.ResponseWriter, status int, body object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // It fails only if the client has left.
}
