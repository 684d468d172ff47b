package secretsource_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	clienttesting "k8s.io/client-go/testing"

	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/secretsource"
)

func TestWatchFollowsOneSecret(t *testing.T) {
	clientset := fake.NewClientset(secret("other", "other"))
	secrets := clientset.CoreV1().Secrets("default")
	g := newGuard(t, secretsource.Watch(clientset.CoreV1(), "default", "cloud"))
	wantError(t, g, lazyinit.ErrNoCredentials, "default/cloud")

	_, err := secrets.Create(background, secret("cloud", "first"), metav1.CreateOptions{})
	awaitUser(t, g, "first")
	_, updateErr := secrets.Update(background, secret("cloud", "second"), metav1.UpdateOptions{})
	err = errors.Join(err, updateErr, secrets.Delete(background, "other", metav1.DeleteOptions{}))
	awaitUser(t, g, "second")
	if err := errors.Join(err, secrets.Delete(background, "cloud", metav1.DeleteOptions{})); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the deletion is seen", func() bool { return errors.Is(g.Err(), lazyinit.ErrNoCredentials) })
}

func TestWatchReportsForbiddenAndCatchesUpAfterAGap(t *testing.T) {
	clientset := fake.NewClientset(secret("cloud", "first"))
	var allowed atomic.Bool
	clientset.PrependReactor("list", "secrets", func(clienttesting.Action) (bool, runtime.Object, error) {
		return !allowed.Load(), nil, apierrors.NewForbidden(corev1.Resource("secrets"), "cloud", errors.New("no Role"))
	})
	watches := make(chan *watch.RaceFreeFakeWatcher, 10)
	clientset.PrependWatchReactor("secrets", func(clienttesting.Action) (bool, watch.Interface, error) {
		w := watch.NewRaceFreeFake()
		watches <- w
		return true, w, nil
	})
	g := newGuard(t, secretsource.Watch(clientset.CoreV1(), "default", "cloud"))
	if _, err := get(g); !apierrors.IsForbidden(err) || !errors.Is(err, lazyinit.ErrSourceFailed) || errors.Is(err, lazyinit.ErrNotSynced) {
		t.Fatalf("got %v", err)
	}
	allowed.Store(true)
	awaitUser(t, g, "first")

	allowed.Store(false)
	(<-watches).Error(&apierrors.NewResourceExpired("too old").ErrStatus)
	eventually(t, "the refusal shows", func() bool { return g.Err() != nil })
	if session, err := get(g); session != "session of first" || !apierrors.IsForbidden(g.Err()) {
		t.Fatalf("got %q, %v; Err is %v", session, err, g.Err())
	}
	if _, err := clientset.CoreV1().Secrets("default").Update(background, secret("cloud", "second"), metav1.UpdateOptions{}); err != nil {
		t.Fatal(err)
	}
	allowed.Store(true)
	awaitUser(t, g, "second")

	_ = g.Close()
	eventually(t, "the watch is stopped", (<-watches).IsStopped)
}

func TestWatchReportsAServerThatIsNoHelp(t *testing.T) {
	down := httptest.NewServer(nil)
	down.Close()
	wrong := httptest.NewServer(http.NotFoundHandler())
	defer wrong.Close()
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer silent.Close()

	for _, tc := range []struct {
		host, says string
		timeout    time.Duration
	}{
		{down.URL, "refused", patience},
		{wrong.URL, "could not find", patience},
		{silent.URL, context.DeadlineExceeded.Error(), 20 * time.Millisecond},
	} {
		client := corev1client.NewForConfigOrDie(&rest.Config{Host: tc.host})
		g := newGuard(t, secretsource.Watch(client, "default", "cloud"), lazyinit.WithTimeout(tc.timeout))
		wantError(t, g, lazyinit.ErrSourceFailed, tc.says)
		_ = g.Close()
	}
}
