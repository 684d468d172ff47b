package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	v1 "github.com/safereconcile/safereconcile/examples/provider/api/v1"
	"github.com/safereconcile/safereconcile/examples/provider/internal/cloud"
)

const (
	cleanupFinalizer = "provider.example.com/cleanup"
	secretHold       = "provider.example.com/credentials"
)

func deletedSecret(n tenant) {
	first, late, secret := newBucket("first", n.cloud), newBucket("late", n.cloud), newSecret("login", "", "")
	n.create(first)
	n.awaitReady(first)
	n.delete(secret)
	n.create(late)
	n.awaitCondition(late, "Ready", "ReferenceTerminating", "login")
	expect.NoError(n, expect.That(!n.stores(late), "a Bucket was provisioned with a Secret that it does not hold"))
	expect.Eventually(n, func() error {
		var events corev1.EventList
		return errors.Join(n.client.List(n.Context(), &events), expect.That(slices.ContainsFunc(events.Items, func(e corev1.Event) bool {
			return e.InvolvedObject.Kind == "Secret" && e.Reason == "InUse" && strings.Contains(e.Message, n.name+"/first")
		}), "no Event says what holds the Secret"))
	})
	families, err := metrics.Registry.Gather()
	expect.NoError(n, errors.Join(err, expect.That(strings.Contains(fmt.Sprint(families), "InUse"), "the wait was not counted")))

	n.delete(first)
	n.awaitGone(first, secret)
	expect.NoError(n, expect.That(!n.stores(first), "the cloud has %v", n.cloud.Buckets()))
	n.create(newSecret("login", n.name, password))
	n.awaitReady(late)
	n.delete(late)
	n.awaitReleased(secret)
}

func removedSecret(n tenant) {
	b, secret := newBucket("photos", n.cloud), newSecret("login", "", "")
	n.create(b)
	n.awaitReady(b)
	n.delete(secret)
	n.patch(secret, `{"metadata": {"finalizers": null}}`)
	n.delete(b)
	n.awaitCondition(b, "Ready", "ReferenceMissing", "cleanup needs Secret")

	n.patch(b, `{"spec": {"deletionPolicy": "Retain"}}`)
	n.awaitGone(b)
	expect.NoError(n, expect.That(n.stores(b), "the retained storage is gone"))
}

func movedToAnotherAccount(n tenant) {
	b := newBucket("photos", n.cloud)
	n.create(b)
	n.awaitReady(b)
	n.cloud.SetPassword(n.name+"-other", password)
	n.create(newSecret("other", n.name+"-other", password))
	n.patch(b, `{"spec": {"secretRef": {"name": "other"}}}`)
	n.awaitCondition(b, "Ready", "ProvisionFailed", "403") // The first account has that name.

	n.delete(b)
	n.awaitGone(b)
	expect.NoError(n, expect.That(!n.stores(b), "the first account's storage has leaked"))
}

// restoredBucket comes from a backup: it has another UID than its record, and its Secret is not back yet.
func restoredBucket(n tenant) {
	b := newBucket("photos", n.cloud)
	b.Spec.DeletionPolicy = v1.Retain
	n.create(b)
	n.awaitReady(b)
	restored := newBucket("photos", n.cloud)
	restored.Finalizers, restored.Annotations = slices.Clone(b.Finalizers), b.DeepCopy().Annotations
	n.delete(b, newSecret("login", "", ""))
	n.awaitGone(b, newSecret("login", "", ""))

	n.create(restored)
	n.awaitCondition(restored, "Ready", "ReferenceMissing", "login")
	n.delete(restored)
	n.awaitCondition(restored, "Ready", "ReferenceMissing", "cleanup needs Secret")
	n.create(newSecret("login", n.name, password))
	n.awaitGone(restored)
	expect.NoError(n, expect.That(!n.stores(restored), "the cloud has %v", n.cloud.Buckets()))
}

// storeAsARelationDid leaves objects in each state that a controller could whose
// Secrets were the parents of a relation. It returns the test to run after the upgrade.
func storeAsARelationDid(n tenant) func(*testing.T) {
	api, err := cloud.Login(n.Context(), n.cloud.URL, string(n.cloud.CA()), n.name, password)
	expect.NoError(n, err)
	defer func() { expect.NoError(n, api.Close()) }()
	storeSecret := func(name string) *corev1.Secret {
		secret := newSecret(name, n.name, password)
		secret.Finalizers = []string{secretHold}
		n.create(secret)
		return secret
	}
	storeBucket := func(name string, secret *corev1.Secret) *v1.Bucket {
		b := newBucket(name, n.cloud)
		b.Finalizers, b.Spec.SecretRef.Name = []string{cleanupFinalizer}, secret.Name
		n.create(b)
		metav1.SetMetaDataAnnotation(&b.ObjectMeta, "provider.example.com/secret", fmt.Sprintf(
			`{"uid":%q,"parentNamespace":%q,"parentName":%q,"parentUID":%q}`, b.UID, n.name, secret.Name, secret.UID))
		expect.NoError(n, errors.Join(n.client.Update(n.Context(), b), api.EnsureBucket(n.Context(), b.StorageName())))
		return b
	}
	unused, inUse, terminating := storeSecret("unused"), storeSecret("in-use"), storeSecret("terminating")
	ordinary, deleted, staying := storeBucket("ordinary", inUse), storeBucket("deleted", terminating), storeBucket("staying", terminating)
	n.delete(terminating, deleted)

	return func(t *testing.T) {
		n.T = t
		n.awaitReleased(unused)
		n.awaitGone(deleted)
		n.awaitReady(ordinary, staying)
		n.delete(inUse, ordinary, staying)
		n.awaitGone(ordinary, staying, inUse, terminating)
		expect.NoError(n, expect.That(!slices.ContainsFunc([]*v1.Bucket{ordinary, deleted, staying}, n.stores), "the cloud has %v", n.cloud.Buckets()))
	}
}

func (n tenant) awaitReleased(secret *corev1.Secret) {
	n.Helper()
	now := newSecret(secret.Name, "", "")
	n.await(now, func() error {
		return expect.That(len(now.Finalizers)+len(now.Annotations) == 0, "%s has %v and %v", now.Name, now.Finalizers, now.Annotations)
	})
}
