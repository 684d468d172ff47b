package safe_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/safe"
	"github.com/safereconcile/safereconcile/safe/internal/logtest"
)

func inDefault(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "default", Name: name}
}

func TestPredicateThatPanicsGivesTheChosenFallback(t *testing.T) {
	type updateEvent struct{ ObjectOld, ObjectNew *policyv1.PodDisruptionBudget }
	allowsDisruption := func(e updateEvent) bool { return e.ObjectNew.Spec.MaxUnavailable.IntVal > 0 }
	for _, fallback := range []bool{true, false} {
		var observed recorder
		predicate := safe.Callback(quiet, allowsDisruption, fallback, observed.option())
		budget := &policyv1.PodDisruptionBudget{ObjectMeta: inDefault("web")}
		if got := predicate(updateEvent{ObjectNew: budget}); got != fallback || observed.only(t).Key() != "default/web" {
			t.Errorf("got %v and %v, want %v and the object's key", got, observed.panics, fallback)
		}
		budget.Spec.MaxUnavailable = &intstr.IntOrString{}
		if predicate(updateEvent{ObjectNew: budget}) {
			t.Error("got true, want the predicate's own answer")
		}
	}
}

func TestMapFuncGoesOnAfterTheWrongKind(t *testing.T) {
	var observed recorder
	toNode := safe.MapFunc(func(_ context.Context, object metav1.Object) []string {
		return []string{object.(*corev1.Pod).Spec.NodeName}
	}, nil, observed.option())
	if got := toNode(quiet, &corev1.Secret{ObjectMeta: inDefault("tls")}); got != nil || observed.only(t).Key() != "default/tls" {
		t.Errorf("got %v and %v, want nil and the object's key", got, observed.panics)
	}
	if got := toNode(quiet, &corev1.Pod{Spec: corev1.PodSpec{NodeName: "a"}}); !slices.Equal(got, []string{"a"}) {
		t.Errorf("got %v, want [a]", got)
	}
}

func TestIndexFuncNeverMakesTheStorePanic(t *testing.T) {
	ctx, log := logtest.New()
	var observed recorder
	store := cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{
		"all": safe.IndexFunc(ctx, func(object any) ([]string, error) {
			switch object.(*corev1.Pod).Name {
			case "panics":
				panic("boom")
			case "fails":
				return []string{"key"}, errors.New("no ConfigMap yet")
			}
			return []string{"key"}, nil
		}, observed.option()),
	})
	for _, name := range []string{"panics", "fails", "works"} {
		if err := store.Add(&corev1.Pod{ObjectMeta: inDefault(name)}); err != nil {
			t.Fatal(err)
		}
	}
	if keys, err := store.IndexKeys("all", "key"); err != nil || !slices.Equal(keys, []string{"default/works"}) || len(store.List()) != 3 {
		t.Errorf("indexed %v (%v) of %d, want default/works of 3", keys, err, len(store.List()))
	}
	wantContains(t, observed.only(t).Key(), "default/panics")
	wantContains(t, log.String(), "no ConfigMap yet", "default/fails")
}

func TestNilCallbacksAreLogged(t *testing.T) {
	ctx, log := logtest.New()
	keys, err := safe.IndexFunc[any](ctx, nil)(1)
	if !safe.Callback[int](ctx, nil, true)(1) || safe.MapFunc[int](nil, 7)(ctx, 1) != 7 || keys != nil || err != nil {
		t.Error("want the fallbacks")
	}
	if got := strings.Count(log.String(), "fn is nil"); got != 3 {
		t.Errorf("logged %d times, want 3:\n%s", got, log)
	}
}
