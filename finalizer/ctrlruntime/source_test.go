package ctrlruntime_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

// gatedCache fails or blocks in gate before it gives an informer.
type gatedCache struct {
	cache.Cache
	gate func(context.Context) error
}

func (c gatedCache) GetInformer(ctx context.Context, obj client.Object, _ ...cache.InformerGetOption) (cache.Informer, error) {
	if err := c.gate(ctx); err != nil {
		return nil, err
	}
	return c.Cache.GetInformer(ctx, obj)
}

// startWatch starts a source on one Service, whose name it notes in seen.
func startWatch(t *testing.T, seen *lines, gate func(context.Context) error) source.SyncingSource {
	m := newManager(interceptor.Funcs{})
	t.Cleanup(m.start())
	m.create("a", nil)
	src := ctrlruntime.Watch[ctrl.Request](gatedCache{m.GetCache(), gate}, &corev1.Service{},
		func(func(types.NamespacedName)) toolscache.ResourceEventHandlerFuncs {
			return toolscache.ResourceEventHandlerFuncs{AddFunc: func(obj any) { seen.add(obj.(service).Name) }}
		})
	ctx, cancel := context.WithCancel(background)
	t.Cleanup(cancel)
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[ctrl.Request]())
	t.Cleanup(queue.ShutDown)
	check(src.Start(ctx, queue))
	return src
}

func waitBriefly(src source.SyncingSource) error {
	ctx, cancel := context.WithTimeout(background, 10*time.Millisecond)
	defer cancel()
	return src.WaitForSync(ctx)
}

func TestSourceStartsAtOnceAndSyncsWhenItsHandlersHave(t *testing.T) {
	var seen lines
	open := make(chan struct{})
	src := startWatch(t, &seen, func(context.Context) error { <-open; return nil })
	wantError(t, waitBriefly(src), "timed out waiting to watch *v1.Service")
	close(open)
	check(src.WaitForSync(background))
	if len(seen.with("a")) != 1 {
		t.Error("the source synced before its handler had seen the object")
	}
}

func TestSourceOutlastsAnAbsentKind(t *testing.T) {
	var seen lines
	var installed atomic.Bool
	src := startWatch(t, &seen, func(context.Context) error {
		if !installed.Load() {
			return &meta.NoKindMatchError{}
		}
		return nil
	})
	check(src.WaitForSync(background))
	installed.Store(true)
	seen.await("a", 1)
}

func TestSourceThatTimesOutSaysWhy(t *testing.T) {
	var tries lines
	src := startWatch(t, &lines{}, func(context.Context) error {
		tries.add("try")
		return errors.New("discovery is down")
	})
	tries.await("try", 2)
	wantError(t, waitBriefly(src), "discovery is down")

	stopping, stop := context.WithCancel(background)
	stop()
	if err := src.WaitForSync(stopping); err != nil {
		t.Errorf("a shutdown is a failure: %v", err)
	}
}

func TestMisusedSourceFailsTheStart(t *testing.T) {
	m := newManager(interceptor.Funcs{})
	wantError(t, ctrlruntime.Watch[ctrl.Request](m.GetCache(), &corev1.Service{}).Start(background, nil), "at least one handler")
}
