package informer_test

import (
	"context"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/safe"
	"github.com/safereconcile/safereconcile/safe/informer"
	"github.com/safereconcile/safereconcile/safe/internal/logtest"
)

func newPod(name, version string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, ResourceVersion: version}}
}

// plainListWatch keeps newer client-go from asking for a streamed list.
type plainListWatch struct{ *cache.ListWatch }

func (plainListWatch) IsWatchListSemanticsUnSupported() bool { return true }

func TestInformerOutlivesPanicsAndAMissedDeletion(t *testing.T) {
	ctx, cancel := context.WithCancel(logtest.Quiet())
	watches := make(chan *watch.RaceFreeFakeWatcher, 2)
	pods := cache.NewSharedInformer(plainListWatch{&cache.ListWatch{
		ListFunc: func(metav1.ListOptions) (runtime.Object, error) { return &corev1.PodList{}, nil },
		WatchFunc: func(metav1.ListOptions) (watch.Interface, error) {
			w := watch.NewRaceFreeFake()
			watches <- w
			return w, nil
		},
	}}, &corev1.Pod{}, 0)

	// Every handler panics, with what it was given.
	reports := make(chan string, 10)
	_, err := pods.AddEventHandler(informer.Handler(ctx, informer.Funcs[*corev1.Pod]{
		Add:    func(_ context.Context, pod *corev1.Pod) { panic(pod.ResourceVersion) },
		Update: func(_ context.Context, old, pod *corev1.Pod) { panic(old.ResourceVersion + ">" + pod.ResourceVersion) },
		Delete: func(_ context.Context, pod *corev1.Pod) { panic(pod.ResourceVersion) },
	}, safe.WithObserver(func(_ context.Context, p *safe.PanicError) {
		reports <- p.Operation() + " " + p.Key() + " " + p.Value().(string)
	})))
	if err != nil {
		t.Fatal(err)
	}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		pods.Run(ctx.Done())
	}()
	defer func() {
		cancel()
		<-stopped
	}()
	expect := func(want string) {
		t.Helper()
		select {
		case got := <-reports:
			if got != want {
				t.Fatalf("got %q, want %q", got, want)
			}
		case <-time.After(30 * time.Second):
			t.Fatalf("never got %q", want)
		}
	}

	w := <-watches
	w.Add(newPod("web-0", "1"))
	expect("OnAdd default/web-0 1")
	w.Modify(newPod("web-0", "2"))
	expect("OnUpdate default/web-0 1>2")
	w.Add(newPod("web-1", "3"))
	expect("OnAdd default/web-1 3")
	w.Delete(newPod("web-1", "4"))
	expect("OnDelete default/web-1 4")
	// The watch drops, and the new list lacks web-0: a tombstone.
	w.Error(&apierrors.NewResourceExpired("too old").ErrStatus)
	expect("OnDelete default/web-0 2")
}

func TestOnChangeGetsTheNewestStateOfEveryEventAndRecovers(t *testing.T) {
	var got []string
	handler := informer.OnChange(logtest.Quiet(), func(_ context.Context, pod *corev1.Pod) { panic(pod.ResourceVersion) },
		safe.WithObserver(func(_ context.Context, p *safe.PanicError) { got = append(got, p.Operation()+" "+p.Value().(string)) }))
	handler.OnAdd(newPod("web", "1"), false)
	handler.OnUpdate(newPod("web", "1"), newPod("web", "2"))
	handler.OnDelete(cache.DeletedFinalStateUnknown{Obj: newPod("web", "3")})
	if want := "OnAdd 1, OnUpdate 2, OnDelete 3"; strings.Join(got, ", ") != want {
		t.Errorf("got %q, want %s", got, want)
	}
}

func TestOnChangeWithANilFunctionIgnoresEvents(t *testing.T) {
	pod := newPod("web", "1")
	informer.OnChange[*corev1.Pod](logtest.Quiet(), nil,
		safe.WithObserver(func(_ context.Context, p *safe.PanicError) { t.Error(p) })).OnUpdate(pod, pod)
}

func TestNestedTombstoneIsUnwrapped(t *testing.T) {
	var got *corev1.Pod
	pod := newPod("web-0", "1")
	informer.Handler(logtest.Quiet(), informer.Funcs[*corev1.Pod]{Delete: func(_ context.Context, pod *corev1.Pod) { got = pod }}).
		OnDelete(cache.DeletedFinalStateUnknown{Obj: cache.DeletedFinalStateUnknown{Obj: pod}})
	if got != pod {
		t.Errorf("got %v, want the last known Pod", got)
	}
}

func TestEventWithoutTheTypeIsLoggedAndSkipped(t *testing.T) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "tls"}, StringData: map[string]string{"key": "hunter2"}}
	for want, send := range map[string]func(cache.ResourceEventHandler){
		"OnAdd needs a non-nil *v1.Pod but got *v1.Secret": func(h cache.ResourceEventHandler) { h.OnAdd(secret, false) },
		"OnAdd needs a non-nil *v1.Pod but got *v1.Pod":    func(h cache.ResourceEventHandler) { h.OnAdd((*corev1.Pod)(nil), false) },
		`key="tls"`:         func(h cache.ResourceEventHandler) { h.OnUpdate(secret, newPod("web", "1")) },
		`key="default/web"`: func(h cache.ResourceEventHandler) { h.OnDelete(cache.DeletedFinalStateUnknown{Key: "default/web"}) },
	} {
		ctx, log := logtest.New()
		unexpected := func(context.Context, *corev1.Pod) { t.Errorf("%s: the handler was called", want) }
		send(informer.Handler(ctx, informer.Funcs[*corev1.Pod]{
			Add:    unexpected,
			Update: func(ctx context.Context, _, pod *corev1.Pod) { unexpected(ctx, pod) },
			Delete: unexpected,
		}))
		if got := log.String(); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("logged %q, want %s and no content", got, want)
		}
	}
}

func TestNilFuncsIgnoreTheirEvents(t *testing.T) {
	ctx, log := logtest.New()
	handler := informer.Handler(ctx, informer.Funcs[*corev1.Pod]{},
		safe.WithObserver(func(_ context.Context, p *safe.PanicError) { t.Error(p) }))
	pod := newPod("web", "1")
	handler.OnAdd(pod, true)
	handler.OnUpdate(pod, pod)
	handler.OnDelete(pod)
	if log.String() != "" {
		t.Errorf("logged %s", log)
	}
}

func TestUpdateWithANewUIDDeletesTheOldObjectFirst(t *testing.T) {
	old, edited, replacement := newPod("web", "1"), newPod("web", "2"), newPod("web", "3")
	old.UID, edited.UID, replacement.UID = "old", "old", "new"
	var calls []string
	note := func(event string) func(context.Context, *corev1.Pod) {
		return func(_ context.Context, pod *corev1.Pod) { calls = append(calls, event+" "+string(pod.UID)) }
	}
	update := func(ctx context.Context, _, pod *corev1.Pod) { note("update")(ctx, pod) }
	panicking := func(context.Context, *corev1.Pod) { panic("in Delete") }
	type funcs = informer.Funcs[*corev1.Pod]
	for name, c := range map[string]struct {
		funcs funcs
		want  string
	}{
		"all three":     {funcs{Add: note("add"), Update: update, Delete: note("delete")}, "update old, delete old, update new"},
		"only Delete":   {funcs{Delete: note("delete")}, "delete old"},
		"no Update":     {funcs{Add: note("add"), Delete: note("delete")}, "delete old, add new"},
		"no Delete":     {funcs{Add: note("add"), Update: update}, "update old, update new"},
		"Delete panics": {funcs{Update: update, Delete: panicking}, "update old, update new"},
	} {
		calls = nil
		handler := informer.Handler(logtest.Quiet(), c.funcs)
		handler.OnUpdate(old, edited)
		handler.OnUpdate(edited, replacement)
		if got := strings.Join(calls, ", "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
