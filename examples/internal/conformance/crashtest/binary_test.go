package crashtest

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/safereconcile/safereconcile/examples/internal/conformance/crashtest/widget"
	"github.com/safereconcile/safereconcile/finalizer/crashtest"
)

// asController makes the test binary a controller that knows only its kubeconfig.
const asController = "as-controller"

func runAsController(name, namespace string) error {
	setup, known := map[string]widget.Setup{"correct": widget.TwoSecrets(false), "missed state": widget.PodClaims(true), "old state": widget.NamedData(true)}[name]
	if !known {
		panic("no such controller")
	}
	// Some programs read the file in their home, whatever $KUBECONFIG says.
	if os.Getenv("KUBECONFIG") != filepath.Join(os.Getenv("HOME"), ".kube", "config") {
		panic("the user's own kubeconfig is within reach")
	}
	return setup.Run(context.Background(), ctrl.GetConfigOrDie(), namespace)
}

func binary(name string, scenario []crashtest.Stage) subject {
	return subject{run: crashtest.Binary(os.Args[0], asController, name, crashtest.Namespace), scenario: scenario}
}

func testBinary(t *testing.T, cfg *rest.Config) {
	create := []crashtest.Stage{crashtest.Create(sized(1))}
	together(t, map[string]func(*testing.T){
		"a broken watch loses its events": func(t *testing.T) {
			bug := planted["a missed state"]
			binary("missed state", bug.build(true).scenario).mustFail(t, cfg, bug.failure, crashtest.WithReplay("stage 2: break the watch of pods"), slower)
		},
		"a restart sees an old state": func(t *testing.T) {
			bug := planted["a restart sees an old state"]
			binary("old state", bug.build(true).scenario).mustFail(t, cfg, bug.failure,
				crashtest.WithReplay("stage 2: restart later and see the state before delete configmaps/w"), slower)
		},
		"a program that exits shows its output": func(t *testing.T) {
			binary("unknown", create).mustFail(t, cfg, []string{`exit status 2`, `panic: no such controller`})
		},
		"a missing program is named": func(t *testing.T) {
			subject{run: crashtest.Binary("bin/missing"), scenario: create}.mustFail(t, cfg, []string{`bin/missing: no such file`})
		},
	})
}
