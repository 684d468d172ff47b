package finalizertest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/finalizertest"
)

type (
	world      = finalizertest.World
	volumeFunc = func(context.Context, *volume) error
)

// control runs a finalizer with one step, or none, on the volumes.
func control(w *world, provision, step volumeFunc, volumes ...*volume) *finalizertest.Kind[*volume] {
	kind := finalizertest.NewKind(w, volumeKind, volumes...)
	w.OnStart(func() error {
		var steps []finalizer.Option[*volume]
		if step != nil {
			steps = append(steps, finalizer.Step("step", step))
		}
		fin, err := finalizer.New(cleanup, kind.Store(), steps...)
		kind.Control(fin, provision)
		return err
	})
	return kind
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.HasPrefix(err.Error(), "finalizertest: ") || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want the words %q", err, words)
	}
}

func TestEveryCallFailsBeforeAndAfterItsEffect(t *testing.T) {
	type fate struct {
		call         string
		effect, fail bool
	}
	fates := map[fate]bool{}
	err := finalizertest.Explore(func(w *world) {
		calls := func(names ...string) volumeFunc {
			return func(context.Context, *volume) error {
				for _, name := range names {
					effect := false
					err := w.Call(name, func() error { effect = true; return nil })
					if fates[fate{name, effect, err != nil}] = true; err != nil {
						return err
					}
				}
				return nil
			}
		}
		control(w, calls("a", "b"), calls("c", "d"), tree(1)...)
	}, finalizertest.WithSeeds(0))
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"a", "b", "c", "d"} {
		if !fates[fate{name, true, false}] || !fates[fate{name, false, true}] || !fates[fate{name, true, true}] {
			t.Errorf("call %s did not meet every fate: %v", name, fates)
		}
	}
}

func TestCrashLeavesNoChanceToRollBack(t *testing.T) {
	err := finalizertest.Explore(func(w *world) {
		locks := 0
		control(w, func(context.Context, *volume) error {
			if w.Call("lock", func() error { locks = 1; return nil }) == nil {
				_ = w.Call("work", func() error { return nil })
			}
			unlock := func() error { return w.Call("unlock", func() error { locks = 0; return nil }) }
			if unlock() != nil {
				_ = unlock()
			}
			return nil
		}, nil, tree(1)...)
		finalizertest.Invariant(w, "no lock is left", 0, func() int { return locks })
	}, finalizertest.WithSeeds(0))
	wantError(t, err, "CRASH injected at")
}

func TestSlowStepIsWaitedFor(t *testing.T) {
	err := finalizertest.Explore(func(w *world) {
		polls := 0
		control(w, nil, func(context.Context, *volume) error {
			if polls++; polls < 50 {
				return finalizer.NotYet("working", 0)
			}
			return nil
		}, tree(1)...)
	}, finalizertest.WithSeeds(10))
	if err != nil {
		t.Error(err)
	}
}

func TestCallsFromSeveralGoroutines(t *testing.T) {
	err := finalizertest.Explore(func(w *world) {
		fanOut := func(context.Context, *volume) error {
			var group sync.WaitGroup
			errs := make([]error, 3)
			for i := range errs {
				group.Add(1)
				go func() {
					defer group.Done()
					errs[i] = w.Call("call", func() error { return nil })
				}()
			}
			group.Wait()
			return errors.Join(errs...)
		}
		control(w, fanOut, fanOut, tree(2)...)
	}, finalizertest.WithSeeds(20))
	if err != nil {
		t.Error(err)
	}
}

// The children are of another kind, made by provisioning and tied by ownerReferences.
func TestChildrenThatProvisioningCreates(t *testing.T) {
	explore := func(policy finalizer.Policy, skip bool) error {
		return finalizertest.Explore(func(w *world) {
			volumes := finalizertest.NewKind(w, volumeKind, tree(1)...)
			configMaps := finalizertest.NewKind[*corev1.ConfigMap](w, configMapKind)
			w.OnStart(func() error {
				owned := finalizer.Relate(volumes.Store(), configMaps.Store(), finalizer.Link[*corev1.ConfigMap]{
					Annotation: "example.com/volume", ParentFinalizer: cleanup, Policy: policy, Owner: volumeKind.GroupKind(),
				})
				parent, parentErr := finalizer.New(cleanup, volumes.Store(), owned.WaitForChildren(),
					finalizer.WithSkip(func(*volume) bool { return skip }))
				child, childErr := finalizer.New(cleanup, configMaps.Store(), owned.Admit())
				configMaps.Control(child, nil)
				volumes.Control(parent, func(ctx context.Context, v *volume) error {
					settings := configMap(string(v.UID))
					settings.Namespace, settings.OwnerReferences = v.Namespace, []metav1.OwnerReference{*metav1.NewControllerRef(v, volumeKind)}
					if _, err := configMaps.Get(ctx, types.NamespacedName{Namespace: v.Namespace, Name: settings.Name}); err == nil {
						return nil
					}
					_, err := configMaps.Create(ctx, settings)
					return err
				})
				return errors.Join(parentErr, childErr)
			})
			finalizertest.Invariant(w, "no child is left", nil, func() []*corev1.ConfigMap {
				left, _, _ := configMaps.List(context.Background(), "", metav1.ListOptions{})
				return left
			})
		})
	}
	if err := explore(finalizer.DeleteOwned, false); err != nil {
		t.Errorf("a parent that deletes them: %v", err)
	}
	if err := explore(finalizer.Block, true); err != nil {
		t.Errorf("a parent whose cleanup is skipped: %v", err)
	}
	wantError(t, explore(finalizer.Block, false), "Volume ns/v0 is never released: waiting for 1 child")
}

func TestObjectsThatAlwaysComeBackEndTheRun(t *testing.T) {
	err := finalizertest.Explore(func(w *world) {
		var kind *finalizertest.Kind[*volume]
		other := map[string]string{"a": "b", "b": "a"}
		kind = control(w, nil, func(ctx context.Context, v *volume) error {
			_, _ = kind.Create(ctx, &volume{ObjectMeta: metav1.ObjectMeta{Name: other[v.Name], Finalizers: []string{cleanup}}})
			return nil
		}, &volume{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, &volume{ObjectMeta: metav1.ObjectMeta{Name: "b"}})
	})
	wantError(t, err, "created again as fast as they are deleted")
	if lines := strings.Count(fmt.Sprint(err), "\n"); lines > 70 {
		t.Errorf("the story has %d lines", lines)
	}
}

func TestShrinkingKeepsAnObjectThatTheInvariantNeeds(t *testing.T) {
	err := finalizertest.Explore(func(w *world) {
		cleaned := map[string]int{}
		control(w, nil, func(_ context.Context, v *volume) error { cleaned[v.Name]++; return nil },
			&volume{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, &volume{ObjectMeta: metav1.ObjectMeta{Name: "b"}})
		finalizertest.Invariant(w, "each is cleaned once", map[string]int{"a": 1, "b": 1}, func() map[string]int { return cleaned })
	}, finalizertest.WithSeeds(0))
	wantError(t, err, "FAILURE injected")
}

func TestStateSharedBetweenRunsIsPointedOut(t *testing.T) {
	runs := 0
	err := finalizertest.Explore(func(w *world) {
		runs++
		control(w, nil, nil, tree(1)...)
		finalizertest.Invariant(w, "this is not the third run", false, func() bool { return runs == 3 })
	})
	wantError(t, err, "Make all state anew")
}

func TestMistakesInTheSetup(t *testing.T) {
	with := func(volumes ...*volume) func(*world) { return func(w *world) { control(w, nil, nil, volumes...) } }
	then := func(more func(*world, *finalizertest.Kind[*volume])) func(*world) {
		return func(w *world) { more(w, control(w, nil, nil, tree(1)...)) }
	}
	type kind = *finalizertest.Kind[*volume]
	selfOwned, badName := tree(2)[1], tree(1)[0]
	selfOwned.Name, badName.Finalizers = "v0", []string{"a/b/c"}
	created := 0
	for words, setup := range map[string]func(*world){
		"setup is nil":                     nil,
		"there are no objects":             with(),
		"51 objects were given":            with(tree(51)...),
		"is nil or has no name":            with(nil),
		"Volume ns/v0 is given twice":      with(tree(1)[0], tree(1)[0]),
		"which is not among the objects":   with(tree(2)[1]),
		"is its own owner":                 with(selfOwned),
		"the server refuses Volume ns/v0":  with(badName),
		"there is no finalizer to test":    func(w *world) { finalizertest.NewKind(w, volumeKind, tree(1)...) },
		"needs a version and a kind":       func(w *world) { finalizertest.NewKind[*volume](w, schema.GroupVersionKind{}) },
		"needs a pointer to a struct":      func(w *world) { finalizertest.NewKind[finalizer.Object](w, volumeKind) },
		"called twice for Volume":          then(func(w *world, _ kind) { finalizertest.NewKind[*volume](w, volumeKind) }),
		"OnStart was given a nil function": then(func(w *world, _ kind) { w.OnStart(nil) }),
		"starting the controller: broken":  then(func(w *world, _ kind) { w.OnStart(func() error { return errors.New("broken") }) }),
		"belongs inside World.OnStart":     then(func(_ *world, k kind) { k.Control(nil, nil) }),
		"needs a name and a function":      then(func(w *world, _ kind) { finalizertest.Invariant(w, "rule", 0, nil) }),
		"given a nil handler": then(func(w *world, k kind) {
			w.OnStart(func() error { k.Control(nil, nil, nil); return nil })
		}),
		"given a nil finalizer": then(func(w *world, k kind) {
			w.OnStart(func() error { k.Control(nil, nil); return nil })
		}),
		"NewKind was called after the setup": then(func(w *world, _ kind) {
			w.OnStart(func() error { finalizertest.NewKind[*corev1.ConfigMap](w, configMapKind); return nil })
		}),
		"invariant was added after the setup": then(func(w *world, _ kind) {
			w.OnStart(func() error { finalizertest.Invariant(w, "rule", 0, func() int { return 0 }); return nil })
		}),
		"51 objects exist at once": func(w *world) {
			configMaps := finalizertest.NewKind[*corev1.ConfigMap](w, configMapKind)
			control(w, func(ctx context.Context, _ *volume) (err error) {
				for ; err == nil; created++ {
					_, err = configMaps.Create(ctx, configMap(fmt.Sprint("c", created)))
				}
				return err
			}, nil, tree(1)...)
		},
	} {
		t.Run(words, func(t *testing.T) { wantError(t, finalizertest.Explore(setup), words) })
	}

	wantError(t, finalizertest.Explore(with(tree(1)...), finalizertest.WithSeeds(-1)), "negative")
	for _, code := range []string{
		"", "e0.0@0.0:false,", "z0.0@0.1:false", "o0.0@0.0:false", "a0.0@0.1:false", "e-1.0@0.0:false", "e99999999999999999999.0@0.0:false",
	} {
		wantError(t, finalizertest.Explore(with(tree(1)...), finalizertest.Option{}, finalizertest.WithReplay(code)), "is not a move")
	}
}

func TestMistakesOutsideExplore(t *testing.T) {
	ctx, key := context.Background(), types.NamespacedName{Namespace: "ns", Name: "v0"}
	good := finalizertest.NewKind(&world{}, volumeKind, tree(1)...)
	errOf := func(_ *volume, err error) error { return err }
	for words, err := range map[string]error{
		"the World is nil":         errOf(finalizertest.NewKind[*volume](nil, volumeKind).Get(ctx, key)),
		"creating Volume number 2": errOf(finalizertest.NewKind(&world{}, volumeKind, tree(1)[0], tree(1)[0]).Get(ctx, key)),
		"obj is nil":               errOf(good.Create(ctx, nil)),
		"Call needs":               new(world).Call("call", nil),
	} {
		wantError(t, err, words)
	}
}

func TestObjectsAreNeverShared(t *testing.T) {
	ctx, given := context.Background(), tree(1)[0]
	given.Labels = map[string]string{"k": "v"}
	volumes := finalizertest.NewKind[*volume](&world{}, volumeKind)
	created, err := volumes.Create(ctx, given)
	listed, _, listErr := volumes.List(ctx, "", metav1.ListOptions{})
	if err := errors.Join(err, listErr); err != nil {
		t.Fatal(err)
	}
	given.Labels["k"], created.Labels["k"], listed[0].Labels["k"] = "given", "created", "listed"
	if err := volumes.Delete(ctx, types.NamespacedName{Namespace: "ns", Name: "v0"}, metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	volumes.Deleted()[0].Labels["k"] = "deleted"
	if got := volumes.Deleted()[0].Labels["k"]; got != "v" || given.UID != "" {
		t.Errorf("the stored label is %q, and the argument's UID %q", got, given.UID)
	}
}

func TestConcurrentOwnersOutsideExplore(t *testing.T) {
	ctx, key, w := context.Background(), types.NamespacedName{Namespace: "ns", Name: "v0"}, &world{}
	volumes := finalizertest.NewKind(w, volumeKind, tree(1)...)
	snapshot, err := volumes.Get(ctx, key)
	if err != nil {
		t.Fatal(err)
	}
	var group sync.WaitGroup
	for i := range 4 {
		group.Add(1)
		go func() {
			defer group.Done()
			w.CollectGarbage()
			if _, _, err := finalizer.Add(ctx, volumes.Store(), snapshot, fmt.Sprint("example.com/owner-", i)); err != nil {
				t.Error(err)
			}
		}()
	}
	group.Wait()
	if got, err := volumes.Get(ctx, key); err != nil || len(got.Finalizers) != 4 {
		t.Errorf("got %v, %v, want four finalizers", got, err)
	}
}
