package crashtest

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/safereconcile/safereconcile/examples/internal/conformance/crashtest/widget"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/finalizer/crashtest"
)

// testCalls sweeps controllers whose calls to a cloud are fault points.
func testCalls(t *testing.T, cfg *rest.Config) {
	together(t, map[string]func(*testing.T){
		"the code of the page on creating things once passes": func(t *testing.T) {
			showsCode(t, "../../../../docs/exactly-once.md", "widget/addresses.go", "docs/exactly-once.md.\n", "")
			showsCode(t, "../../../../docs/exactly-once.md", "calls_test.go", "\n// The page shows this.\n", "\n// The page ends.")
			sweepAddresses(t, cfg, &widget.FakeAddresses{})
		},
		"the log names what every run leaves, and a story shows a call's error": func(t *testing.T) {
			fake, spy := &widget.FakeAddresses{}, &recorder{TB: t}
			leaky := withAddresses(fake, false, func(calls crashtest.Calls) widget.AddressAPI { return neverDeletes{faultyCloud{fake, calls}} })
			leaky.sweep(spy, cfg, crashtest.WithReplay("stage 1: refuse call Create"))
			spy.mustLog("even without faults, outside.")
			leaky.mustFail(t, cfg, []string{`call Delete\n.*returns: the address is locked`}, short,
				crashtest.WithCheck(func(context.Context, string) error { return expect.That(len(fake.All()) == 0, "an address is left") }))
		},
		"a lost reply over HTTP leaks an address": func(t *testing.T) {
			overHTTP(t, true).mustFail(t, cfg, []string{`FAULT: the reply to call POST /addresses is lost`, `exactly-once\.md`},
				crashtest.WithReplay("stage 1: lose the reply to call POST /addresses"), short)
		},
	})
}

// The page shows this.

type faultyCloud struct {
	fake  *widget.FakeAddresses
	calls crashtest.Calls
}

func (c faultyCloud) Create(ctx context.Context, tag string) (string, error) {
	return crashtest.Call(c.calls, "Create", func() (string, error) { return c.fake.Create(ctx, tag) })
}

func (c faultyCloud) Find(ctx context.Context, tag string) ([]string, error) {
	return crashtest.Call(c.calls, "Find", func() ([]string, error) { return c.fake.Find(ctx, tag) })
}

func (c faultyCloud) Delete(ctx context.Context, id string) error {
	return c.calls.Do("Delete", func() error { return c.fake.Delete(ctx, id) })
}

func sweepAddresses(t *testing.T, cfg *rest.Config, fake *widget.FakeAddresses) {
	run := func(ctx context.Context, cfg *rest.Config, namespace string) error {
		return runManager(ctx, cfg, namespace, faultyCloud{fake, crashtest.CallsOf(ctx)})
	}
	w := widget.New("w", widget.Spec{})
	crashtest.Sweep(t, cfg, run, []crashtest.Stage{crashtest.Create(w), crashtest.Delete(w)},
		crashtest.WithOutside(fake.All, fake.Reset))
}

// The page ends.

func runManager(ctx context.Context, cfg *rest.Config, namespace string, cloud widget.AddressAPI) error {
	return widget.Address(cloud, false).Run(ctx, cfg, namespace)
}

// neverDeletes ignores that each delete fails.
type neverDeletes struct{ faultyCloud }

func (c neverDeletes) Delete(context.Context, string) error {
	_ = c.calls.Do("Delete", func() error { return errors.New("the address is locked") })
	return nil
}

// withAddresses gives the controller the client that connect returns.
func withAddresses(fake *widget.FakeAddresses, bug bool, connect func(crashtest.Calls) widget.AddressAPI) subject {
	return subject{func(ctx context.Context, cfg *rest.Config, namespace string) error {
		return widget.Address(connect(crashtest.CallsOf(ctx)), bug).Run(ctx, cfg, namespace)
	}, []crashtest.Stage{crashtest.Create(sized(1)), crashtest.Delete(sized(0))}, []crashtest.Option{crashtest.WithOutside(fake.All, fake.Reset)}}
}

func overHTTP(t testing.TB, bug bool) subject {
	fake, routes := &widget.FakeAddresses{}, http.NewServeMux()
	routes.HandleFunc("POST /addresses", func(w http.ResponseWriter, req *http.Request) {
		id, _ := fake.Create(req.Context(), req.FormValue("tag"))
		_ = json.NewEncoder(w).Encode(id)
	})
	routes.HandleFunc("GET /addresses", func(w http.ResponseWriter, req *http.Request) {
		ids, _ := fake.Find(req.Context(), req.FormValue("tag"))
		_ = json.NewEncoder(w).Encode(ids)
	})
	routes.HandleFunc("DELETE /addresses/{id}", func(_ http.ResponseWriter, req *http.Request) {
		_ = fake.Delete(req.Context(), req.PathValue("id"))
	})
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	return withAddresses(fake, bug, func(calls crashtest.Calls) widget.AddressAPI {
		return httpCloud{server.URL, &http.Client{Transport: calls.Transport(nil)}}
	})
}

type httpCloud struct {
	url    string
	client *http.Client
}

func (c httpCloud) send(ctx context.Context, method, path string, result any) error {
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, nil)
	if err != nil {
		return err
	}
	resp, err := c.client.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if result == nil {
		_, err = io.Copy(io.Discard, resp.Body)
		return err
	}
	return json.NewDecoder(resp.Body).Decode(result)
}

func (c httpCloud) Create(ctx context.Context, tag string) (id string, err error) {
	err = c.send(ctx, http.MethodPost, "/addresses?tag="+tag, &id)
	return id, err
}

func (c httpCloud) Find(ctx context.Context, tag string) (ids []string, err error) {
	err = c.send(ctx, http.MethodGet, "/addresses?tag="+tag, &ids)
	return ids, err
}

func (c httpCloud) Delete(ctx context.Context, id string) error {
	return c.send(ctx, http.MethodDelete, "/addresses/"+id, nil)
}
