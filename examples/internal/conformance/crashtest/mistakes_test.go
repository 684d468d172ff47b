package crashtest

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/examples/internal/conformance/crashtest/widget"
	"github.com/safereconcile/safereconcile/finalizer/crashtest"
)

// testMistakes gives Sweep what it cannot sweep, and reads the message.
func testMistakes(t *testing.T, cfg *rest.Config) {
	create := []crashtest.Stage{crashtest.Create(sized(1))}
	correct := widget.TwoSecrets(false).Run
	released := make(chan struct{})
	defer close(released)
	var leaked atomic.Int64
	unknown := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "example.com/v1", "kind": "Gadget"}}
	short := []crashtest.Option{crashtest.WithTimeout(2 * time.Second)}

	tests := map[string]func(*testing.T){}
	for want, mistake := range map[string]subject{
		"the controller failed: no credentials": {run: func(context.Context, *rest.Config, string) error { return errors.New("no credentials") }},
		"the controller failed: panic: oops":    {run: func(context.Context, *rest.Config, string) error { panic("oops") }},
		"must block until its context ends":     {run: func(context.Context, *rest.Config, string) error { return nil }},
		"has not returned 2s after its context ended": {options: short, run: func(_ context.Context, cfg *rest.Config, _ string) error {
			_, err := kubernetes.NewForConfigOrDie(cfg).ServerVersion()
			<-released
			return err
		}},
		"must build its clients from the config it is given": {options: short, run: func(ctx context.Context, _ *rest.Config, _ string) error {
			<-ctx.Done()
			return nil
		}},
		"the controller changed nothing":                      {run: widget.ForWidgets(func(context.Context, client.Client, *widget.Widget) error { return nil }).Run},
		`widgets/w\.status\.value is still changing`:          {run: counter(100 * time.Millisecond).Run, options: append(short, crashtest.WithQuiet(3*time.Second))},
		"more than 200 writes, which is the limit":            {run: counter(0).Run, options: []crashtest.Option{crashtest.WithQuiet(time.Minute)}},
		`no matches for kind "Gadget".*install its CRD first`: {run: correct, scenario: []crashtest.Stage{crashtest.Create(unknown)}},
		`in stage 2, .*"typo" not found`:                      {run: correct, scenario: append(create, crashtest.Edit(widget.New("typo", widget.Spec{}), func(*widget.Widget) {}))},
		"without any fault, .*your check fails: too few": {run: correct, options: append(short,
			crashtest.WithCheck(func(context.Context, string) error { return errors.New("too few") }))},
		`WithReplay names "stage 9: refuse"`: {run: correct, options: []crashtest.Option{crashtest.WithReplay("stage 9: refuse")}},
		"its fields are not exported": {run: correct,
			options: []crashtest.Option{crashtest.WithOutside(func() struct{ disks int } { return struct{ disks int }{} }, func() {})}},
		"WithOutside leaves outside from the run before": {run: correct,
			scenario: append(create, crashtest.Do("leak", func(context.Context, string) error { leaked.Add(1); return nil })),
			options:  []crashtest.Option{crashtest.WithOutside(func() []int { return make([]int, leaked.Load()) }, func() {})}},
	} {
		if mistake.scenario == nil {
			mistake.scenario = create
		}
		tests[want] = func(t *testing.T) { mistake.mustFail(t, cfg, []string{want}) }
	}
	together(t, tests)
}

// counter changes the status for ever.
func counter(pause time.Duration) widget.Setup {
	return widget.ForWidgets(func(ctx context.Context, c client.Client, w *widget.Widget) error {
		time.Sleep(pause)
		w.Status.Value += "x"
		return c.Status().Update(ctx, w)
	})
}
