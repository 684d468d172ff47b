package secretsource_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/safereconcile/safereconcile/lazyinit"
)

const patience = time.Minute

var background = context.Background()

func secret(name, user string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name},
		Data:       map[string][]byte{"user": []byte(user)},
	}
}

func newGuard(t *testing.T, src lazyinit.Source, opts ...lazyinit.Option) *lazyinit.Guard[string] {
	g := lazyinit.NewFrom(src, login, opts...)
	t.Cleanup(func() { _ = g.Close() })
	return g
}

func get(g *lazyinit.Guard[string]) (string, error) {
	ctx, cancel := context.WithTimeout(background, patience)
	defer cancel()
	return g.Get(ctx)
}

func wantError(t *testing.T, g *lazyinit.Guard[string], want error, says string) {
	t.Helper()
	_, err := get(g)
	if err == nil || want != nil && !errors.Is(err, want) || !strings.Contains(err.Error(), says) {
		t.Fatalf("got %v, want %v saying %q", err, want, says)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	if wait.PollUntilContextTimeout(background, time.Millisecond, patience, true,
		func(context.Context) (bool, error) { return condition(), nil }) != nil {
		t.Fatalf("never happened: %s", what)
	}
}

func awaitUser(t *testing.T, g *lazyinit.Guard[string], user string) {
	t.Helper()
	eventually(t, "a session of "+user, func() bool {
		session, _ := get(g)
		return session == "session of "+user
	})
}
