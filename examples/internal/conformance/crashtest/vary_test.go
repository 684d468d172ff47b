package crashtest

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/examples/internal/conformance/crashtest/app"
	"github.com/safereconcile/safereconcile/examples/internal/conformance/crashtest/widget"
	"github.com/safereconcile/safereconcile/finalizer/crashtest"
)

// plantedInApp says for each bug which edit shows it, and how Vary must fail.
var plantedInApp = map[app.Bug]struct {
	edit    string
	failure []string
}{
	app.CreateOnly:       {"spec.image: change", []string{`must equal a fresh one`, `(?m)^- deployments/a\.spec\.`}},
	app.ReplicasLeftOut:  {"spec.replicas: set to 0", []string{`must equal a fresh one`, `deployments/a\.spec\.replicas`}},
	app.EnvStays:         {"spec.env: grow", []string{`(?m)^\+ deployments/a\S*\.env\.`}},
	app.LabelStays:       {"spec.labels: empty", []string{`(?m)^\+ configmaps/a\.metadata\.labels\.`}},
	app.ServiceStays:     {"spec.expose: set to false", []string{`(?m)^\+ services/a\.metadata\.name`}},
	app.NilPointer:       {"spec.tls: unset", []string{`nothing may panic.* \S*app/controller\.go:\d+`, `nil pointer`, `syncSettings`}},
	app.EmptyList:        {"spec.hosts: empty", []string{`nothing may panic`, `index out of range`}},
	app.FightsDefault:    {"the sample", []string{`must come to rest, but repeats update deployments/a\nThat stores: nothing`}},
	app.StatusTimestamp:  {"the sample", []string{`must come to rest, but repeats update apps/a/status`, `\+status\.syncedAt=`}},
	app.PollsWithAWrite:  {"the sample", []string{`must come to rest, but repeats update apps/a/status\nThat stores: nothing`}},
	app.CleanupFails:     {"spec.backup: unset", []string{`deletion must leave nothing`, `apps/a\.metadata\.finalizers`}},
	app.CleanupLeaks:     {"spec.region: unset", []string{`deletion must leave nothing`, `(?m)^\+ outside\.`}},
	app.SilentlyFails:    {"spec.logLevel: set to debug", []string{`seems to fail for ever`}},
	app.SilentlyRejected: {"spec.port: unset", []string{`shows no problem, but the server keeps rejecting create services/a`, `between 1 and 65535`}},
}

// varied is all that Vary needs but a server.
type varied struct {
	run     crashtest.Controller
	sample  runtime.Object
	options []crashtest.Option
}

func appWith(bug app.Bug) varied {
	cloud := &widget.Cloud{}
	return varied{app.Controller(cloud, bug).Run, app.Sample(), []crashtest.Option{crashtest.WithOutside(cloud.Disks, cloud.Reset)}}
}

// vary returns what Vary has said, whose failure must match each pattern. With no pattern, it must pass.
func (v varied) vary(t testing.TB, cfg *rest.Config, patterns []string, more ...crashtest.Option) *recorder {
	t.Helper()
	spy := &recorder{TB: t}
	crashtest.Vary(spy, cfg, v.run, v.sample, append(more, v.options...)...)
	t.Log(spy.failure)
	if patterns == nil && spy.failure != "" {
		t.Error("that is a false alarm")
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(spy.failure) {
			t.Errorf("the failure does not match %q", pattern)
		}
	}
	return spy
}

func (r *recorder) mustLog(text string) {
	r.Helper()
	if !strings.Contains(strings.Join(r.log, "\n"), text) {
		r.TB.Errorf("the log does not say %q", text)
	}
}

func testVary(t *testing.T, cfg *rest.Config) {
	sizes := varied{run: widget.Inventory(false).Run, sample: sized(1)}
	tests := map[string]func(*testing.T){
		"the correct controller passes, and its idle fields are named": func(t *testing.T) {
			appWith("").vary(t, cfg, nil).mustLog("changed nothing: [spec.deletionPolicy spec.description]")
		},
		"findings with one cause are reported once, and can be skipped": func(t *testing.T) {
			v := varied{app.Controller(nil, app.CreateOnly).Run, app.Sample(), []crashtest.Option{short, crashtest.WithParallel(3),
				crashtest.WithValues("spec.image", "web:2"), crashtest.WithValues("spec.replicas", 2), crashtest.WithValues("spec.env.value", "slow")}}
			spy := v.vary(t, cfg, []string{`"spec.image: set to web:2"`, `"spec.replicas: set to 2"`, `"spec.env.value: set to slow"`}, crashtest.WithMaxEdits(3, 7))
			spy.mustLog("more than 3 edits, so seed 7 picks")
			if n := strings.Count(spy.failure, "Result:"); n != 1 {
				t.Errorf("one bug is reported %d times", n)
			}
			v.vary(t, cfg, nil, skipAsPrinted(t, spy.failure), crashtest.WithValues("spec.logLevel", "debug"), crashtest.WithMaxEdits(1, 7))
		},
		"a reference is varied among the objects of the setup": func(t *testing.T) {
			secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "login"}}
			appWith("").vary(t, cfg, nil, crashtest.WithSetup(crashtest.Create(secret)), crashtest.WithValues("spec.secretName", "login"),
				crashtest.WithReplay("spec.secretName: set to login")).mustLog("changed nothing: [spec.secretName]")
		},
		"a sample that waits for its Secret does not pass": func(t *testing.T) {
			v, sample := appWith(app.CreateOnly), app.Sample()
			sample.Spec.SecretName, v.sample = "absent", sample
			v.vary(t, cfg, []string{`nothing is made for it.*WithSetup`})
		},
		"the values for embedded types are valid": func(t *testing.T) { testEmbeddedExamples(t, cfg) },
		"a timestamp can be ignored": func(t *testing.T) {
			appWith(app.StatusTimestamp).vary(t, cfg, nil, crashtest.WithReplay("the sample"), crashtest.WithIgnore("apps/a"))
		},
		"a slow server does not make a rare requeue look frequent": func(t *testing.T) {
			slow := rest.CopyConfig(cfg)
			slow.Wrap(func(next http.RoundTripper) http.RoundTripper {
				return roundTripper(func(req *http.Request) (*http.Response, error) {
					if req.Method == http.MethodGet && strings.HasSuffix(req.URL.Path, "/widgets") {
						time.Sleep(400 * time.Millisecond)
					}
					return next.RoundTrip(req)
				})
			})
			varied{run: polling(2500 * time.Millisecond).Run, sample: sized(1)}.vary(t, slow, nil,
				crashtest.WithQuiet(500*time.Millisecond), crashtest.WithValues("spec.size", 2), crashtest.WithReplay("the sample"))
		},
		"a reconcile that shows its failure may be retried": func(t *testing.T) {
			varied{run: polling(time.Minute).Run, sample: sized(1)}.vary(t, cfg, nil,
				crashtest.WithValues("spec.size", -1), crashtest.WithReplay("spec.size: set to -1"))
		},
		"a check must hold after the deletion": func(t *testing.T) {
			appWith("").vary(t, cfg, []string{`deletes apps/a(?s:.*)your check fails: too many`}, short, crashtest.WithReplay("the sample"),
				crashtest.WithCheck(func(context.Context, string) error { return errors.New("too many") }))
		},
		"a kind with no schema needs its edits by hand": func(t *testing.T) {
			sizes.vary(t, cfg, []string{`no CRD gives a schema for the fields of Widget.*WithValues`})
			sizes.vary(t, cfg, nil, crashtest.WithValues("spec.size", 2)).mustLog("tried 2 edits")
		},
		"a built-in kind is varied by hand": func(t *testing.T) {
			source := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Data: map[string]string{"k": "v"}}
			varied{run: copier, sample: source}.vary(t, cfg, []string{`deletion must leave nothing`, `secrets/a`}, short, crashtest.WithValues("data.k", "w"))
		},
		"a misspelt field is named": func(t *testing.T) {
			appWith("").vary(t, cfg, []string{`rejects "spec.imgae: set to b".*unknown field`}, crashtest.WithValues("spec.imgae", "b"))
		},
		"an invalid sample is named": func(t *testing.T) {
			varied{run: app.Controller(nil, "").Run, sample: &app.App{ObjectMeta: metav1.ObjectMeta{Name: "a"}}}.vary(t, cfg, []string{`spec\.image.*Invalid`})
		},
		"a controller that does nothing does not pass": func(t *testing.T) {
			idle := widget.ForWidgets(func(context.Context, client.Client, *widget.Widget) error { return nil })
			varied{run: idle.Run, sample: app.Sample()}.vary(t, cfg, []string{`the controller changed nothing`})
		},
	}
	for bug, found := range plantedInApp {
		tests["caught/"+string(bug)] = func(t *testing.T) {
			only := unlessLong(crashtest.WithReplay(found.edit))
			if n := strings.Count(appWith(bug).vary(t, cfg, found.failure, unlessLong(short), only).failure, "Result:"); n != 1 {
				t.Errorf("one bug is reported %d times", n)
			}
		}
	}
	together(t, tests)
}

// polling writes the same status at each requeue, and at each retry after a failure.
func polling(interval time.Duration) widget.Setup {
	return func(mgr ctrl.Manager) error {
		c := mgr.GetClient()
		return ctrl.NewControllerManagedBy(mgr).For(&widget.Widget{}).Complete(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
			w := &widget.Widget{}
			if err := c.Get(ctx, req.NamespacedName, w); err != nil {
				return ctrl.Result{}, client.IgnoreNotFound(err)
			}
			if w.Spec.Size < 0 {
				w.Status.Value = "invalid size"
				return ctrl.Result{}, errors.Join(errors.New(w.Status.Value), c.Status().Update(ctx, w))
			}
			w.Status.Value = "ready"
			return ctrl.Result{RequeueAfter: interval}, c.Status().Update(ctx, w)
		}))
	}
}
