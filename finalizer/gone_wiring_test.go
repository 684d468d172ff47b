package finalizer

import (
	"context"
	"strings"
	"testing"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	testingclock "k8s.io/utils/clock/testing"
)

func TestHalfWiringIsLoggedOnce(t *testing.T) {
	for name, tc := range map[string]struct {
		handler, reconcileGone, onlyWaits bool
		want                              string
	}{
		"both":                 {handler: true, reconcileGone: true},
		"no Handler":           {reconcileGone: true, want: "add the Finalizer's Handler"},
		"no ReconcileGone":     {handler: true, want: "ns/a left the watch without its cleanup"},
		"nothing to be leaked": {reconcileGone: true, onlyWaits: true},
	} {
		t.Run(name, func(t *testing.T) {
			var logged []string
			defer func(old []utilruntime.ErrorHandler) { utilruntime.ErrorHandlers = old }(utilruntime.ErrorHandlers)
			utilruntime.ErrorHandlers = []utilruntime.ErrorHandler{func(_ context.Context, err error, _ string, _ ...any) {
				logged = append(logged, err.Error())
			}}
			r := &treeRig{rig: newRig(t)}
			step := r.step("clean")
			if tc.onlyWaits {
				step = Relate(r.store, r.store, fieldLink(Block)).WaitForChildren()
			}
			r.fin = r.finalizer(step)
			clock := testingclock.NewFakeClock(time.Now())
			r.fin.wiring.clock = clock

			for _, name := range []string{"a", "b"} {
				if last := r.lose(name); tc.handler {
					r.ownHandler().OnDelete(last)
				}
				if tc.reconcileGone {
					_, err := r.gone(name)
					r.check(nil, err)
				}
			}
			clock.Step(queuePatience)

			if tc.want == "" {
				same(t, "logged", logged, nil)
			} else if len(logged) != 1 || !strings.Contains(logged[0], tc.want) {
				t.Errorf("logged %q, want one line with %q", logged, tc.want)
			}
		})
	}
}
