package sync_test

import (
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/merge/children"
)

// BenchmarkNeighbours times one owner's call at rest on a real cache, first alone
// and then beside the children of other owners in 100 other namespaces.
func BenchmarkNeighbours(b *testing.B) {
	ctx, config := b.Context(), controlplane.StartAPIServer(b).Config()
	informers, err := cache.New(config, cache.Options{})
	expect.NoError(b, err)
	go func() { _ = informers.Start(ctx) }()
	informers.WaitForCacheSync(ctx)
	c, err := client.New(config, client.Options{Cache: &client.CacheOptions{Reader: informers}})
	expect.NoError(b, err)

	set := children.New(c, annotation, &corev1.ConfigMap{})
	sync := func(namespace, name string) error {
		named := metav1.ObjectMeta{Namespace: namespace, Name: name}
		owner := &corev1.Secret{ObjectMeta: named}
		owner.UID = types.UID(name)
		_, err := set.Sync(ctx, owner, &corev1.ConfigMap{ObjectMeta: named, Data: map[string]string{"key": "value"}})
		return err
	}
	expect.NoError(b, sync(metav1.NamespaceDefault, "own"))

	const namespaces = 100
	for _, neighbours := range []int{0, 10_000} {
		var creating errgroup.Group
		creating.SetLimit(8)
		for i := range min(neighbours, namespaces) {
			expect.NoError(b, c.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("other-", i)}}))
		}
		for i := range neighbours {
			creating.Go(func() error { return sync(fmt.Sprint("other-", i%namespaces), fmt.Sprint("other-", i)) })
		}
		expect.NoError(b, creating.Wait())
		expect.Eventually(b, func() error {
			var all corev1.ConfigMapList
			expect.NoError(b, c.List(ctx, &all, client.UnsafeDisableDeepCopy))
			return expect.That(len(all.Items) > neighbours, "the cache has %d objects", len(all.Items))
		})
		b.Run(fmt.Sprint("neighbours=", neighbours), func(b *testing.B) {
			for b.Loop() {
				expect.NoError(b, sync(metav1.NamespaceDefault, "own"))
			}
		})
	}
}
