package holds_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	v1 "github.com/safereconcile/safereconcile/examples/provider/api/v1"
	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/finalizertest"
)

// BenchmarkMemory reports what a hold and its Finalizer keep for each user, ten
// to a Secret, while the objects exist and after they are gone.
func BenchmarkMemory(b *testing.B) {
	const users, sharing = 10_000, 10
	var kept, left float64
	for b.Loop() {
		kept, left = retained(b, users, sharing, false), retained(b, users, sharing, true)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(kept/users, "B/user")
	b.ReportMetric(left/users, "B/deleted-user")
}

// retained returns how much of the heap goes when the hold does. The server stays.
func retained(b *testing.B, users, sharing int, deleted bool) float64 {
	ctx, world := context.Background(), new(finalizertest.World)
	secrets := finalizertest.NewKind[*corev1.Secret](world, corev1.SchemeGroupVersion.WithKind("Secret"))
	buckets := finalizertest.NewKind[bucket](world, schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Bucket"})
	hold := finalizer.NewHold("example.com/used", buckets.Store(), secrets.Store(), secretsOf)
	fin, err := finalizer.New("example.com/cleanup", buckets.Store(), hold.Acquire())
	expect.NoError(b, err)
	onUser, onSecret := hold.Handlers(func(types.NamespacedName) {}, func(types.NamespacedName) {})

	var deletions []func()
	for i := range users {
		user := &v1.Bucket{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: fmt.Sprint("bucket-", i)}}
		user.Spec.SecretRef.Name = fmt.Sprint("secret-", i/sharing)
		if i%sharing == 0 {
			secret, err := secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
				Namespace: "ns", Name: user.Spec.SecretRef.Name, Finalizers: []string{"example.com/used"},
			}})
			expect.NoError(b, err)
			onSecret.OnAdd(secret, false)
			deletions = append(deletions, func() { onSecret.OnDelete(secret) })
		}
		user, err = buckets.Create(ctx, user)
		expect.NoError(b, err)
		user, _, err = fin.Reconcile(ctx, user)
		expect.NoError(b, err)
		onUser.OnAdd(user, false)
		deletions = append(deletions, func() {
			user.DeletionTimestamp, user.Finalizers = &metav1.Time{}, nil
			_, _, err := fin.Reconcile(ctx, user)
			expect.NoError(b, err)
			onUser.OnDelete(user)
		})
	}
	if deleted {
		for _, deletion := range deletions {
			deletion()
		}
	}
	with := heap()
	runtime.KeepAlive([]any{fin, onUser, onSecret})
	without := heap()
	runtime.KeepAlive(world)
	return with - without
}

func heap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
