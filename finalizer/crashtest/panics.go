package crashtest

import (
	"context"
	"fmt"
	"regexp"
	"runtime/debug"
	"runtime/pprof"
	"strings"
	"sync"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// controller-runtime, client-go and package safe pass each panic that they recover to these
// handlers. The list has no lock, so it can be extended only now.
func init() { utilruntime.PanicHandlers = append(utilruntime.PanicHandlers, notePanic) }

var (
	panics    sync.Map   // This maps the namespace of a run to its controller's first panic, as an error.
	profiling sync.Mutex // This lets only one goroutine at a time match ownLabel.

	ownLabel  = regexp.MustCompile(`"crashtest":"([^"]*)".*\n(?:#.*\n)*?#.*pprof\.writeRuntimeProfile`)
	panicSite = regexp.MustCompile(`\npanic\(.*\n.*\n(.*\n\t(.*:\d+).*\n(?:.*\n){0,6})|$`)
)

// labelGoroutine marks the calling goroutine, and all that it starts, as belonging to a run.
func labelGoroutine(ctx context.Context, namespace string) {
	pprof.SetGoroutineLabels(pprof.WithLabels(ctx, pprof.Labels("crashtest", namespace)))
}

// notePanic records a panic for the run that it belongs to, since tests may run side by side. A reconcile's context
// does not say so, and a goroutine can read its own labels only from a profile.
func notePanic(_ context.Context, value any) {
	profiling.Lock()
	defer profiling.Unlock()
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1)
	if label := ownLabel.FindStringSubmatch(profile.String()); label != nil {
		site := panicSite.FindSubmatch(debug.Stack())
		panics.LoadOrStore(label[1], fmt.Errorf("nothing may panic, but the controller does at %s\n%v\n%s", site[2], value, site[1]))
	}
}
