// Package lazyinit_test counts the allocations, logins, requests and memory of guards and pools.
package lazyinit_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/secretsource"
)

const keys, connections = 10_000, 100

type client struct{}

var ctx = context.Background()

func dial() (*client, error)                                       { return &client{}, nil }
func login(context.Context, lazyinit.Credentials) (*client, error) { return dial() }
func work(context.Context, *client) error                          { return nil }

func object(n int) *metav1.ObjectMeta {
	return &metav1.ObjectMeta{Namespace: "default", Name: strconv.Itoa(n)}
}

// withSecrets returns a clientset with n Secrets, named from "0" up.
func withSecrets(b *testing.B, n int) *fake.Clientset {
	clientset := fake.NewClientset()
	for i := range n {
		expect.NoError(b, clientset.Tracker().Add(&corev1.Secret{
			ObjectMeta: *object(i),
			Data:       map[string][]byte{"username": make([]byte, 16), "password": make([]byte, 32)},
		}))
	}
	return clientset
}

// syncedSecrets returns an informer's view of them.
func syncedSecrets(b *testing.B, n int) *secretsource.Secrets {
	factory := informers.NewSharedInformerFactory(withSecrets(b, n), 0)
	informer := factory.Core().V1().Secrets().Informer()
	factory.Start(b.Context().Done())
	b.Cleanup(factory.Shutdown)
	factory.WaitForCacheSync(b.Context().Done())
	return secretsource.FromInformer(informer)
}

// BenchmarkReady counts the allocations of a call that finds its client ready.
func BenchmarkReady(b *testing.B) {
	guard := lazyinit.NewFrom(syncedSecrets(b, 1).Secret("default", "0"), login)
	keyed := lazyinit.NewKeyed(func(context.Context, string) (*client, error) { return dial() })
	pool := lazyinit.NewPool(lazyinit.FromValue, func(context.Context, string, lazyinit.Credentials) (*client, error) { return dial() })
	defer func() { expect.NoError(b, errors.Join(guard.Close(), keyed.Close(), pool.Close())) }()
	obj := object(0)
	for name, call := range map[string]func() (*client, error){
		"Guard.Get": func() (*client, error) { return guard.Get(ctx) },
		"Guard.Use": func() (*client, error) { return nil, guard.Use(ctx, work) },
		"Keyed.Get": func() (*client, error) { return keyed.Get(ctx, "key", "uid") },
		"Pool.Get":  func() (*client, error) { return pool.Get(ctx, obj, "east") },
		"Pool.Use":  func() (*client, error) { return nil, pool.Use(ctx, obj, "east", work) },
	} {
		_, err := call()
		expect.NoError(b, err)
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, err = call()
			}
			expect.NoError(b, err)
			b.ReportMetric(0, "ns/op") // The call is far too quick to matter beside a request.
		})
	}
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

func liveBytes() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func measureKeys(b *testing.B, newKeyed func() *lazyinit.Keyed[int, *client]) {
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
	b.ReportMetric(0, "ns/op")
}

// BenchmarkPool puts 10,000 objects on 100 connections, each with a Secret of its
// own and one ConfigMap for all, and then releases them.
func BenchmarkPool(b *testing.B) {
	for b.Loop() {
		clientset := withSecrets(b, connections)
		var logins, watches atomic.Int32
		clientset.PrependWatchReactor("*", func(clienttesting.Action) (bool, watch.Interface, error) {
			watches.Add(1)
			return true, watch.NewFake(), nil // The tracker's own would stay in memory.
		})
		bytes, goroutines := liveBytes(), runtime.NumGoroutine()
		pool := lazyinit.NewPool(func(secret string) lazyinit.Source {
			return lazyinit.Join(map[string]lazyinit.Source{
				"auth": secretsource.Watch(clientset.CoreV1().Secrets, "default", secret),
				"ca":   secretsource.WatchConfigMap(clientset.CoreV1().ConfigMaps, "default", "trust").Optional(),
			})
		}, func(context.Context, string, lazyinit.Credentials) (*client, error) {
			logins.Add(1)
			return dial()
		})
		for n := range keys {
			_, err := pool.Get(ctx, object(n), strconv.Itoa(n%connections))
			expect.NoError(b, err)
		}
		clientset.ClearActions()
		b.ReportMetric(float64(logins.Load()), "logins")
		b.ReportMetric(float64(watches.Load()), "watches")
		b.ReportMetric(liveBytes()-bytes, "B-in-use")

		for _, name := range pool.Objects(object(0)) {
			pool.Release(object(0), name)
		}
		expect.Eventually(b, func() error { return expect.That(runtime.NumGoroutine() <= goroutines, "goroutines are left") })
		b.ReportMetric(liveBytes()-bytes, "B-after-release")
		expect.NoError(b, pool.Close())
		runtime.KeepAlive(clientset)
	}
	b.ReportMetric(0, "ns/op")
}
