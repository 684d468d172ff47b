// Package lazyinit_test measures a ready guard beside the usual ways to build a
// client once.
package lazyinit_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"sync"
	"testing"

	"golang.org/x/sync/singleflight"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/secretsource"
)

const keys = 10_000

type client struct{}

var ctx = context.Background()

func dial() (*client, error)                                       { return &client{}, nil }
func login(context.Context, lazyinit.Credentials) (*client, error) { return dial() }
func work(context.Context, *client) error                          { return nil }

// rwGuard is the guard that controllers write by hand.
type rwGuard struct {
	mu    sync.RWMutex
	value *client
}

func (g *rwGuard) get() (value *client, err error) {
	g.mu.RLock()
	value = g.value
	g.mu.RUnlock()
	if value != nil {
		return value, nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.value == nil {
		g.value, err = dial()
	}
	return g.value, err
}

// syncedSecrets returns an informer's view of n Secrets, named from "0" up.
func syncedSecrets(b *testing.B, n int) *secretsource.Secrets {
	clientset := fake.NewClientset()
	for i := range n {
		expect.NoError(b, clientset.Tracker().Add(&corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: strconv.Itoa(i)},
			Data:       map[string][]byte{"username": make([]byte, 16), "password": make([]byte, 32)},
		}))
	}
	factory := informers.NewSharedInformerFactory(clientset, 0)
	informer := factory.Core().V1().Secrets().Informer()
	factory.Start(b.Context().Done())
	b.Cleanup(factory.Shutdown)
	factory.WaitForCacheSync(b.Context().Done())
	return secretsource.FromInformer(informer)
}

// BenchmarkReady gives each contender a loop of its own, so that no call of the
// harness is measured with it.
func BenchmarkReady(b *testing.B) {
	var (
		once   = sync.OnceValues(dial)
		rw     rwGuard
		flight singleflight.Group
		plain  = lazyinit.New(func(context.Context) (*client, error) { return dial() })
		secret = lazyinit.NewFrom(syncedSecrets(b, 1).Secret("default", "0"), login)
		keyed  = lazyinit.NewKeyed(func(context.Context, string) (*client, error) { return dial() })
	)
	defer func() { expect.NoError(b, errors.Join(plain.Close(), secret.Close(), keyed.Close())) }()
	for i := range keys {
		_, err := keyed.Get(ctx, strconv.Itoa(i), "uid")
		expect.NoError(b, err)
	}
	cached := &client{}

	for _, contender := range []struct {
		name   string
		repeat func(n int) (*client, error)
	}{
		{"Get", func(n int) (value *client, err error) {
			for ; n > 0 && err == nil; n-- {
				value, err = plain.Get(ctx)
			}
			return value, err
		}},
		{"GetWithSecret", func(n int) (value *client, err error) {
			for ; n > 0 && err == nil; n-- {
				value, err = secret.Get(ctx)
			}
			return value, err
		}},
		{"OnceValues", func(n int) (value *client, err error) {
			for ; n > 0 && err == nil; n-- {
				value, err = once()
			}
			return value, err
		}},
		{"RWMutex", func(n int) (value *client, err error) {
			for ; n > 0 && err == nil; n-- {
				value, err = rw.get()
			}
			return value, err
		}},
		{"singleflight", func(n int) (value *client, err error) {
			for ; n > 0 && err == nil; n-- {
				var shared any
				shared, err, _ = flight.Do("client", func() (any, error) { return cached, nil })
				value = shared.(*client)
			}
			return value, err
		}},
		{"Use", func(n int) (value *client, err error) {
			for ; n > 0 && err == nil; n-- {
				value, err = cached, secret.Use(ctx, work)
			}
			return value, err
		}},
		{"KeyedGet", func(n int) (value *client, err error) {
			for ; n > 0 && err == nil; n-- {
				value, err = keyed.Get(ctx, "5000", "uid")
			}
			return value, err
		}},
	} {
		_, err := contender.repeat(1)
		expect.NoError(b, err)
		b.Run("serial/"+contender.name, func(b *testing.B) { measureCalls(b, 1, contender.repeat) })
		b.Run("parallel/"+contender.name, func(b *testing.B) { measureCalls(b, runtime.GOMAXPROCS(0), contender.repeat) })
	}
}

func measureCalls(b *testing.B, goroutines int, repeat func(n int) (*client, error)) {
	b.ReportAllocs()
	var wg sync.WaitGroup
	for range goroutines {
		wg.Go(func() {
			if value, err := repeat(max(1, b.N/goroutines)); value == nil || err != nil {
				b.Error(value, err)
			}
		})
	}
	wg.Wait()
}

// BenchmarkMemoryPerKey reports what stays on the heap for each of 10,000 ready
// keys, beyond the client itself and the informer's cache.
func BenchmarkMemoryPerKey(b *testing.B) {
	build := func(context.Context, int) (*client, error) { return dial() }
	b.Run("NoSource", func(b *testing.B) {
		measureKeys(b, func() *lazyinit.Keyed[int, *client] { return lazyinit.NewKeyed(build) })
	})
	b.Run("SecretEach", func(b *testing.B) {
		secrets := syncedSecrets(b, keys)
		measureKeys(b, func() *lazyinit.Keyed[int, *client] {
			return lazyinit.NewKeyedFrom(
				func(key int) lazyinit.Source { return secrets.Secret("default", strconv.Itoa(key)) },
				func(ctx context.Context, key int, _ lazyinit.Credentials) (*client, error) { return build(ctx, key) })
		})
	})
}

func measureKeys(b *testing.B, newKeyed func() *lazyinit.Keyed[int, *client]) {
	liveBytes := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	for b.Loop() {
		bytes, goroutines := liveBytes(), runtime.NumGoroutine()
		keyed := newKeyed()
		for key := range keys {
			_, err := keyed.Get(ctx, key, "uid")
			expect.NoError(b, err)
		}
		b.ReportMetric((liveBytes()-bytes)/keys, "B/key")
		b.ReportMetric(float64(runtime.NumGoroutine()-goroutines), "goroutines")
		expect.NoError(b, keyed.Close())
	}
}
