package main

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/safereconcile/safereconcile/examples/credentials/controller"
	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/lazyinit"
)

func TestNoClusterIsUsedUnasked(t *testing.T) {
	if err := run("", "default", ""); err == nil || !strings.Contains(err.Error(), "-kubeconfig") {
		t.Errorf("got %v", err)
	}
}

func TestControllerFollowsItsSecret(t *testing.T) {
	s := newScene(t, controlplane.Start(t).Config())
	ctrl.SetLogger(klog.Logger{})
	s.grantRole()
	cloud, ready := startController(s)

	s.Log("an idle controller becomes ready")
	s.eventually("the Secret is known to be missing", func() bool { return !ready() && errors.Is(cloud.Err(), lazyinit.ErrNoCredentials) })
	s.storePassword("first-password")
	s.eventually("/readyz passes", ready)
	s.wantLogins(1, 0)

	s.Log("no Secret, a blank one, a wrong one, a good one")
	expect.NoError(s, s.admin.Delete(s.Context(), s.secret()))
	s.create("sample.yaml", &corev1.PersistentVolumeClaim{})
	s.awaitClaim("credentials missing")
	s.storePassword("")
	s.awaitClaim(`key "password" is empty`)
	s.storePassword("mistyped-password")
	if status := s.awaitClaim("credentials rejected"); strings.Contains(status, "mistyped") || !strings.Contains(status, "401") || ready() {
		s.Fatalf("the claim says %q, and ready is %v", status, ready())
	}
	s.storePassword("first-password\r\n")
	s.awaitClaim("available")
	s.wantLogins(2, 1)

	s.Log("rotation under 50 busy callers")
	load := startLoad(s, cloud)
	s.editSecret(func(secret *corev1.Secret) { secret.Labels = map[string]string{"only": "metadata"} })
	s.openstack.SetPassword("second-password")
	s.storePassword("second-password")
	s.eventually("the new password is used", func() bool { return s.openstack.Logins().Accepted > 2 })
	load.awaitMore(s, &load.served)
	s.wantLogins(3, 1)
	if failed := load.unauthorized.Load() + load.refused.Load(); failed > 0 {
		s.Fatalf("%d calls failed during the rotation", failed)
	}

	s.Log("the token expires under them")
	s.openstack.RevokeTokens()
	load.awaitMore(s, &load.served)
	s.wantLogins(4, 1)

	s.Log("the password changes before the Secret does")
	s.openstack.SetPassword("third-password")
	s.openstack.RevokeTokens()
	// A second young session is refused, so the guard pauses before this login.
	s.eventually("the old password is tried", func() bool { return s.openstack.Logins().Rejected > 1 })
	load.awaitMore(s, &load.refused)
	s.storePassword("third-password")
	load.awaitMore(s, &load.served)
	s.wantLogins(5, 2)
	load.stop()

	s.Log("deletion")
	expect.NoError(s, s.admin.Delete(s.Context(), s.secret()))
	s.awaitClaim("credentials missing")
	if ready() {
		s.Error("ready without credentials")
	}
	s.wantLogins(5, 2)
}

func startController(s *scene) (cloud *controller.Cloud, ready func() bool) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(s, err)
	expect.NoError(s, free.Close())
	mgr, cloud, err := newManager(s.Context(), s.limited, s.namespace, free.Addr().String())
	expect.NoError(s, err)
	if _, err := cloud.Get(s.Context()); !errors.Is(err, lazyinit.ErrNotSynced) {
		s.Fatalf("before the manager starts: %v", err)
	}

	stopped := make(chan error)
	go func() { stopped <- errors.Join(mgr.Start(s.Context()), cloud.Close()) }()
	s.Cleanup(func() { expect.NoError(s, <-stopped) })
	return cloud, func() bool {
		response, err := http.Get("http://" + free.Addr().String() + "/readyz")
		expect.NoError(s, err)
		expect.NoError(s, response.Body.Close())
		return response.StatusCode == http.StatusOK
	}
}

// load is 50 callers that never rest for longer than a millisecond.
type load struct {
	served, unauthorized, refused atomic.Int64
	stop                          func()
}

func startLoad(s *scene, cloud *controller.Cloud) *load {
	ctx, cancel := context.WithCancel(s.Context())
	var callers sync.WaitGroup
	l := &load{stop: func() { cancel(); callers.Wait() }}
	s.Cleanup(l.stop)
	for range 50 {
		callers.Go(func() {
			wait.UntilWithContext(ctx, func(ctx context.Context) {
				switch status, err := controller.VolumeStatus(ctx, cloud, s.volume); {
				case status == "available":
					l.served.Add(1)
				case errors.Is(err, lazyinit.ErrRejected):
					l.refused.Add(1)
				case gophercloud.ResponseCodeIs(err, http.StatusUnauthorized):
					l.unauthorized.Add(1)
				case ctx.Err() == nil:
					s.Errorf("got %q, %v", status, err)
				}
			}, time.Millisecond)
		})
	}
	l.awaitMore(s, &l.served)
	return l
}

// awaitMore waits for far more calls than can have been in flight.
func (l *load) awaitMore(s *scene, counter *atomic.Int64) {
	s.Helper()
	goal := counter.Load() + 500
	s.eventually("500 more calls", func() bool { return counter.Load() >= goal })
}
