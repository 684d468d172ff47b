package widget

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// withFinalizer adds a finalizer before it calls provision, and removes it once cleanUp has succeeded.
func withFinalizer(ctx context.Context, c client.Client, w *Widget, provision, cleanUp func() error) error {
	const finalizer = "crash.example.com/cleanup"
	save := func() error { return c.Update(ctx, w) }
	switch {
	case w.DeletionTimestamp == nil && controllerutil.AddFinalizer(w, finalizer):
		return save()
	case w.DeletionTimestamp == nil:
		return provision()
	case controllerutil.RemoveFinalizer(w, finalizer):
		return client.IgnoreNotFound(inOrder(cleanUp, save))
	}
	return nil
}

// Undo creates a disk, and deletes it again if it cannot then record it. The bug is to rely
// on that: the cleanup deletes only a disk that is recorded.
func Undo(cloud *Cloud, bug bool) Setup {
	return ForWidgets(func(ctx context.Context, c client.Client, w *Widget) error {
		return withFinalizer(ctx, c, w, func() error {
			if err := cloud.Put(ctx, w.Name, w.Spec.Size); err != nil || w.Status.Value != "" {
				return err
			}
			w.Status.Value = w.Name
			err := c.Status().Update(ctx, w)
			if err != nil && bug {
				_ = cloud.Delete(context.WithoutCancel(ctx), w.Name)
			}
			return err
		}, func() error {
			if w.Status.Value == "" && bug {
				return nil
			} else if err := cloud.Delete(ctx, w.Name); !errors.Is(err, ErrNoDisk) {
				return err
			}
			return nil
		})
	})
}

// Role keeps a ClusterRole for each Widget. The bug is to delete only a role that is recorded, and
// otherwise to rely on an owner reference, which does not work from a cluster-scoped object.
func Role(bug bool) Setup {
	return ForWidgets(func(ctx context.Context, c client.Client, w *Widget) error {
		role := &rbacv1.ClusterRole{ObjectMeta: Child(w, w.Namespace)}
		role.Namespace = ""
		return withFinalizer(ctx, c, w, func() error {
			if err := client.IgnoreAlreadyExists(c.Create(ctx, role)); err != nil || w.Status.Value != "" {
				return err
			}
			w.Status.Value = "created"
			return c.Status().Update(ctx, w)
		}, func() error {
			if w.Status.Value == "" && bug {
				return nil
			}
			return client.IgnoreNotFound(c.Delete(ctx, role))
		})
	})
}

// Replicas keeps as many ConfigMaps as a Widget's size, with generated names. The bug is to
// count them in the cache.
func Replicas(bug bool) Setup {
	return func(mgr ctrl.Manager) error {
		return ForWidgets(func(ctx context.Context, c client.Client, w *Widget) error {
			reader, members := mgr.GetAPIReader(), &corev1.ConfigMapList{}
			if bug {
				reader = c
			}
			if err := reader.List(ctx, members, client.InNamespace(w.Namespace)); err != nil {
				return err
			}
			for _, excess := range members.Items[min(len(members.Items), int(w.Spec.Size)):] {
				if err := client.IgnoreNotFound(c.Delete(ctx, &excess)); err != nil {
					return err
				}
			}
			if len(members.Items) >= int(w.Spec.Size) {
				return nil
			}
			member := &corev1.ConfigMap{ObjectMeta: Child(w, "")}
			member.GenerateName = "member-"
			if err := c.Create(ctx, member); err != nil {
				return err
			}
			return errLookAgain
		}, &corev1.ConfigMap{})(mgr)
	}
}

// Inventory keeps one ConfigMap, named for a Widget's size, and lists it in the status. The
// bug is to record the new list before it has pruned by the old one.
func Inventory(bug bool) Setup {
	return ForWidgets(func(ctx context.Context, c client.Client, w *Widget) error {
		name, old := fmt.Sprint("size-", w.Spec.Size), w.Status.Reserved
		if slices.Equal(old, []string{name}) {
			return nil
		}
		create := func() error {
			return client.IgnoreAlreadyExists(c.Create(ctx, &corev1.ConfigMap{ObjectMeta: Child(w, name)}))
		}
		record := func() error { w.Status.Reserved = []string{name}; return c.Status().Update(ctx, w) }
		prune := func() error {
			if len(old) == 0 {
				return nil
			}
			return client.IgnoreNotFound(c.Delete(ctx, &corev1.ConfigMap{ObjectMeta: Child(w, old[0])}))
		}
		if bug {
			return inOrder(create, record, prune)
		}
		return inOrder(create, prune, record)
	})
}

// NamedData keeps a ConfigMap for each Widget, and deletes it with the Widget. The bug is to
// delete it by name, though it may belong to a newer Widget.
func NamedData(bug bool) Setup {
	return func(mgr ctrl.Manager) error {
		return ForWidgets(func(ctx context.Context, c client.Client, w *Widget) error {
			data := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: w.Name, Labels: map[string]string{"owner": string(w.UID)}}}
			return withFinalizer(ctx, c, w, func() error { return client.IgnoreAlreadyExists(c.Create(ctx, data)) }, func() error {
				if bug {
					return client.IgnoreNotFound(c.Delete(ctx, data))
				}
				return c.DeleteAllOf(ctx, data, client.InNamespace(w.Namespace), client.MatchingLabels(data.Labels))
			})
		})(mgr)
	}
}

// ThreeBugs creates three pairs of objects. With bugs, it takes the first of each pair as proof of both.
func ThreeBugs(bugs bool) Setup {
	return ForWidgets(func(ctx context.Context, c client.Client, w *Widget) error {
		for _, pair := range []string{"a", "b", "c"} {
			first := c.Create(ctx, &corev1.Secret{ObjectMeta: Child(w, pair+"1")})
			if err := client.IgnoreAlreadyExists(first); err != nil {
				return err
			} else if first != nil && bugs {
				continue
			}
			if err := client.IgnoreAlreadyExists(c.Create(ctx, &corev1.Secret{ObjectMeta: Child(w, pair+"2")})); err != nil {
				return err
			}
		}
		return nil
	})
}
