//go:build !race || lint

package finalizertest_test

import (
	"context"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/finalizertest"
)

const (
	forgetsToAcquire  bug = "the finalizer lacks Acquire"
	cleansUpBySpec    bug = "cleanup needs a Secret that was never held"
	stripsTheHold     bug = "provisioning overwrites the Secret's finalizers"
	sharesTheHoldName bug = "two holds have one name"
)

// buckets is a world in which a bucket is made and deleted with the token in its Secret.
func buckets(planted bug) func(*finalizertest.World) {
	const holdName = "example.com/used-by-buckets"
	keyOf := func(name string) types.NamespacedName { return types.NamespacedName{Namespace: "ns", Name: name} }
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "ns", Name: name} }
	secretsOf := func(b *corev1.ConfigMap) []types.NamespacedName {
		return []types.NamespacedName{keyOf(b.Data["secret"])}
	}
	return func(w *finalizertest.World) {
		secrets := finalizertest.NewKind(w, corev1.SchemeGroupVersion.WithKind("Secret"), &corev1.Secret{ObjectMeta: named("old")})
		_, _ = secrets.Create(context.Background(), &corev1.Secret{ObjectMeta: named("lasting")})
		kind := finalizertest.NewKind(w, corev1.SchemeGroupVersion.WithKind("Bucket"),
			&corev1.ConfigMap{ObjectMeta: named("a"), Data: map[string]string{"secret": "old"}},
			&corev1.ConfigMap{ObjectMeta: named("b"), Data: map[string]string{"secret": "old"}})
		kind.MayEdit(keyOf("a"), func(b *corev1.ConfigMap) { b.Data["secret"] = "lasting" })
		kind.MayEdit(keyOf("b"), func(b *corev1.ConfigMap) { b.Data["class"] = "other" })
		cloud := map[types.UID]bool{}
		withSecret := func(ctx context.Context, key types.NamespacedName, call string, do func()) error {
			if _, err := secrets.Get(ctx, key); err != nil {
				return err
			}
			return w.Call(call, func() error { do(); return nil })
		}
		setFinalizers := func(ctx context.Context, key types.NamespacedName, list string) error {
			_, err := secrets.Patch(ctx, key, types.MergePatchType, []byte(`{"metadata":{"finalizers":`+list+`}}`))
			return err
		}

		w.OnStart(func() error {
			hold := finalizer.NewHold(holdName, kind.Store(), secrets.Store(), secretsOf)
			opts := []finalizer.Option[*corev1.ConfigMap]{
				finalizer.WithScope(func(b *corev1.ConfigMap) bool { return b.Data["class"] == "" }),
				finalizer.Step("delete-bucket", func(ctx context.Context, b *corev1.ConfigMap) error {
					keys := hold.Held(b)
					if planted == cleansUpBySpec || planted == forgetsToAcquire {
						keys = secretsOf(b)
					}
					if len(keys) == 0 {
						return nil
					}
					return withSecret(ctx, keys[0], "delete bucket", func() { delete(cloud, b.UID) })
				}),
			}
			if planted != forgetsToAcquire {
				opts = append(opts, hold.Acquire())
			}
			fin, err := finalizer.New("example.com/cleanup", kind.Store(), opts...)
			kind.Control(fin, func(ctx context.Context, b *corev1.ConfigMap) error {
				if planted == stripsTheHold {
					return setFinalizers(ctx, secretsOf(b)[0], "null")
				}
				return withSecret(ctx, secretsOf(b)[0], "create bucket", func() { cloud[b.UID] = true })
			})
			if planted == sharesTheHoldName {
				second, _ := finalizer.New("example.com/other", kind.Store(), finalizer.NewHold(holdName, kind.Store(), secrets.Store(), secretsOf).Acquire())
				kind.Control(second, nil)
			}
			return err
		})
		finalizertest.Invariant(w, "no bucket is left", nil, func() map[types.UID]bool { return cloud })
	}
}

func TestExploreDrivesHolds(t *testing.T) {
	t.Parallel()
	if err := finalizertest.Explore(buckets("")); err != nil {
		t.Fatal(err)
	}
}

func TestPlantedBugsWithHoldsAreCaught(t *testing.T) {
	t.Parallel()
	for planted, words := range map[bug]string{
		forgetsToAcquire:  "BROKEN: everything drains",
		cleansUpBySpec:    "BROKEN: everything drains",
		stripsTheHold:     "BROKEN: nothing provisioned loses what it uses",
		sharesTheHoldName: "would release each other's objects",
	} {
		if err := finalizertest.Explore(buckets(planted)); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s: got %v, want %q", planted, err, words)
		} else {
			t.Log(err)
		}
	}
}

func TestHoldThatIsNeverReleasedIsCaught(t *testing.T) {
	err := finalizertest.Explore(func(w *finalizertest.World) {
		secrets := finalizertest.NewKind[*corev1.Secret](w, corev1.SchemeGroupVersion.WithKind("Secret"))
		users := finalizertest.NewKind(w, corev1.SchemeGroupVersion.WithKind("User"), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}})
		_, _ = secrets.Create(context.Background(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "s"}})
		w.OnStart(func() error {
			// The hold looks for its users among another kind, which never answers.
			elsewhere := finalizertest.NewKind[*corev1.ConfigMap](nil, corev1.SchemeGroupVersion.WithKind("User"))
			hold := finalizer.NewHold("example.com/used", elsewhere.Store(), secrets.Store(),
				func(*corev1.ConfigMap) []types.NamespacedName { return []types.NamespacedName{{Name: "s"}} })
			fin, err := finalizer.New("example.com/cleanup", users.Store(), hold.Acquire())
			users.Control(fin, nil)
			return err
		})
	})
	if err == nil || !strings.Contains(err.Error(), "BROKEN: no hold is left") {
		t.Errorf("got %v", err)
	}
}

func TestMayEditMisuse(t *testing.T) {
	err := finalizertest.Explore(func(w *finalizertest.World) {
		kind := finalizertest.NewKind(w, corev1.SchemeGroupVersion.WithKind("User"), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}})
		kind.MayEdit(types.NamespacedName{Name: "mistyped"}, func(*corev1.ConfigMap) {})
	})
	if err == nil || !strings.Contains(err.Error(), "User mistyped was not given to NewKind") {
		t.Errorf("got %v", err)
	}
}
