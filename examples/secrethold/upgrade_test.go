package main

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/examples/secrethold/controller"
)

// storeAsTheRelationDid leaves objects in each state that the controller could
// when a relation held the Secrets, and returns the test to run after its restart.
func storeAsTheRelationDid(t *testing.T, c client.Client, storage *account) func(*testing.T) {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "upgraded"}}
	expect.NoError(t, c.Create(t.Context(), namespace))
	store := func(secretName string, bucketNames ...string) scene {
		s := scene{T: t, client: c, account: storage, namespace: namespace, secret: newSecret(namespace.Name, secretName)}
		s.secret.Labels = map[string]string{"storage.example.com/credentials": "true"}
		s.secret.Finalizers = []string{"storage.example.com/in-use"}
		expect.NoError(t, c.Create(t.Context(), s.secret))
		for _, name := range bucketNames {
			bucket := s.createBucket(name, secretName)
			bucket.Finalizers = []string{"storage.example.com/delete-bucket"}
			bucket.Annotations = map[string]string{"storage.example.com/secret": fmt.Sprintf(
				`{"uid":%q,"parentNamespace":%q,"parentName":%q,"parentUID":%q}`, bucket.UID, namespace.Name, secretName, s.secret.UID)}
			expect.NoError(t, c.Update(t.Context(), bucket))
			storage.deletable.Store(bucket.UID, false)
			s.buckets = append(s.buckets, bucket)
		}
		return s
	}
	unused, inUse, going := store("unused"), store("in-use", "a"), store("going", "deleted", "staying")
	going.delete(going.secret, going.buckets[0])

	return func(t *testing.T) {
		unused.T, inUse.T, going.T = t, t, t
		unused.awaitFree(unused.secret)
		for _, s := range []scene{inUse, going} {
			staying := s.buckets[len(s.buckets)-1]
			expect.Eventually(t, func() error { return holdsItsSecret(s, staying) })
			s.delete(s.secret, staying)
			s.drain()
		}
	}
}

func holdsItsSecret(s scene, bucket *controller.Bucket) error {
	if err := s.get(bucket); err != nil {
		return err
	}
	record := bucket.Annotations["storage.example.com/in-use"]
	return expect.That(strings.Contains(record, `"held"`), "%s has recorded %q", bucket.Name, record)
}
