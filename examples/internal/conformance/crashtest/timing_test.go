package crashtest

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/finalizer/crashtest"
)

// testTiming sweeps controllers that pause, so that a run may look finished too early.
func testTiming(t *testing.T, cfg *rest.Config) {
	create := []crashtest.Stage{crashtest.Create(sized(1))}
	short := crashtest.WithTimeout(3 * time.Second)
	together(t, map[string]func(*testing.T){
		"harm is found once the caches have synced after a restart": func(t *testing.T) {
			subject{run: forgetful(200*time.Millisecond, 0), scenario: create}.
				mustFail(t, cfg, []string{`configmaps/\*`}, short, crashtest.WithReplay("stage 1: crash after create configmaps"))
		},
		"harm is found in a retry that backs off": func(t *testing.T) {
			subject{run: forgetful(0, 100*time.Millisecond), scenario: create}.
				mustFail(t, cfg, []string{`configmaps/\*`}, short, crashtest.WithReplay("stage 1: lose the reply to create configmaps"))
		},
		"a restart that brings a later requeue forward is no failure": func(t *testing.T) {
			run := func(ctx context.Context, cfg *rest.Config, namespace string) error {
				maps := kubernetes.NewForConfigOrDie(cfg).CoreV1().ConfigMaps(namespace)
				_, err := maps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "provisioning"}}, metav1.CreateOptions{})
				if err == nil {
					pause(ctx, 5*time.Second)
				}
				_, err = maps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "ready"}}, metav1.CreateOptions{})
				<-ctx.Done()
				return client.IgnoreAlreadyExists(err)
			}
			subject{run: run, scenario: create}.sweep(t, cfg, crashtest.WithQuiet(500*time.Millisecond), crashtest.WithTimeout(6*time.Second),
				crashtest.WithReplay("stage 1: crash after create configmaps/provisioning"))
		},
		"a read that fails for a moment, as behind a conversion webhook, is repeated": func(t *testing.T) {
			var failures atomic.Int64
			flaky := rest.CopyConfig(cfg)
			flaky.Wrap(func(next http.RoundTripper) http.RoundTripper {
				return roundTripper(func(req *http.Request) (*http.Response, error) {
					if req.Method == http.MethodGet && strings.HasSuffix(req.URL.Path, "/widgets") && failures.Add(1) <= 2 {
						return nil, errors.New("conversion webhook failed")
					}
					return next.RoundTrip(req)
				})
			})
			subject{run: forgetful(0, 0), scenario: create}.sweep(t, flaky, crashtest.WithReplay("stage 1: refuse create configmaps"))
			if failures.Load() == 0 {
				t.Error("no read failed")
			}
		},
	})
}

// forgetful creates a ConfigMap with a generated name, and never looks for an earlier one.
func forgetful(cacheSync, backoff time.Duration) crashtest.Controller {
	return func(ctx context.Context, cfg *rest.Config, namespace string) error {
		clients := kubernetes.NewForConfigOrDie(cfg)
		if _, err := clients.ServerVersion(); err != nil {
			return err
		}
		for pause(ctx, cacheSync); ctx.Err() == nil; pause(ctx, backoff) {
			child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "child-"}}
			if _, err := clients.CoreV1().ConfigMaps(namespace).Create(ctx, child, metav1.CreateOptions{}); err == nil {
				<-ctx.Done()
			}
		}
		return nil
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
