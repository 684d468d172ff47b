package lazyinit_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/secretsource"
)

// watchUser guards the key "user" of the Secret default/cloud.
func watchUser(t *testing.T, client corev1client.SecretsGetter, opts ...lazyinit.Option) *lazyinit.Guard[string] {
	g := lazyinit.NewFrom(secretsource.Watch(client.Secrets, "default", "cloud"),
		func(_ context.Context, creds lazyinit.Credentials) (string, error) { return creds.Text("user") }, opts...)
	t.Cleanup(func() { expect.NoError(t, g.Close()) })
	return g
}

func awaitValue(t *testing.T, g *lazyinit.Guard[string], want string, wantErr error) {
	t.Helper()
	expect.Eventually(t, func() error {
		got, err := g.Get(t.Context())
		return expect.That(got == want && errors.Is(err, wantErr), "got %q, %v; want %q, %v", got, err, want, wantErr)
	})
}

func TestKeysShareAWatchOnlyWithinOneFakeClientset(t *testing.T) {
	clientsets := []*fake.Clientset{fake.NewClientset(), fake.NewClientset()}
	k := lazyinit.NewKeyedFrom(func(key int) lazyinit.Source {
		return secretsource.Watch(clientsets[key%2].CoreV1().Secrets, "default", "cloud").Optional()
	}, func(_ context.Context, key int, _ lazyinit.Credentials) (int, error) { return key, nil })
	defer func() { expect.NoError(t, k.Close()) }()
	for key := range 50 {
		_, err := k.Get(t.Context(), key, "")
		expect.NoError(t, err)
	}
	for _, clientset := range clientsets {
		if got := clientset.Actions(); len(got) != 2 {
			t.Errorf("got %v, want one list and one watch", got)
		}
	}
}

// A fake clientset ignores field selectors and resource versions.
func TestWatchFollowsOneSecretOfAFakeClientset(t *testing.T) {
	secret := func(name, user string) *corev1.Secret {
		return &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name},
			Data:       map[string][]byte{"user": []byte(user)},
		}
	}
	client := fake.NewClientset(secret("other", "other")).CoreV1()
	secrets, g := client.Secrets("default"), watchUser(t, client)
	awaitValue(t, g, "", lazyinit.ErrNoCredentials)

	_, err := secrets.Create(t.Context(), secret("cloud", "first"), metav1.CreateOptions{})
	expect.NoError(t, err)
	awaitValue(t, g, "first", nil)
	_, err = secrets.Update(t.Context(), secret("cloud", "second"), metav1.UpdateOptions{})
	expect.NoError(t, errors.Join(err, secrets.Delete(t.Context(), "other", metav1.DeleteOptions{})))
	awaitValue(t, g, "second", nil)
	expect.NoError(t, secrets.Delete(t.Context(), "cloud", metav1.DeleteOptions{}))
	awaitValue(t, g, "", lazyinit.ErrNoCredentials)
}

func TestWatchReportsAClientThatIsNoHelp(t *testing.T) {
	down := httptest.NewServer(nil)
	wrong := httptest.NewServer(http.NotFoundHandler())
	defer wrong.Close()
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer silent.Close()
	down.Close()
	clientOf := func(server *httptest.Server) *corev1client.CoreV1Client {
		return corev1client.NewForConfigOrDie(&rest.Config{Host: server.URL})
	}

	for _, tc := range []struct {
		client  *corev1client.CoreV1Client
		says    string
		timeout time.Duration
	}{
		{clientOf(down), "refused", time.Minute},
		{clientOf(wrong), "could not find", time.Minute},
		{clientOf(silent), context.DeadlineExceeded.Error(), 20 * time.Millisecond},
		{nil, "nil pointer", time.Minute},
	} {
		g := watchUser(t, tc.client, lazyinit.WithTimeout(tc.timeout))
		if _, err := g.Get(t.Context()); !errors.Is(err, lazyinit.ErrSourceFailed) || !strings.Contains(err.Error(), tc.says) {
			t.Errorf("got %v, want ErrSourceFailed saying %q", err, tc.says)
		}
		expect.NoError(t, g.Close())
	}
}
