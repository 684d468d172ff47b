package crashtest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
)

// What needs an API server is tested in examples/internal/conformance/crashtest.

type recorder struct {
	testing.TB
	failure string
}

func (r *recorder) Errorf(format string, args ...any) { r.failure += fmt.Sprintf(format, args...) }

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func idle(ctx context.Context, _ *rest.Config, _ string) error { <-ctx.Done(); return nil }

// offline returns a config whose requests go nowhere, and their count.
func offline(host string) (*rest.Config, *int) {
	requests := new(int)
	return &rest.Config{Host: host, Transport: roundTripper(func(*http.Request) (*http.Response, error) {
		*requests++
		return nil, errors.New("offline")
	})}, requests
}

func TestOnlyLoopbackIsSweptUnlessAllowed(t *testing.T) {
	for host, loopback := range map[string]bool{
		"https://127.0.0.1:6443": true, "127.8.0.1:6443": true, "https://[::1]:6443/": true, "http://LocalHost": true,
		"https://cluster.invalid": false, "https://192.0.2.1:6443": false, "0.0.0.0:6443": false, "https://[2001:db8::1]": false,
		"https://localhost.invalid": false, "https://127.0.0.1.invalid": false, "https://127.0.0.1@cluster.invalid": false,
		"https://cluster.invalid/127.0.0.1": false,
	} {
		for _, allowed := range []bool{false, true} {
			cfg, requests := offline(host)
			spy, opt := &recorder{TB: t}, Option{}
			if allowed {
				opt = WithRemoteServer()
			}
			Sweep(spy, cfg, idle, []Stage{Create(&corev1.Secret{})}, opt)
			want := "reaching the server"
			if !loopback && !allowed {
				want = "is not on loopback"
			}
			if !strings.Contains(spy.failure, want) || (*requests > 0) != (loopback || allowed) {
				t.Errorf("%s, allowed %v: %d requests and %q, want %q", host, allowed, *requests, spy.failure, want)
			}
		}
	}
}

func TestMisuseIsNamedBeforeAnyRequest(t *testing.T) {
	cfg, requests := offline("127.0.0.1")
	secret := &corev1.Secret{}
	create := []Stage{Create(secret)}
	for _, test := range []struct {
		want       string
		cfg        *rest.Config
		controller Controller
		scenario   []Stage
		opt        Option
	}{
		{"cfg", nil, idle, create, Option{}},
		{"controller", cfg, nil, create, Option{}},
		{"scenario", cfg, idle, nil, Option{}},
		{"stage 2", cfg, idle, append(create, Stage{}), Option{}},
		{"stage 1", cfg, idle, []Stage{Delete()}, Option{}},
		{"stage 1", cfg, idle, []Stage{Create((*corev1.Secret)(nil))}, Option{}},
		{"stage 1", cfg, idle, []Stage{Edit(secret, nil)}, Option{}},
		{"stage 1", cfg, idle, []Stage{Do("nothing", nil)}, Option{}},
		{"stage 1", cfg, idle, []Stage{Create(secret).Until(nil)}, Option{}},
		{"WithOutside", cfg, idle, create, WithOutside(func() int { return 0 }, nil)},
		{"WithOutside", cfg, idle, create, WithOutside[int](nil, func() {})},
		{"WithScheme", cfg, idle, create, WithScheme(nil)},
		{"WithCheck", cfg, idle, create, WithCheck(nil)},
		{"WithParallel", cfg, idle, create, WithParallel(0)},
		{"WithQuiet", cfg, idle, create, WithQuiet(0)},
		{"WithMaxEdits", cfg, idle, create, WithMaxEdits(0, 0)},
		{"only for Vary", cfg, idle, create, WithValues("data.k", "v")},
		{"WithTimeout", cfg, idle, create, WithTimeout(-1)},
	} {
		spy := &recorder{TB: t}
		if Sweep(spy, test.cfg, test.controller, test.scenario, test.opt); !strings.Contains(spy.failure, test.want) || *requests > 0 {
			t.Errorf("%d requests and %q, want none and a message about %s", *requests, spy.failure, test.want)
		}
	}
}
