package main

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/examples/internal/cloudstub"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	v1 "github.com/safereconcile/safereconcile/examples/provider/api/v1"
)

const password = "Plum7Kettle9Fox"

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func newSecret(name, account, password string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: named(name), StringData: map[string]string{"username": account, "password": password}}
}

func newCA(cloud *cloudstub.Cloud) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: named("ca"), Data: map[string]string{"ca.crt": string(cloud.CA())}}
}

func newBucket(name string, cloud *cloudstub.Cloud) *v1.Bucket {
	b := &v1.Bucket{ObjectMeta: named(name), Spec: v1.BucketSpec{Endpoint: cloud.URL}}
	b.Spec.SecretRef.Name, b.Spec.CARef.Name = "login", "ca"
	return b
}

func withGateway(b *v1.Bucket, template string) *v1.Bucket {
	b.Spec.Gateway = &runtime.RawExtension{Raw: []byte(template)}
	return b
}

// A tenant has a namespace, and a cloud account of the same name.
type tenant struct {
	*testing.T
	client client.Client
	name   string
	cloud  *cloudstub.Cloud
}

// newTenant creates the ConfigMap "ca" and the Secret "login".
func newTenant(t *testing.T, admin client.Client, cloud *cloudstub.Cloud) tenant {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "tenant-"}}
	expect.NoError(t, admin.Create(t.Context(), namespace))
	cloud.SetPassword(namespace.Name, password)
	n := tenant{t, client.NewNamespacedClient(admin, namespace.Name), namespace.Name, cloud}
	n.create(newCA(cloud), newSecret("login", n.name, password))
	return n
}

func (n tenant) create(objs ...client.Object) {
	n.Helper()
	for _, obj := range objs {
		expect.NoError(n, n.client.Create(n.Context(), obj))
	}
}

func (n tenant) patch(obj client.Object, patch string) {
	n.Helper()
	expect.NoError(n, n.client.Patch(n.Context(), obj, client.RawPatch(types.MergePatchType, []byte(patch))))
}

func (n tenant) delete(objs ...client.Object) {
	n.Helper()
	for _, obj := range objs {
		expect.NoError(n, n.client.Delete(n.Context(), obj))
	}
}

func (n tenant) read(obj client.Object) error {
	return n.client.Get(n.Context(), client.ObjectKeyFromObject(obj), obj)
}

// await reads obj until check passes.
func (n tenant) await(obj client.Object, check func() error) {
	n.Helper()
	expect.Eventually(n, func() error {
		if err := n.read(obj); err != nil {
			return err
		}
		return check()
	})
}

func (n tenant) awaitCondition(b *v1.Bucket, conditionType, reason, words string) {
	n.Helper()
	n.await(b, func() error {
		c := meta.FindStatusCondition(b.Status.Conditions, conditionType)
		return expect.That(c != nil && c.ObservedGeneration == b.Generation && c.Reason == reason && strings.Contains(c.Message, words),
			"%s has %v, want %s with %s and %q", b.Name, b.Status.Conditions, conditionType, reason, words)
	})
}

func (n tenant) awaitReady(buckets ...*v1.Bucket) {
	n.Helper()
	for _, b := range buckets {
		n.awaitCondition(b, "Ready", "Provisioned", "")
		expect.NoError(n, expect.That(n.stores(b), "%s is ready, and the cloud has %v", b.Name, n.cloud.Buckets()))
	}
}

func (n tenant) awaitGone(objs ...client.Object) {
	n.Helper()
	for _, obj := range objs {
		expect.Eventually(n, func() error {
			err := n.read(obj)
			return expect.That(apierrors.IsNotFound(err), "%s is still there, with %v (%v)", obj.GetName(), obj.GetFinalizers(), err)
		})
	}
}

func (n tenant) stores(b *v1.Bucket) bool { return n.cloud.Buckets()[n.name+"."+b.Name] == n.name }

func gatewayOf(b *v1.Bucket) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: named(b.Name + "-gateway")}
}
