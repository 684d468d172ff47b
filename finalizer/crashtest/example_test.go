package crashtest_test

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/safereconcile/safereconcile/finalizer/crashtest"
)

// Your test provides these: cfg is what envtest.Environment.Start returns.
var (
	t   *testing.T
	cfg *rest.Config
)

// This controller uses only client-go. It gives each ConfigMap two Secrets, but takes the
// first as proof of both, so the sweep fails when the reply to the first is lost.
func ExampleSweep() {
	run := func(ctx context.Context, cfg *rest.Config, namespace string) error {
		core, err := corev1client.NewForConfig(cfg)
		if err != nil {
			return err
		}
		create := func(name string) error {
			_, err := core.Secrets(namespace).Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
			return err
		}
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			apps, err := core.ConfigMaps(namespace).List(ctx, metav1.ListOptions{})
			if err != nil {
				return
			}
			for _, app := range apps.Items {
				if create(app.Name+"-user") == nil {
					_ = create(app.Name + "-password")
				}
			}
		}, 50*time.Millisecond)
		return nil
	}
	app := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "app"}}
	crashtest.Sweep(t, cfg, run, []crashtest.Stage{crashtest.Create(app)})
}
