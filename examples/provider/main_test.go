package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/examples/internal/cloudstub"
	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/examples/internal/rbacmarkers"
	v1 "github.com/safereconcile/safereconcile/examples/provider/api/v1"
	"github.com/safereconcile/safereconcile/finalizer/crashtest"
)

func TestOperatorUnderItsPublishedRole(t *testing.T) {
	ctrl.SetLogger(logr.Discard())
	cluster := controlplane.Start(t, os.DirFS("config/crd"))
	kubeconfig := cluster.KubeconfigFor(t, "config/rbac/role.yaml")
	admin, err := client.New(cluster.Config(), client.Options{Scheme: scheme})
	expect.NoError(t, err)
	cloud := startCloud(t, time.Hour)

	t.Run("survives a crash at each write", func(t *testing.T) { sweep(t, cluster.Config(), cloud) })
	t.Run("applies each edit of the spec", func(t *testing.T) { vary(t, cluster.Config(), cloud) })

	checkUpgrade := storeAsARelationDid(newTenant(t, admin, cloud))

	// From here on the program itself runs.
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() { stopped <- run(ctx, kubeconfig) }()
	t.Cleanup(func() {
		stop()
		expect.NoError(t, <-stopped)
	})

	for name, scenario := range map[string]func(tenant){
		"a moved reference":                 movedReference,
		"an impossible name":                impossibleName,
		"a rotated password":                rotatedPassword,
		"a tenant's template":               tenantsTemplate,
		"a deleted namespace":               func(n tenant) { deletedNamespace(n, admin) },
		"a Secret that never is":            missingSecret,
		"a Secret that is deleted in use":   deletedSecret,
		"a Secret that is removed by force": removedSecret,
		"a move to another account":         movedToAnotherAccount,
		"a restored Bucket":                 restoredBucket,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(newTenant(t, admin, cloud))
		})
	}
	t.Run("an upgrade from a relation", checkUpgrade)
	t.Run("an expiring token", func(t *testing.T) {
		t.Parallel()
		expiringToken(newTenant(t, admin, startCloud(t, 3*time.Second)))
	})
}

func startCloud(t *testing.T, tokenLife time.Duration) *cloudstub.Cloud {
	cloud := cloudstub.Start(tokenLife)
	t.Cleanup(cloud.Close)
	return cloud
}

func operator(ctx context.Context, cfg *rest.Config, _ string) error {
	cfg.Impersonate.UserName = "provider"
	mgr, err := newManager(cfg)
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func vary(t *testing.T, admin *rest.Config, cloud *cloudstub.Cloud) {
	cloud.SetPassword("acme", password)
	crashtest.Vary(t, admin, operator, newBucket("photos", cloud),
		crashtest.WithSetup(crashtest.Create(newCA(cloud), newSecret("login", "acme", password))),
		crashtest.WithSkip("spec.endpoint"), // Another value would lead away from the stand-in.
		crashtest.WithScheme(scheme), crashtest.WithOutside(cloud.Buckets, cloud.DeleteBuckets))
}

func sweep(t *testing.T, admin *rest.Config, cloud *cloudstub.Cloud) {
	cloud.SetPassword("acme", password)
	ca, login, next, bucket := newCA(cloud), newSecret("login", "acme", password), newSecret("next", "acme", password), newBucket("photos", cloud)
	crashtest.Sweep(t, admin, operator, []crashtest.Stage{
		crashtest.Create(ca, login, next, bucket).Until(func(_ context.Context, namespace string) error {
			return expect.That(cloud.Buckets()[namespace+".photos"] == "acme", "the cloud has %v", cloud.Buckets())
		}),
		crashtest.Edit(bucket, func(b *v1.Bucket) { b.Spec.SecretRef.Name = next.Name }),
		crashtest.Delete(ca, login, next, bucket),
	}, crashtest.WithScheme(scheme), crashtest.WithOutside(cloud.Buckets, cloud.DeleteBuckets),
		crashtest.WithCheck(func(context.Context, string) error {
			return expect.That(len(cloud.Buckets()) == 0, "the cloud still has %v", cloud.Buckets())
		}))
}

func movedReference(n tenant) {
	b, old := newBucket("photos", n.cloud), newSecret("login", n.name, password)
	n.create(b)
	n.awaitReady(b)
	n.delete(old)

	wrong := newSecret("next", n.name, "Not4The8Password")
	n.create(wrong)
	n.patch(b, `{"spec": {"secretRef": {"name": "next"}}}`)
	n.awaitCondition(b, "Ready", "CredentialsRejected", n.cloud.URL+"/sessions")
	expect.NoError(n, n.read(old))

	n.patch(wrong, fmt.Sprintf(`{"stringData": {"password": %q}}`, password))
	n.awaitReady(b)
	n.awaitGone(old)
}

func rotatedPassword(n tenant) {
	a, b := newBucket("a", n.cloud), newBucket("b", n.cloud)
	n.create(a, b)
	n.awaitReady(a, b)
	expect.NoError(n, expect.That(n.cloud.Logins(n.name) == 1, "two buckets cost %d logins", n.cloud.Logins(n.name)))

	n.cloud.SetPassword(n.name, "Rotated5Password")
	n.patch(a, `{"metadata": {"labels": {"touched": "yes"}}}`)
	n.awaitCondition(a, "Ready", "CredentialsRejected", "")
	n.patch(newSecret("login", "", ""), `{"stringData": {"password": "Rotated5Password\n"}}`)
	n.awaitReady(a, b)
	expect.NoError(n, expect.That(n.cloud.Logins(n.name) == 3, "got %d logins, want one more that fails and one that works", n.cloud.Logins(n.name)))
}

func expiringToken(n tenant) {
	b := newBucket("photos", n.cloud)
	n.create(b)
	n.awaitReady(b)
	touches := 0
	expect.Eventually(n, func() error {
		touches++
		n.patch(b, fmt.Sprintf(`{"metadata": {"labels": {"touch": "%d"}}}`, touches))
		for _, c := range b.Status.Conditions {
			expect.NoError(n, expect.That(!strings.Contains(c.Message, "unauthorized"), "an expired token was sent: %v", c))
		}
		return expect.That(n.cloud.Logins(n.name) >= 3, "the token was not renewed twice")
	})
}

func tenantsTemplate(n tenant) {
	b := withGateway(newBucket("photos", n.cloud), `{"spec": {"containers": [
		{"name": "gateway", "env": [{"name": "LOG_LEVEL", "value": "debug"}]}, {"name": "sidecar", "image": "sidecar:1"}]}}`)
	broken := withGateway(newBucket("broken", n.cloud), `{"spec": {"containers": "gateway"}}`)
	n.create(broken, b)
	n.awaitCondition(broken, "Ready", "ProvisionFailed", "spec.gateway")
	gateway := gatewayOf(b)
	awaitGateway := func(want string) {
		n.Helper()
		n.await(gateway, func() error {
			containers := gateway.Spec.Template.Spec.Containers
			got := fmt.Sprint(*gateway.Spec.Replicas, " ", len(containers), " ", containers[0].Image, " ", containers[0].Env[1].Value)
			return expect.That(got == want, "replicas, containers, image and level are %q, want %q", got, want)
		})
	}
	awaitGateway("1 2 registry.example.com/gateway:1 debug")

	n.patch(b, `{"spec": {"gateway": {"spec": {"containers": [{"name": "gateway", "image": "mine"}]}}}}`)
	n.awaitCondition(b, "Ready", "ProvisionFailed", "containers[name=gateway].image")
	awaitGateway("1 2 registry.example.com/gateway:1 debug")

	n.patch(gateway, `{"spec": {"replicas": 3}}`)
	n.patch(b, `{"spec": {"gateway": null}}`)
	awaitGateway("3 1 registry.example.com/gateway:1 info")

	n.patch(gateway, `{"spec": {"template": {"spec": {"containers": [{"name": "gateway", "image": "mine", "env": [
		{"name": "BUCKET", "value": "another"}, {"name": "LOG_LEVEL", "value": "debug"}]}]}}}}`)
	awaitGateway("3 1 registry.example.com/gateway:1 info")
}

func deletedNamespace(n tenant, admin client.Client) {
	deleted, retained := newBucket("deleted", n.cloud), newBucket("retained", n.cloud)
	retained.Spec.DeletionPolicy = v1.Retain
	n.create(deleted, retained)
	n.awaitReady(deleted, retained)
	expect.NoError(n, admin.Delete(n.Context(), &corev1.Namespace{ObjectMeta: named(n.name)}))
	n.awaitGone(deleted, retained, gatewayOf(deleted), newSecret("login", "", ""), newCA(n.cloud))
	expect.NoError(n, expect.That(!n.stores(deleted) && n.stores(retained), "the cloud has %v", n.cloud.Buckets()))
}

func missingSecret(n tenant) {
	never, moved := newBucket("never", n.cloud), newBucket("moved", n.cloud)
	never.Spec.SecretRef.Name = "typo"
	n.create(never, moved)
	n.awaitReady(moved)
	n.patch(moved, `{"spec": {"secretRef": {"name": "typo"}}}`)
	n.awaitCondition(never, "Ready", "ReferenceMissing", "typo")
	n.awaitCondition(moved, "Ready", "ReferenceMissing", "typo")
	n.delete(never, moved)
	n.awaitGone(never, moved)
	expect.NoError(n, expect.That(!n.stores(moved), "the cloud has %v", n.cloud.Buckets()))
}

func impossibleName(n tenant) {
	for _, name := range []string{"", "My_Login", "other/login", "login.", "a..b", strings.Repeat("a", 254)} {
		secret, ca := newBucket("secret", n.cloud), newBucket("ca", n.cloud)
		secret.Spec.SecretRef.Name, ca.Spec.CARef.Name = name, name
		for _, b := range []*v1.Bucket{secret, ca} {
			err := n.client.Create(n.Context(), b)
			expect.NoError(n, expect.That(apierrors.IsInvalid(err), "a Bucket whose %s is %q: got %v, want it refused", b.Name, name, err))
		}
	}
}

func TestRoleIsWhatTheMarkersAskFor(t *testing.T) {
	rbacmarkers.Match(t, "internal/controller/bucket_controller.go", "config/rbac/role.yaml")
}
