package crashtest

import (
	"context"
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	v1 "github.com/safereconcile/safereconcile/examples/internal/conformance/crashtest/widget"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/finalizer/crashtest"
)

// testDoc holds the two blocks of the package's doc to what really runs and is printed.
func testDoc(t *testing.T, cfg *rest.Config) {
	const doc = "../../../../finalizer/crashtest/doc.go"
	together(t, map[string]func(*testing.T){
		"the first use": func(t *testing.T) {
			showsCode(t, doc, "doc_test.go", "\nfunc firstUse(t *testing.T, cfg *rest.Config, cloud *v1.Cloud) {", "\n}\n")
			firstUse(t, cfg, &v1.Cloud{})
		},
		"the failure": func(t *testing.T) {
			shows(t, doc, planted["a finalizer added after provisioning"].build(true).mustFail(t, cfg, []string{"Result"},
				crashtest.WithReplay("stage 1: crash and stay down before update widgets/w"), short))
		},
	})
}

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	expect.NoError(t, err)
	return string(data)
}

// shows fails unless the page has the text, however it is indented.
func shows(t *testing.T, page, text string) {
	words := func(text string) string {
		return strings.Join(strings.Fields(strings.ReplaceAll(text, "\n//", "\n")), " ")
	}
	if text == "" || !strings.Contains(words(read(t, page)), words(text)) {
		t.Errorf("%s does not show:\n%s", page, text)
	}
}

// showsCode is shows for the part of a source file between two marks. An empty end is the end of the file.
func showsCode(t *testing.T, page, file, start, end string) {
	_, code, _ := strings.Cut(read(t, file), start)
	if end != "" {
		code, _, _ = strings.Cut(code, end)
	}
	shows(t, page, code)
}

type WidgetReconciler struct {
	client.Client
	Cloud *v1.Cloud
}

func (r *WidgetReconciler) SetupWithManager(mgr ctrl.Manager) error {
	return v1.Disks(r.Cloud, "")(mgr)
}

func firstUse(t *testing.T, cfg *rest.Config, cloud *v1.Cloud) {
	run := func(ctx context.Context, cfg *rest.Config, namespace string) error {
		mgr, err := ctrl.NewManager(cfg, ctrl.Options{
			Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}},
			Metrics:    metricsserver.Options{BindAddress: "0"},
			Controller: config.Controller{SkipNameValidation: ptr.To(true)},
		})
		if err != nil {
			return err
		}
		r := &WidgetReconciler{Client: mgr.GetClient(), Cloud: cloud}
		if err := r.SetupWithManager(mgr); err != nil {
			return err
		}
		return mgr.Start(ctx)
	}
	w := &v1.Widget{ObjectMeta: metav1.ObjectMeta{Name: "w"}}
	crashtest.Sweep(t, cfg, run, []crashtest.Stage{
		crashtest.Create(w),
		crashtest.Edit(w, func(w *v1.Widget) { w.Spec.Size = 2 }),
		crashtest.Delete(w),
	}, crashtest.WithOutside(cloud.Disks, cloud.Reset))
}
