// Each of these searches runs on one goroutine, so the race detector would only
// make it several times slower.
//go:build !race || lint

package finalizertest_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/finalizertest"
)

// A restart would wipe the note and so hide the bug.
func TestStepThatNotesSuccessTooEarlyIsCaught(t *testing.T) {
	err := finalizertest.Explore(func(w *finalizertest.World) {
		disks := map[types.UID]bool{}
		kind := finalizertest.NewKind(w, volumeKind, tree(1)...)
		w.OnStart(func() error {
			asked := map[types.UID]bool{}
			fin, err := finalizer.New(cleanup, kind.Store(), finalizer.Step("delete-disk", func(_ context.Context, v *volume) error {
				if asked[v.UID] {
					return nil
				}
				asked[v.UID] = true
				return w.Call("delete disk", func() error { delete(disks, v.UID); return nil })
			}))
			kind.Control(fin, func(_ context.Context, v *volume) error { disks[v.UID] = true; return nil })
			return err
		})
		finalizertest.Invariant(w, "no disk is left", nil, func() map[types.UID]bool { return disks })
	}, finalizertest.WithSeeds(0))
	if story := fmt.Sprint(err); !strings.Contains(story, "FAILURE injected at delete disk") || strings.Contains(story, "restarts") {
		t.Fatal(story)
	}
}

func TestProvisioningMayWriteAHeartbeat(t *testing.T) {
	err := finalizertest.Explore(func(w *finalizertest.World) {
		beats := 0
		kind := finalizertest.NewKind(w, volumeKind, tree(1)...)
		w.OnStart(func() error {
			fin, err := finalizer.New(cleanup, kind.Store())
			kind.Control(fin, func(ctx context.Context, v *volume) error {
				beats++
				v.Status.Disk = fmt.Sprint("seen at ", beats)
				_, err := kind.UpdateStatus(ctx, v)
				return err
			})
			return err
		})
	}, finalizertest.WithSeeds(10))
	if err != nil {
		t.Fatal(err)
	}
}

// A real controller would watch the volumes for the pool's sake.
func TestObjectThatStaysSeesTheOthersGone(t *testing.T) {
	err := finalizertest.Explore(func(w *finalizertest.World) {
		volumes := finalizertest.NewKind(w, volumeKind, tree(1)...)
		pools := finalizertest.NewKind(w, configMapKind, configMap("other"))
		if _, err := pools.Create(context.Background(), configMap("pool")); err != nil {
			t.Fatal(err)
		}
		inUse := 0
		w.OnStart(func() error {
			fin, err := finalizer.New(cleanup, pools.Store())
			pools.Control(fin, func(ctx context.Context, _ *corev1.ConfigMap) error {
				items, _, err := volumes.List(ctx, "", metav1.ListOptions{})
				if err == nil {
					inUse = len(items)
				}
				return err
			})
			return err
		})
		finalizertest.Invariant(w, "the pool is unused", 0, func() int { return inUse })
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestStoryTellsAnObserversPatchFromTheFinalizers(t *testing.T) {
	err := finalizertest.Explore(func(w *finalizertest.World) {
		kind := finalizertest.NewKind(w, volumeKind, tree(1)...)
		w.OnStart(func() error {
			fin, err := finalizer.New(cleanup, kind.Store(),
				finalizer.Step("detach", func(context.Context, *volume) error { return errNoDisk }),
				finalizer.WithObserver(func(ctx context.Context, e finalizer.Event[*volume]) {
					key := types.NamespacedName{Namespace: e.Object.Namespace, Name: e.Object.Name}
					_, _ = kind.Patch(ctx, key, types.MergePatchType, fmt.Appendf(nil, `{"status":{"disk":%q}}`, e.Reason), "status")
				}))
			kind.Control(fin, nil)
			return err
		})
	})
	story := fmt.Sprint(err)
	if !strings.Contains(story, "the finalizer is added; patch Volume ns/v0") ||
		strings.Contains(story, "the finalizer is removed") || strings.Contains(story, "admitted") {
		t.Fatal(story)
	}
}
