package ctrlsource

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	cachetesting "k8s.io/client-go/tools/cache/testing"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/safereconcile/safereconcile/lazyinit"
)

// podCache is a manager's cache with one informer.
type podCache struct {
	cache.Cache
	informer toolscache.SharedIndexInformer
}

func (c podCache) GetInformer(context.Context, client.Object, ...cache.InformerGetOption) (cache.Informer, error) {
	return c.informer, nil
}

func (c podCache) WaitForCacheSync(ctx context.Context) bool {
	return toolscache.WaitForCacheSync(ctx.Done(), c.informer.HasSynced)
}

func (c podCache) Get(_ context.Context, key client.ObjectKey, _ client.Object, _ ...client.GetOption) error {
	if _, found, _ := c.informer.GetStore().GetByKey(key.String()); !found {
		return apierrors.NewNotFound(corev1.Resource("pods"), key.Name)
	}
	return nil
}

// scene is a manager with one pod, and a controller's queue.
type scene struct {
	manager.Manager
	ctx      context.Context
	stop     context.CancelFunc
	cache    podCache
	pods     *cachetesting.FakeControllerSource
	queue    queue
	pool     *lazyinit.Pool[string, string]
	password atomic.Pointer[string]
}

func (s *scene) GetCache() cache.Cache { return s.cache }

func (s *scene) Add(r manager.Runnable) error {
	go func() { _ = r.Start(s.ctx) }()
	return nil
}

func pod(name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, sweep time.Duration) *scene {
	s := &scene{pods: cachetesting.NewFakeControllerSource(), queue: workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())}
	s.ctx, s.stop = context.WithTimeout(context.Background(), time.Minute)
	t.Cleanup(s.stop)
	context.AfterFunc(s.ctx, s.queue.ShutDown)
	s.pods.Add(pod("web"))
	s.cache.informer = toolscache.NewSharedIndexInformer(s.pods, &corev1.Pod{}, 0, nil)
	go s.cache.informer.Run(s.ctx.Done())

	s.rotate("first")
	s.pool = lazyinit.NewPool(func(string) lazyinit.Source {
		return lazyinit.FromFunc(func(context.Context) (map[string][]byte, error) {
			return map[string][]byte{"password": []byte(*s.password.Load())}, nil
		}, time.Millisecond)
	}, func(_ context.Context, _ string, creds lazyinit.Credentials) (string, error) {
		return creds.Text("password")
	})

	src := For(s, &corev1.Pod{}, s.pool).(*poolSource[string, string])
	src.interval = sweep
	must(t, src.Start(s.ctx, s.queue))
	must(t, src.WaitForSync(s.ctx))
	return s
}

func (s *scene) rotate(password string) { s.password.Store(&password) }

func (s *scene) wantPassword(t *testing.T, name, want string) {
	t.Helper()
	if got, err := s.pool.Get(s.ctx, pod(name), "cloud"); got != want {
		t.Fatalf("got %q, %v; want %q", got, err, want)
	}
}

func (s *scene) wantRequest(t *testing.T, want string) {
	t.Helper()
	got, _ := s.queue.Get()
	s.queue.Done(got)
	if got.Name != want {
		t.Fatalf("got a request for %q, want %q", got, want)
	}
}

func TestObjectIsWokenUntilItIsDeleted(t *testing.T) {
	s := start(t, time.Hour)
	s.wantPassword(t, "web", "first")
	s.rotate("second")
	s.wantRequest(t, "web")
	s.wantPassword(t, "web", "second")

	s.pods.Delete(pod("web"))
	s.wantRequest(t, "web")
	if left := s.pool.Objects(&corev1.Pod{}); len(left) > 0 {
		t.Errorf("the pool still has %v", left)
	}
}

func TestObjectThatAsksAfterItsDeletionIsReleased(t *testing.T) {
	s := start(t, time.Millisecond)
	s.wantPassword(t, "web", "first")
	s.wantPassword(t, "gone", "first")
	s.wantRequest(t, "gone")
	if left := fmt.Sprint(s.pool.Objects(&corev1.Pod{})); left != "[default/web]" {
		t.Errorf("the pool has %s", left)
	}
}

func TestLiveObjectThatLosesAFinalizerIsReleased(t *testing.T) {
	s := start(t, time.Hour)
	s.wantPassword(t, "web", "first")
	for _, name := range []string{"never used", "web"} {
		finalized := pod(name)
		finalized.Finalizers = []string{"example.com/cleanup"}
		s.pods.Modify(finalized)
		s.pods.Modify(pod(name))
	}
	s.wantRequest(t, "web")
	if left := s.pool.Objects(&corev1.Pod{}); len(left) > 0 {
		t.Errorf("the pool still has %v", left)
	}
}

func TestPoolIsClosedWithTheManager(t *testing.T) {
	s := start(t, time.Hour)
	s.stop()
	must(t, wait.PollUntilContextTimeout(context.Background(), time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		_, err := s.pool.Get(context.Background(), pod("web"), "cloud")
		return errors.Is(err, lazyinit.ErrClosed), nil
	}))
}

func TestMisuseKeepsTheControllerFromStarting(t *testing.T) {
	s := start(t, time.Hour)
	for says, src := range map[string]source.Source{
		"mgr is nil":    For(nil, &corev1.Pod{}, s.pool),
		"kind is nil":   For(s, nil, s.pool),
		"pool is nil":   For[string, string](s, &corev1.Pod{}, nil),
		"source is nil": For(s, &corev1.Pod{}, lazyinit.NewPool[string, string](nil, nil)),
	} {
		if err := src.Start(s.ctx, s.queue); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}

func TestNilManagerOrBuilderIsReportedByThePool(t *testing.T) {
	login := func(context.Context, client.ObjectKey, lazyinit.Credentials) (int, error) { return 1, nil }
	for says, pool := range map[string]*lazyinit.Pool[client.ObjectKey, int]{
		"mgr is nil": lazyinit.NewPool(ConfigMaps(nil), login),
		"b is nil":   NewPool(nil, nil, &corev1.Pod{}, Secrets(nil), login),
	} {
		if _, err := pool.Get(context.Background(), pod("web"), client.ObjectKey{}); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}
