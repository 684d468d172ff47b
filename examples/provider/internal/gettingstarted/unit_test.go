package gettingstarted

import (
	"os"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	v1 "github.com/safereconcile/safereconcile/examples/provider/api/v1"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/ctrlsource"
)

func TestThePagesUnitTest(t *testing.T) {
	RegisterTestingT(t)
	Expect(v1.AddToScheme(scheme.Scheme)).To(Succeed())
	Expect(strings.ReplaceAll(read(t, "unit_test.go"), "\t", "")).To(ContainSubstring(blocks(t, "go")[1]))

	t.Run("on the fake client", func(t *testing.T) {
		provisionAndDelete(t, fake.NewClientBuilder().WithStatusSubresource(&v1.Bucket{}).Build())
	})
	t.Run("on an API server", func(t *testing.T) {
		k8sClient, err := client.New(controlplane.StartAPIServer(t, os.DirFS("../../config/crd")).Config(), client.Options{})
		Expect(err).NotTo(HaveOccurred())
		provisionAndDelete(t, k8sClient)
	})
}

func provisionAndDelete(t *testing.T, k8sClient client.Client) {
	RegisterTestingT(t)
	r := &BucketReconciler{Client: k8sClient, clouds: lazyinit.NewPool(ctrlsource.SecretsFrom(k8sClient), login)}
	fin, err := r.newFinalizer(ctrlruntime.FromClient(k8sClient))
	Expect(err).NotTo(HaveOccurred())
	controllerReconciler, err := ctrlruntime.Reconciler(fin, r.provision, ctrlruntime.WithCondition("Ready"))
	Expect(err).NotTo(HaveOccurred())
	defer func() { Expect(r.clouds.Close()).To(Succeed()) }()

	ctx, name := t.Context(), metav1.ObjectMeta{Namespace: "default", Name: "unit"}
	secret := &corev1.Secret{ObjectMeta: name, Data: map[string][]byte{"token": []byte("read-write")}}
	bucket := &v1.Bucket{ObjectMeta: name, Spec: v1.BucketSpec{
		Endpoint: "https://127.0.0.1", SecretRef: v1.Reference{Name: secret.Name}, CARef: v1.Reference{Name: "unused"},
	}}
	key := client.ObjectKeyFromObject(bucket)
	reconcileOnce := func() (stored bool) {
		Expect(controllerReconciler.Reconcile(ctx, reconcile.Request{NamespacedName: key})).To(BeZero())
		_, stored = storage.Load(bucket.UID)
		return stored
	}

	Expect(k8sClient.Create(ctx, secret)).To(Succeed())
	Expect(k8sClient.Create(ctx, bucket)).To(Succeed())
	Expect(reconcileOnce()).To(BeTrue())
	Expect(k8sClient.Get(ctx, key, bucket)).To(Succeed())
	Expect(meta.IsStatusConditionTrue(bucket.Status.Conditions, "Ready")).To(BeTrue())
	Expect(k8sClient.Get(ctx, key, &appsv1.Deployment{})).To(Succeed())

	Expect(k8sClient.Delete(ctx, secret)).To(Succeed())
	Expect(k8sClient.Delete(ctx, bucket)).To(Succeed())
	Expect(reconcileOnce()).To(BeFalse())
	Expect(k8sClient.Get(ctx, key, bucket)).To(MatchError(apierrors.IsNotFound, "NotFound"))
	Expect(k8sClient.Get(ctx, key, secret)).To(MatchError(apierrors.IsNotFound, "NotFound"))
}
