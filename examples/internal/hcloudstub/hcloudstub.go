// Package hcloudstub stands in for the part of the Hetzner Cloud API that the
// loadbalancer example uses, so that the real SDK runs without an account.
// State is in memory, and every action succeeds at once.
package hcloudstub

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strconv"
	"sync"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"
)

// API is an http.Handler for load balancers and floating IPs. It is safe for
// concurrent use.
type API struct {
	mux *http.ServeMux

	mu          sync.Mutex
	lastID      int64
	lastAddress netip.Addr
	balancers   map[int64]*schema.LoadBalancer
	floatingIPs map[int64]*schema.FloatingIP
}

// New returns an API that holds nothing.
func New() *API {
	a := &API{
		mux:         http.NewServeMux(),
		lastAddress: netip.MustParseAddr("198.18.0.0"), // reserved for tests
		balancers:   map[int64]*schema.LoadBalancer{},
		floatingIPs: map[int64]*schema.FloatingIP{},
	}
	a.routeLoadBalancers()
	a.routeFloatingIPs()
	return a
}

// Client returns an SDK client that calls a directly, without opening a port.
func (a *API) Client() *hcloud.Client {
	return newClient("http://127.0.0.1", directTransport{a})
}

// Connect returns an SDK client for an API served at url, for example by
// httptest.NewServer in another process.
func Connect(url string) *hcloud.Client {
	return newClient(url, &http.Transport{}) // no proxy from the environment
}

func newClient(url string, transport http.RoundTripper) *hcloud.Client {
	return hcloud.NewClient(
		hcloud.WithEndpoint(url),
		hcloud.WithHetznerEndpoint(url),
		hcloud.WithToken("stand-in"),
		hcloud.WithHTTPClient(&http.Client{Transport: transport}),
	)
}

type directTransport struct{ handler http.Handler }

func (t directTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	t.handler.ServeHTTP(recorder, req.Clone(req.Context()))
	resp := recorder.Result()
	resp.Request = req
	return resp, nil
}

// Resources lists all that exists, sorted, as "floating-ip/NAME" and
// "load-balancer/NAME". Whatever outlives its Service has leaked.
func (a *API) Resources() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	var names []string
	for _, lb := range a.balancers {
		names = append(names, "load-balancer/"+lb.Name)
	}
	for _, ip := range a.floatingIPs {
		names = append(names, "floating-ip/"+ip.Name)
	}
	slices.Sort(names)
	return names
}

// ServeHTTP implements http.Handler.
func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.mux.ServeHTTP(w, r)
}

// A refusal is an error response.
type refusal struct {
	status int
	code   hcloud.ErrorCode
	reason string
}

func invalid(reason string) refusal {
	return refusal{http.StatusUnprocessableEntity, hcloud.ErrorCodeInvalidInput, reason}
}

var nameTaken = refusal{http.StatusConflict, hcloud.ErrorCodeUniquenessError, "the name is taken"}

// noBody is the request type of a route that reads none.
type noBody struct{}

// route serves pattern with fn, which returns a response body or a refusal.
func route[Body any](a *API, pattern string, fn func(*http.Request, Body) any) {
	a.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		var body Body
		var response any
		if _, skip := any(body).(noBody); !skip && json.NewDecoder(r.Body).Decode(&body) != nil {
			response = invalid("the body is not valid JSON")
		} else {
			response = fn(r, body)
		}
		w.Header().Set("Content-Type", "application/json")
		if refused, ok := response.(refusal); ok {
			w.WriteHeader(refused.status)
			response = schema.ErrorResponse{Error: schema.Error{Code: string(refused.code), Message: refused.reason}}
		}
		_ = json.NewEncoder(w).Encode(response) // fails only if the client has gone
	})
}

// routeItem is route for a pattern whose {id} names one of items.
func routeItem[Item, Body any](a *API, pattern string, items map[int64]*Item, fn func(*Item, Body) any) {
	route(a, pattern, func(r *http.Request, body Body) any {
		id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
		if err != nil || items[id] == nil {
			return refusal{http.StatusNotFound, hcloud.ErrorCodeNotFound, "no such resource"}
		}
		return fn(items[id], body)
	})
}

// named returns the items called name, or all of them if name is empty.
func named[Item any](items map[int64]*Item, name string, nameOf func(*Item) string) []Item {
	found := []Item{}
	for _, id := range slices.Sorted(maps.Keys(items)) {
		if name == "" || nameOf(items[id]) == name {
			found = append(found, *items[id])
		}
	}
	return found
}

func (a *API) allocate() (id int64, address string) {
	a.lastID++
	a.lastAddress = a.lastAddress.Next()
	return a.lastID, a.lastAddress.String()
}

var succeeded = schema.ActionGetResponse{Action: schema.Action{ID: 1, Status: string(hcloud.ActionStatusSuccess), Progress: 100}}
