package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/examples/secrethold/controller"
	"github.com/safereconcile/safereconcile/examples/secrethold/crds"
	"github.com/safereconcile/safereconcile/finalizer"
)

const token = "let-me-in"

// account is a storage service that checks the token, and keeps a bucket until
// the test allows it to go.
type account struct {
	deletable sync.Map // Every bucket that exists, by UID.
}

func (a *account) Ensure(_ context.Context, got string, bucket types.UID) error {
	if got != token {
		return errors.New("wrong token")
	}
	a.deletable.LoadOrStore(bucket, false)
	return nil
}

func (a *account) Delete(_ context.Context, got string, bucket types.UID) error {
	if got != token {
		return errors.New("wrong token")
	}
	if deletable, exists := a.deletable.Load(bucket); exists && deletable == false {
		return finalizer.NotYet("the bucket is being emptied", 100*time.Millisecond)
	}
	a.deletable.Delete(bucket)
	return nil
}

func (a *account) has(bucket *controller.Bucket) bool {
	_, exists := a.deletable.Load(bucket.UID)
	return exists
}

type scene struct {
	*testing.T
	client    client.Client
	account   *account
	namespace *corev1.Namespace
	secret    *corev1.Secret
	buckets   []*controller.Bucket
}

func newSecret(namespace, name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, StringData: map[string]string{"token": token}}
}

func newScene(t *testing.T, c client.Client, a *account, namespace string) scene {
	s := scene{T: t, client: c, account: a,
		namespace: &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}},
		secret:    newSecret(namespace, "account")}
	expect.NoError(t, errors.Join(c.Create(t.Context(), s.namespace), c.Create(t.Context(), s.secret)))
	for _, name := range []string{"first", "last"} {
		bucket := s.createBucket(name, s.secret.Name)
		s.buckets = append(s.buckets, bucket)
		expect.Eventually(t, func() error { return expect.That(a.has(bucket), "%s was not provisioned", name) })
	}
	return s
}

func (s scene) createBucket(name, secretName string) *controller.Bucket {
	bucket := &controller.Bucket{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace.Name, Name: name}}
	bucket.Spec.SecretName = secretName
	expect.NoError(s, s.client.Create(s.Context(), bucket))
	return bucket
}

func (s scene) get(obj client.Object) error {
	return s.client.Get(s.Context(), client.ObjectKeyFromObject(obj), obj)
}

func (s scene) delete(objects ...client.Object) {
	for _, obj := range objects {
		expect.NoError(s, s.client.Delete(s.Context(), obj))
	}
}

func (s scene) awaitGone(obj client.Object) {
	s.Helper()
	expect.Eventually(s, func() error { return expect.That(apierrors.IsNotFound(s.get(obj)), "%s is still there", obj.GetName()) })
}

func (s scene) awaitFree(secret *corev1.Secret) {
	s.Helper()
	expect.Eventually(s, func() error {
		var now corev1.Secret
		err := s.client.Get(s.Context(), client.ObjectKeyFromObject(secret), &now)
		return errors.Join(err, expect.That(len(now.Finalizers)+len(now.Annotations) == 0, "%s has %v and %v", now.Name, now.Finalizers, now.Annotations))
	})
}

func (s scene) awaitBlocked(bucket *controller.Bucket, text string) {
	s.Helper()
	expect.Eventually(s, func() error {
		err := s.get(bucket)
		got := meta.FindStatusCondition(bucket.Status.Conditions, "Blocked")
		return errors.Join(err, expect.That(got != nil && strings.Contains(got.Message, text), "%s has %v, want %q", bucket.Name, got, text))
	})
}

// drain lets the terminating Buckets go one by one, and sees the Secret outlast them.
func (s scene) drain() {
	for _, bucket := range s.buckets {
		s.awaitBlocked(bucket, "being emptied")
		expect.Eventually(s, func() error {
			return errors.Join(s.get(s.secret), expect.That(s.secret.DeletionTimestamp != nil, "the Secret is not terminating"))
		})
		s.account.deletable.Store(bucket.UID, true)
		s.awaitGone(bucket)
		expect.NoError(s, expect.That(!s.account.has(bucket), "%s leaked", bucket.Name))
	}
	s.awaitGone(s.secret)
}

func TestSecretIsHeldForItsUsers(t *testing.T) {
	cluster := controlplane.Start(t, crds.FS)
	c, err := client.New(cluster.Config(), client.Options{})
	expect.NoError(t, err)
	expect.NoError(t, controller.AddToScheme(c.Scheme()))
	storage, stopped, kubeconfig := &account{}, make(chan error), cluster.KubeconfigFor(t, "rbac.yaml")
	checkUpgrade := storeAsTheRelationDid(t, c, storage)
	go func() { stopped <- run(t.Context(), kubeconfig, "0", storage) }()
	t.Cleanup(func() { expect.NoError(t, <-stopped) })

	t.Run("after an upgrade from a relation", checkUpgrade)

	t.Run("when all are deleted at once", func(t *testing.T) {
		s := newScene(t, c, storage, "bundle")
		s.delete(s.secret, s.buckets[0], s.buckets[1])
		late := s.createBucket("late", s.secret.Name)
		s.awaitBlocked(late, "takes no new users")
		expect.NoError(t, expect.That(!storage.has(late), "a late Bucket was provisioned"))
		expect.Eventually(t, func() error {
			var list corev1.EventList
			err := c.List(t.Context(), &list, client.InNamespace(s.namespace.Name))
			return errors.Join(err, expect.That(slices.ContainsFunc(list.Items, func(e corev1.Event) bool {
				return e.InvolvedObject.Kind == "Secret" && e.Reason == "InUse" && strings.Contains(e.Message, "bundle/first")
			}), "no Event says what holds the Secret"))
		})
		families, err := metrics.Registry.Gather()
		expect.NoError(t, errors.Join(err, expect.That(strings.Contains(fmt.Sprint(families), "InUse"), "the wait was not counted")))
		s.drain()

		expect.NoError(t, c.Create(t.Context(), newSecret(s.namespace.Name, s.secret.Name)))
		expect.Eventually(t, func() error { return expect.That(storage.has(late), "the late Bucket did not get the new Secret") })
	})

	t.Run("and no longer", func(t *testing.T) {
		s := newScene(t, c, storage, "idle")
		for _, bucket := range s.buckets {
			storage.deletable.Store(bucket.UID, true)
			s.delete(bucket)
		}
		s.awaitFree(s.secret)
	})

	t.Run("and a Bucket cannot move to one that is not held", func(t *testing.T) {
		bucket := newScene(t, c, storage, "moved").buckets[0]
		err := c.Patch(t.Context(), bucket, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"secretName":"other"}}`)))
		expect.NoError(t, expect.That(apierrors.IsInvalid(err), "got %v", err))
	})

	t.Run("when the namespace is deleted", func(t *testing.T) {
		s := newScene(t, c, storage, "swept")
		s.delete(s.namespace)
		s.drain()
		s.awaitGone(s.namespace)
	})

	t.Run("and if it is removed by force, data is orphaned only on request", func(t *testing.T) {
		s := newScene(t, c, storage, "forced")
		s.delete(s.secret)
		expect.NoError(t, c.Patch(t.Context(), s.secret, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))))
		bucket, neverHeld := s.buckets[0], s.createBucket("never-held", "mistyped")
		s.awaitBlocked(neverHeld, "does not exist")
		s.delete(bucket, neverHeld)
		s.awaitGone(neverHeld)
		s.awaitBlocked(bucket, "was removed by force")

		patch := client.MergeFrom(bucket.DeepCopy())
		bucket.Annotations[controller.OrphanAnnotation] = "true"
		expect.NoError(t, c.Patch(t.Context(), bucket, patch))
		s.awaitGone(bucket)
		expect.NoError(t, expect.That(storage.has(bucket), "the orphaned data is gone"))
	})
}
