package lazyinit_test

import (
	"context"
	"errors"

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

func leaveScope(s *scene) {
	cfg := rest.CopyConfig(s.limited)
	cfg.Impersonate.UserName = ""
	mgr, err := ctrl.NewManager(cfg, s.managerOptions())
	expect.NoError(s, err)
	b := ctrl.NewControllerManagedBy(mgr).For(&bucket{})
	pool := ctrlsource.NewPool(mgr, b, &bucket{}, ctrlsource.Secrets(mgr), readPassword)
	secret := client.ObjectKeyFromObject(s.createSecret("cloud", "red"))
	login := func(ctx context.Context, b *bucket) error {
		_, err := pool.Get(ctx, b, secret)
		return err
	}
	fin, err := finalizer.New("example.com/cleanup", ctrlruntime.Store(mgr, &corev1.PodTemplate{}),
		finalizer.WithScope(func(b *bucket) bool { return b.Annotations["class"] == "ours" }), finalizer.Step("delete", login))
	expect.NoError(s, err)
	expect.NoError(s, ctrlruntime.Complete(b, fin, func(ctx context.Context, b *bucket) (ctrl.Result, error) { return ctrl.Result{}, login(ctx, b) }))
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(s.Context()) }()
	s.Cleanup(func() { expect.NoError(s, <-stopped) })

	photos := newBucket("photos", map[string]string{"class": "ours"})
	expect.NoError(s, s.admin.Create(s.Context(), photos))
	s.awaitOpenWatches(1)
	before := photos.DeepCopy()
	photos.Annotations["class"] = "theirs"
	expect.NoError(s, s.admin.Patch(s.Context(), photos, client.MergeFrom(before)))
	s.awaitOpenWatches(0)
}
