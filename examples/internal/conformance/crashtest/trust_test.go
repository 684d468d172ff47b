package crashtest

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/examples/internal/conformance/crashtest/widget"
	"github.com/safereconcile/safereconcile/finalizer/crashtest"
)

// testTrust makes sure that a sweep does not pass where it has tested too little.
func testTrust(t *testing.T, cfg *rest.Config) {
	create := []crashtest.Stage{crashtest.Create(sized(1))}
	// byStart sets up a controller that knows how often it has been started.
	byStart := func(sync func(context.Context, client.Client, *widget.Widget, int64) error) subject {
		var starts atomic.Int64
		return subject{scenario: create, run: func(ctx context.Context, cfg *rest.Config, namespace string) error {
			start := starts.Add(1)
			return widget.ForWidgets(func(ctx context.Context, c client.Client, w *widget.Widget) error {
				return sync(ctx, c, w, start)
			}).Run(ctx, cfg, namespace)
		}}
	}
	failsInRun := func(unlucky int64) func(*testing.T) {
		return func(t *testing.T) {
			byStart(func(ctx context.Context, c client.Client, w *widget.Widget, start int64) error {
				w.Status.Value = map[bool]string{true: "Failed", false: "Ready"}[start == unlucky]
				return c.Status().Update(ctx, w)
			}).mustFail(t, cfg, []string{`has a race`, `\+status\.value=Failed`, `\+status\.value=Ready`, `widgets/w\.status\.value: \["Failed"\]`}, short)
		}
	}
	together(t, map[string]func(*testing.T){
		"a race in the first run shows both outcomes":  failsInRun(1),
		"a race in the second run shows both outcomes": failsInRun(2),
		"an edit that a stopped webhook refuses does not hide a leak": func(t *testing.T) {
			withWebhook(t, cfg, "late finalizer", "CREATE", "UPDATE").mustFail(t, cfg, []string{`is postponed`, `(?m)^\+.*outside\.w`},
				crashtest.WithReplay("stage 1: crash and stay down before update widgets/w"), short)
		},
		"a kind of fault that never arose is a failure": func(t *testing.T) {
			byStart(func(ctx context.Context, c client.Client, w *widget.Widget, start int64) error {
				before := w.DeepCopyObject().(*widget.Widget)
				if w.Status.Value = "Ready"; start <= 2 {
					return c.Status().Update(ctx, w)
				}
				return c.Status().Patch(ctx, w, client.MergeFrom(before))
			}).mustFail(t, cfg, []string{`no fault like "stage 1: refuse update widgets/w/status" arose`})
		},
		"a failure that needs two faults is not dropped": func(t *testing.T) {
			subject{scenario: append(create, resize(2)), run: func(ctx context.Context, cfg *rest.Config, namespace string) error {
				refusals := 0
				return widget.ForWidgets(func(ctx context.Context, c client.Client, w *widget.Widget) error {
					if w.Status.Value == fmt.Sprint(w.Spec.Size) || refusals == 2 {
						return nil
					}
					w.Status.Value = fmt.Sprint(w.Spec.Size)
					err := c.Status().Update(ctx, w)
					if apierrors.IsServiceUnavailable(err) {
						refusals++
					}
					return err
				}).Run(ctx, cfg, namespace)
			}}.mustFail(t, cfg, []string{`(?s)is refused.*is refused.*depends on the earlier faults`}, short, crashtest.WithSkip("* crash *", "* watch *", "* lose *"))
		},
		"a dry-run delete is no write": func(t *testing.T) {
			byStart(func(ctx context.Context, c client.Client, w *widget.Widget, _ int64) error {
				if err := c.Delete(ctx, w, client.DryRunAll); err != nil {
					return err
				}
				return client.IgnoreAlreadyExists(c.Create(ctx, &corev1.Secret{ObjectMeta: widget.Child(w, "a")}))
			}).mustFail(t, cfg, []string{`not a fault of these writes`}, crashtest.WithReplay("stage 1: refuse delete widgets/w"))
		},
		"three bugs are reported once each, and can be skipped": func(t *testing.T) {
			three := subject{run: widget.ThreeBugs(true).Run, scenario: create}
			failure := three.mustFail(t, cfg, nil, short)
			for _, missing := range []string{"a2", "b2", "c2"} {
				if n := strings.Count(failure, "secrets/"+missing+".metadata.name"); n != 1 {
					t.Fatalf("the loss of %s is reported %d times", missing, n)
				}
			}
			// The names to skip are taken from the first two failures, as a user would paste them.
			reports := strings.Split(failure, "\n\ncrashtest: ")
			failure = three.mustFail(t, cfg, []string{`secrets/c2\.metadata\.name`}, short, skipAsPrinted(t, reports[0]), skipAsPrinted(t, reports[1]))
			if strings.Count(failure, "Result:") != 1 {
				t.Error("a skipped failure is still reported")
			}
		},
	})
}
