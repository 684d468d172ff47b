package crashtest

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/examples/internal/conformance/crashtest/widget"
	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/crashtest"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

// planted builds each controller with its bug or without, and says how a sweep must fail.
// No subject has a check of its own: the comparison alone must find the bug.
var planted = map[string]struct {
	build   func(bug bool) subject
	failure []string
}{
	"crash between two creates": {func(bug bool) subject {
		return subject{run: widget.TwoSecrets(bug).Run, scenario: []crashtest.Stage{crashtest.Create(sized(1))}}
	}, []string{`FAULT: .*create secrets/[ab]`, `(?m)^-.*secrets/b\.metadata\.name`}},

	"crash between a delete and a write": {func(bug bool) subject {
		return subject{run: widget.Resize(bug).Run, scenario: []crashtest.Stage{crashtest.Create(widget.Claim("data"), sized(1)), resize(2)}}
	}, []string{`FAULT: .*delete statefulsets/w`, `(?m)^-.*persistentvolumeclaims/data\.metadata\.annotations\.size: \["2"\]`}},

	"crash before a status write": {func(bug bool) subject {
		return subject{run: widget.ScaleDown(bug).Run, scenario: []crashtest.Stage{crashtest.Create(widget.Claim("data-1"), sized(2)), resize(1)}}
	}, []string{`FAULT: .*update statefulsets/w`, `(?m)^\+.*persistentvolumeclaims/data-1\.metadata\.name`}},

	"a reply is lost": {func(bug bool) subject {
		return subject{run: widget.Addresses(bug).Run, scenario: []crashtest.Stage{crashtest.Create(sized(1), widget.New("child", widget.Spec{Parent: "w"}))}}
	}, []string{`FAULT: the reply to update widgets/w/status is lost`, `status\.reserved: \["child" "child"\]`}},

	"a stale cache": {func(bug bool) subject {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "w"}}
		return subject{run: widget.Janitor(bug).Run, scenario: []crashtest.Stage{crashtest.Create(sized(1)), crashtest.Create(secret)}}
	}, []string{`FAULT: events for widgets\S* are held back`, `delete secrets/w`, `(?m)^-.*secrets/w\.metadata\.name`}},

	"a missed state": {func(bug bool) subject {
		pod := widget.Pod("db")
		return subject{run: widget.PodClaims(bug).Run, scenario: []crashtest.Stage{
			crashtest.Create(pod, widget.Claim("db")), crashtest.Delete(pod), crashtest.Edit(pod, func(p *corev1.Pod) { p.Finalizers = nil })}}
	}, []string{`FAULT: events for pods are held back`, `those events are lost`, `persistentvolumeclaims/db`}},

	"a finalizer added after provisioning": {func(bug bool) subject {
		return inCloud(func(cloud *widget.Cloud) widget.Setup { return widget.Disks(cloud, when(bug, "late finalizer")) })
	}, []string{`crash and stay down before update widgets/w`, `(?m)^\+.*outside\.w`}},

	"a cleanup that is not idempotent": {func(bug bool) subject {
		return inCloud(func(cloud *widget.Cloud) widget.Setup { return widget.Disks(cloud, when(bug, "strict cleanup")) })
	}, []string{`The cleanup of widgets/w \[crash\.example\.com/disk\] never finishes`}},

	"RequeueAfter is dropped": {func(bug bool) subject {
		return inCloud(func(cloud *widget.Cloud) widget.Setup { return onLibrary(cloud, bug, false) })
	}, []string{`widgets/w \[crash\.example\.com/disk\] still terminating`}},

	"Proceed is ignored": {func(bug bool) subject {
		return inCloud(func(cloud *widget.Cloud) widget.Setup { return onLibrary(cloud, false, bug) })
	}, []string{`FAULT`, `outside\.w`}},

	"an undo that a crash prevents": {func(bug bool) subject {
		return inCloud(func(cloud *widget.Cloud) widget.Setup { return widget.Undo(cloud, bug) })
	}, []string{`crash and stay down before update widgets/w/status`, `(?m)^\+.*outside\.w`}},

	"a cluster-scoped child with a namespaced owner": {func(bug bool) subject {
		return subject{run: widget.Role(bug).Run, scenario: []crashtest.Stage{crashtest.Create(sized(1)), crashtest.Delete(sized(0))}}
	}, []string{`(?m)^\+.*clusterroles/crashtest-namespace`}},

	"too many children under a stale cache": {func(bug bool) subject {
		return subject{run: widget.Replicas(bug).Run, scenario: []crashtest.Stage{crashtest.Create(sized(1))}}
	}, []string{`FAULT: events for configmaps are held back`, `created and deleted configmaps without need`}},

	"a delete is refused": {func(bug bool) subject {
		return subject{run: widget.Inventory(bug).Run, scenario: []crashtest.Stage{crashtest.Create(sized(1)), resize(2)}}
	}, []string{`refuse delete configmaps/size-1`, `update widgets/w/status +-status\.reserved=size-1 +\+status\.reserved=size-2`, `(?m)^\+.*configmaps/size-1`}},

	"a cloud's reply is lost": {func(bug bool) subject {
		fake := &widget.FakeAddresses{}
		return withAddresses(fake, bug, func(calls crashtest.Calls) widget.AddressAPI { return faultyCloud{fake, calls} })
	}, []string{`lose the reply to call Create`, `(?m)^\+.*outside\.\*`, `Creating things exactly once`}},

	"a restart sees an old state": {func(bug bool) subject {
		return subject{run: widget.NamedData(bug).Run, scenario: []crashtest.Stage{crashtest.Create(sized(1)), crashtest.Delete(sized(0)), crashtest.Create(sized(1))}}
	}, []string{`sees the old state\.\n(.*\n)*.*delete configmaps/w`, `created and deleted configmaps without need`}},
}

// sameOnceFixed maps a bug to another that is planted in the same controller, with the same scenario.
// One sweep of the fixed controller serves both.
var sameOnceFixed = map[string]string{
	"a cleanup that is not idempotent": "a finalizer added after provisioning",
	"RequeueAfter is dropped":          "Proceed is ignored",
}

func testPlantedBugs(t *testing.T, cfg *rest.Config) {
	tests := map[string]func(*testing.T){}
	for name, bug := range planted {
		tests[name] = func(t *testing.T) {
			first, _, _ := strings.Cut(bug.build(true).mustFail(t, cfg, bug.failure, unlessLong(short)), "Result:")
			if n := strings.Count(first, "FAULT"); n > 1 {
				t.Errorf("the story has %d faults, though one is enough", n)
			}
		}
	}
	together(t, tests)
}

func sized(size int32) *widget.Widget { return widget.New("w", widget.Spec{Size: size}) }

func resize(size int32) crashtest.Stage {
	return crashtest.Edit(sized(0), func(w *widget.Widget) { w.Spec.Size = size })
}

func when(bug bool, name string) string {
	if bug {
		return name
	}
	return ""
}

func inCloud(setup func(*widget.Cloud) widget.Setup) subject {
	cloud := &widget.Cloud{}
	return subject{setup(cloud).Run, []crashtest.Stage{crashtest.Create(sized(1)), resize(2), crashtest.Delete(sized(0))},
		[]crashtest.Option{crashtest.WithOutside(cloud.Disks, cloud.Reset)}}
}

// onLibrary keeps a disk for each Widget with package finalizer. A disk must be detached
// before it can be deleted, which takes a second look.
func onLibrary(cloud *widget.Cloud, dropRequeueAfter, ignoreProceed bool) widget.Setup {
	return func(mgr ctrl.Manager) error {
		var detached atomic.Bool
		store := ctrlruntime.Store(mgr, &widget.Widget{})
		fin, err := finalizer.New("crash.example.com/disk", store,
			finalizer.Step("delete-disk", func(ctx context.Context, w *widget.Widget) error {
				if !detached.Swap(true) {
					return finalizer.NotYet("detaching", 50*time.Millisecond)
				}
				if err := cloud.Delete(ctx, w.Name); !errors.Is(err, widget.ErrNoDisk) {
					return err
				}
				return nil
			}))
		if err != nil {
			return err
		}
		return ctrl.NewControllerManagedBy(mgr).For(&widget.Widget{}).Complete(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
			w := &widget.Widget{}
			if err := mgr.GetClient().Get(ctx, req.NamespacedName, w); err != nil {
				return ctrl.Result{}, client.IgnoreNotFound(err)
			}
			w, res, err := fin.Reconcile(ctx, w)
			if dropRequeueAfter {
				res.RequeueAfter = 0
			}
			if err == nil && (res.Proceed || ignoreProceed) {
				err = cloud.Put(ctx, w.Name, w.Spec.Size)
			}
			return ctrl.Result{RequeueAfter: res.RequeueAfter}, err
		}))
	}
}
