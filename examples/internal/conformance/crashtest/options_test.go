package crashtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/examples/internal/conformance/crashtest/widget"
	"github.com/safereconcile/safereconcile/finalizer/crashtest"
)

func testOptions(t *testing.T, cfg *rest.Config) {
	one := crashtest.WithReplay("stage 1: crash after create secrets/a")
	buggy, correct := planted["crash between two creates"].build(true), planted["crash between two creates"].build(false)
	together(t, map[string]func(*testing.T){
		"a failure names the setting that replays it alone": func(t *testing.T) {
			failure := buggy.mustFail(t, cfg, nil, one, crashtest.WithTimeout(2*time.Second))
			if !strings.Contains(failure, `crashtest.WithReplay("stage 1: crash after create secrets/a")`) {
				t.Error("the failure is not of the fault that was asked for")
			}
			spy := &recorder{TB: t}
			correct.sweep(spy, cfg, one)
			if log := strings.Join(spy.log, "\n"); spy.failure != "" || !strings.Contains(log, "1 of 1 faults arose") {
				t.Errorf("failure %q, log:\n%s", spy.failure, log)
			}
		},
		"WithIgnore leaves an object out": func(t *testing.T) { buggy.sweep(t, cfg, one, crashtest.WithIgnore("secrets/b")) },
		"WithParallel makes runs at once, to the same verdicts": func(t *testing.T) {
			var running, overlaps atomic.Int64
			subject{run: func(ctx context.Context, cfg *rest.Config, namespace string) error {
				overlaps.Add(running.Add(1) - 1)
				defer running.Add(-1)
				return correct.run(ctx, cfg, namespace)
			}, scenario: correct.scenario}.sweep(t, cfg, crashtest.WithParallel(4))
			if overlaps.Load() == 0 {
				t.Error("no two runs overlapped")
			}
			buggy.mustFail(t, cfg, planted["crash between two creates"].failure, crashtest.WithParallel(4), crashtest.WithTimeout(5*time.Second))
			planted["Proceed is ignored"].build(false).mustFail(t, cfg, []string{"cannot be used with WithOutside"}, crashtest.WithParallel(2))
		},
		"WithRemoteServer allows another address": func(t *testing.T) {
			remote := rest.CopyConfig(cfg)
			remote.Host, remote.ServerName = "https://cluster.invalid", "127.0.0.1"
			remote.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
			remote.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, strings.TrimPrefix(cfg.Host, "https://"))
			}
			correct.mustFail(t, remote, []string{"cluster.invalid is not on loopback"})
			correct.sweep(t, remote, one, crashtest.WithRemoteServer())
		},
		"a time that two runs without faults share by chance is no failure": func(t *testing.T) {
			var starts atomic.Int64
			subject{run: func(ctx context.Context, cfg *rest.Config, namespace string) error {
				value := fmt.Sprint("12:0", max(2, starts.Add(1)))
				return widget.ForWidgets(func(ctx context.Context, c client.Client, w *widget.Widget) error {
					w.Status.Value = value
					return c.Status().Update(ctx, w)
				}).Run(ctx, cfg, namespace)
			}, scenario: correct.scenario}.sweep(t, cfg, crashtest.WithReplay("stage 1: refuse update widgets/w/status"), crashtest.WithTimeout(5*time.Second))
		},
		"a controller that exits over a refused write is restarted": func(t *testing.T) {
			subject{run: func(ctx context.Context, cfg *rest.Config, namespace string) error {
				settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}}
				_, err := kubernetes.NewForConfigOrDie(cfg).CoreV1().ConfigMaps(namespace).Create(ctx, settings, metav1.CreateOptions{})
				if err = client.IgnoreAlreadyExists(err); err == nil {
					<-ctx.Done()
				}
				return err
			}, scenario: correct.scenario}.sweep(t, cfg)
		},
		"a stage that needs the controller's work does not hide a late finalizer": func(t *testing.T) {
			s := inCloud(func(cloud *widget.Cloud) widget.Setup {
				return func(mgr ctrl.Manager) error {
					return errors.Join(widget.Disks(cloud, "late finalizer")(mgr), widget.ForWidgets(func(ctx context.Context, c client.Client, w *widget.Widget) error {
						if len(w.Finalizers) == 0 {
							return nil
						}
						return client.IgnoreAlreadyExists(c.Create(ctx, &corev1.Secret{ObjectMeta: widget.Child(w, "a")}))
					})(mgr))
				}
			})
			s.scenario[1] = crashtest.Edit(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, func(s *corev1.Secret) { s.StringData = map[string]string{"k": "v"} })
			s.mustFail(t, cfg, []string{`outside\.w`}, crashtest.WithReplay("stage 1: crash and stay down before update widgets/w"), crashtest.WithTimeout(5*time.Second))
		},
		"objects of other clients are removed too": func(t *testing.T) {
			account := crashtest.Do("add an account", func(ctx context.Context, namespace string) error {
				_, err := kubernetes.NewForConfigOrDie(cfg).CoreV1().ServiceAccounts(namespace).Create(ctx,
					&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "a", Finalizers: []string{"example.com/a"}}}, metav1.CreateOptions{})
				return err
			})
			subject{run: correct.run, scenario: append(correct.scenario, account)}.sweep(t, cfg, one)
		},
	})
}
