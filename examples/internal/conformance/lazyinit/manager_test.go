package lazyinit_test

import (
	"context"
	"errors"
	"io"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/ctrlsource"
)

func (s *scene) managerOptions() ctrl.Options {
	return ctrl.Options{
		Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{s.namespace: {}}},
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
	}
}

func readPassword(_ context.Context, _ types.NamespacedName, creds lazyinit.Credentials) (string, error) {
	return creds.Text("password")
}

func neverLead(s *scene) {
	s.grant("secrets")
	secret := client.ObjectKeyFromObject(s.createSecret("cloud", "red"))
	options := s.managerOptions()
	// It may not read the lease, so it never leads.
	options.LeaderElection, options.LeaderElectionID, options.LeaderElectionNamespace = true, "lease", s.namespace
	mgr, err := ctrl.NewManager(s.limited, options)
	expect.NoError(s, err)
	pool := ctrlsource.NewPool(mgr, ctrl.NewControllerManagedBy(mgr), &bucket{}, ctrlsource.Secrets(mgr), readPassword)

	ctx, stop := context.WithCancel(s.Context())
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(ctx) }()
	mgr.GetCache().WaitForCacheSync(ctx)
	_, err = pool.Get(ctx, newBucket("photos", nil), secret) // As a webhook would.
	stop()
	expect.NoError(s, errors.Join(err, <-stopped))
	if _, err := pool.Get(s.Context(), newBucket("photos", nil), secret); !errors.Is(err, lazyinit.ErrClosed) {
		s.Errorf("after the manager has stopped, the pool says %v", err)
	}
	s.awaitOpenWatches(0)
}

// startFinalizing runs a controller for the buckets of the class "ours". Their
// cleanup calls deleteBucket with the password, which is token.
func startFinalizing(s *scene, token string, deleteBucket func(context.Context, string) error) {
	cfg := rest.CopyConfig(s.limited)
	cfg.Impersonate.UserName = ""
	mgr, err := ctrl.NewManager(cfg, s.managerOptions())
	expect.NoError(s, err)
	b := ctrl.NewControllerManagedBy(mgr).For(&bucket{})
	pool := ctrlsource.NewPool(mgr, b, &bucket{}, ctrlsource.Secrets(mgr), readPassword)
	secret := client.ObjectKeyFromObject(s.createSecret("cloud", token))
	fin, err := finalizer.New("example.com/cleanup", ctrlruntime.Store(mgr, &bucket{}),
		finalizer.WithScope(func(b *bucket) bool { return b.Annotations["class"] == "ours" }),
		finalizer.Step("delete", func(ctx context.Context, b *bucket) error { return pool.Use(ctx, b, secret, deleteBucket) }))
	expect.NoError(s, err)
	expect.NoError(s, ctrlruntime.Complete(b, fin, func(ctx context.Context, b *bucket) (ctrl.Result, error) {
		_, err := pool.Get(ctx, b, secret)
		return ctrl.Result{}, err
	}))
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(s.Context()) }()
	s.Cleanup(func() { expect.NoError(s, <-stopped) })
}

func hideTokenInEvent(s *scene) {
	startFinalizing(s, "tok_4Fq9ZtLm82xW", func(_ context.Context, token string) error {
		return &url.Error{Op: "Delete", URL: "/buckets?token=" + token, Err: io.EOF}
	})
	photos := newBucket("photos", map[string]string{"class": "ours"})
	expect.NoError(s, s.admin.Create(s.Context(), photos))
	s.awaitOpenWatches(1)
	expect.NoError(s, s.admin.Delete(s.Context(), photos))
	expect.Eventually(s, func() error {
		var events corev1.EventList
		expect.NoError(s, s.admin.List(s.Context(), &events))
		all := events.String()
		if strings.Contains(all, "4Fq9ZtLm") {
			s.Fatalf("the token is in an Event: %s", all)
		}
		return expect.That(strings.Contains(all, "/buckets?token=[redacted]"), "no Event shows the failure: %s", all)
	})
}

func leaveScope(s *scene) {
	startFinalizing(s, "red", func(context.Context, string) error { return nil })
	photos := newBucket("photos", map[string]string{"class": "ours"})
	expect.NoError(s, s.admin.Create(s.Context(), photos))
	s.awaitOpenWatches(1)
	before := photos.DeepCopy()
	photos.Annotations["class"] = "theirs"
	expect.NoError(s, s.admin.Patch(s.Context(), photos, client.MergeFrom(before)))
	s.awaitOpenWatches(0)
}
