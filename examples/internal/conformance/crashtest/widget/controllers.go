package widget

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// ForWidgets sets up a controller that calls sync for each Widget, also when an object
// of the owned kinds changes.
func ForWidgets(sync func(context.Context, client.Client, *Widget) error, owned ...client.Object) Setup {
	return func(mgr ctrl.Manager) error {
		b := ctrl.NewControllerManagedBy(mgr).For(&Widget{})
		for _, kind := range owned {
			b = b.Owns(kind)
		}
		return b.Complete(reconcile.AsReconciler(mgr.GetClient(), objectFunc(func(ctx context.Context, w *Widget) error {
			return sync(ctx, mgr.GetClient(), w)
		})))
	}
}

// errLookAgain asks for another reconcile in a moment.
var errLookAgain = errors.New("look again")

type objectFunc func(context.Context, *Widget) error

func (f objectFunc) Reconcile(ctx context.Context, w *Widget) (ctrl.Result, error) {
	err := f(ctx, w)
	if errors.Is(err, errLookAgain) {
		return ctrl.Result{RequeueAfter: 100 * time.Millisecond}, nil
	}
	return ctrl.Result{}, err
}

// Child returns the metadata of an object that w owns.
func Child(w *Widget, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: w.Namespace, Name: name, OwnerReferences: []metav1.OwnerReference{
		{APIVersion: "crash.example.com/v1", Kind: "Widget", Name: w.Name, UID: w.UID, Controller: new(true)}}}
}

func key(w *Widget, name string) client.ObjectKey {
	return client.ObjectKey{Namespace: w.Namespace, Name: name}
}

// TwoSecrets creates Secrets a and b. The bug is to take a as proof of both.
func TwoSecrets(bug bool) Setup {
	return ForWidgets(func(ctx context.Context, c client.Client, w *Widget) error {
		for _, name := range []string{"a", "b"} {
			if err := c.Get(ctx, key(w, name), &corev1.Secret{}); err == nil && bug {
				return nil
			} else if err == nil {
				continue
			}
			if err := c.Create(ctx, &corev1.Secret{ObjectMeta: Child(w, name)}); err != nil {
				return err
			}
		}
		return nil
	}, &corev1.Secret{})
}

// StatefulSet returns a StatefulSet that w owns.
func StatefulSet(w *Widget, replicas int32) *appsv1.StatefulSet {
	labels := map[string]string{"app": w.Name}
	return &appsv1.StatefulSet{ObjectMeta: Child(w, w.Name), Spec: appsv1.StatefulSetSpec{
		Replicas: &replicas,
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: podSpec()},
	}}
}

func podSpec() corev1.PodSpec {
	return corev1.PodSpec{Containers: []corev1.Container{{Name: "db", Image: "db"}}}
}

// Claim returns a claim of one gibibyte.
func Claim(name string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
	}}
}

func deleteClaim(ctx context.Context, c client.Client, namespace, name string) error {
	claim := &corev1.PersistentVolumeClaim{}
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, claim); err != nil || claim.DeletionTimestamp != nil {
		return client.IgnoreNotFound(err)
	}
	return client.IgnoreNotFound(c.Delete(ctx, claim))
}

// Resize replaces a StatefulSet to resize the claim "data". An annotation stands for the
// size, which only a bound claim may change. The bug is to delete the StatefulSet, the only
// sign that a resize is due, before the claim is written.
func Resize(bug bool) Setup {
	return ForWidgets(func(ctx context.Context, c client.Client, w *Widget) error {
		size, set := fmt.Sprint(w.Spec.Size), StatefulSet(w, 1)
		set.Annotations = map[string]string{"size": size}
		stored := &appsv1.StatefulSet{}
		if err := c.Get(ctx, key(w, w.Name), stored); apierrors.IsNotFound(err) {
			return c.Create(ctx, set)
		} else if err != nil || stored.Annotations["size"] == size {
			return err
		}
		remove := func() error { return c.Delete(ctx, stored, client.Preconditions{UID: &stored.UID}) }
		resize := func() error {
			claim := &corev1.PersistentVolumeClaim{}
			if err := c.Get(ctx, key(w, "data"), claim); err != nil {
				return err
			}
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, "size", size)
			return c.Update(ctx, claim)
		}
		if bug {
			return inOrder(remove, resize)
		}
		return inOrder(resize, remove)
	}, &appsv1.StatefulSet{})
}

func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// ScaleDown removes a replica and its claim. The bug is to record which claim to remove
// only after scaling down.
func ScaleDown(bug bool) Setup {
	return ForWidgets(func(ctx context.Context, c client.Client, w *Widget) error {
		set := &appsv1.StatefulSet{}
		if err := c.Get(ctx, key(w, w.Name), set); apierrors.IsNotFound(err) {
			return c.Create(ctx, StatefulSet(w, w.Spec.Size))
		} else if err != nil {
			return err
		}
		if *set.Spec.Replicas <= w.Spec.Size {
			if w.Status.Value == "" {
				return nil
			}
			return deleteClaim(ctx, c, w.Namespace, w.Status.Value)
		}
		*set.Spec.Replicas--
		w.Status.Value = fmt.Sprint("data-", *set.Spec.Replicas)
		scale, record := func() error { return c.Update(ctx, set) }, func() error { return c.Status().Update(ctx, w) }
		if bug {
			return inOrder(scale, record)
		}
		return inOrder(record, scale)
	}, &appsv1.StatefulSet{})
}

// Addresses reserves an address in the parent's status and records it on the child. The
// bug is not to look for an earlier reservation.
func Addresses(bug bool) Setup {
	return ForWidgets(func(ctx context.Context, c client.Client, w *Widget) error {
		if w.Spec.Parent == "" || w.Status.Value != "" {
			return nil
		}
		parent := &Widget{}
		if err := c.Get(ctx, key(w, w.Spec.Parent), parent); err != nil {
			return err
		}
		address := slices.Index(parent.Status.Reserved, w.Name)
		if address < 0 || bug {
			address, parent.Status.Reserved = len(parent.Status.Reserved), append(parent.Status.Reserved, w.Name)
			if err := c.Status().Update(ctx, parent); err != nil {
				return err
			}
		}
		w.Status.Value = fmt.Sprint("10.0.0.", address)
		return c.Status().Update(ctx, w)
	})
}

// Janitor marks each Secret whose Widget of the same name exists, and deletes the others.
// The bug is to believe the cache that there is no such Widget.
func Janitor(bug bool) Setup {
	return func(mgr ctrl.Manager) error {
		c, owners := mgr.GetClient(), mgr.GetAPIReader()
		if bug {
			owners = c
		}
		return ctrl.NewControllerManagedBy(mgr).For(&corev1.Secret{}).Watches(&Widget{}, &handler.EnqueueRequestForObject{}).
			Complete(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
				secret := &corev1.Secret{}
				if err := c.Get(ctx, req.NamespacedName, secret); err != nil {
					return ctrl.Result{}, client.IgnoreNotFound(err)
				}
				if err := owners.Get(ctx, req.NamespacedName, &Widget{}); apierrors.IsNotFound(err) {
					return ctrl.Result{}, c.Delete(ctx, secret)
				} else if err != nil || secret.Labels["owned"] != "" {
					return ctrl.Result{}, err
				}
				secret.Labels = map[string]string{"owned": "true"}
				return ctrl.Result{}, c.Update(ctx, secret)
			}))
	}
}

// Pod returns a Pod that stays terminating until its finalizer is removed, as if it were stopping.
func Pod(name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Finalizers: []string{"example.com/kubelet"}}, Spec: podSpec()}
}

// PodClaims deletes the claim of each Pod that is deleted. The bug is to do so only on
// seeing the Pod while it terminates.
func PodClaims(bug bool) Setup {
	return func(mgr ctrl.Manager) error {
		c := mgr.GetClient()
		return ctrl.NewControllerManagedBy(mgr).For(&corev1.Pod{}).Watches(&corev1.PersistentVolumeClaim{}, &handler.EnqueueRequestForObject{}).
			Complete(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
				pod := &corev1.Pod{}
				err := mgr.GetAPIReader().Get(ctx, req.NamespacedName, pod)
				if pod.DeletionTimestamp != nil || apierrors.IsNotFound(err) && !bug {
					err = deleteClaim(ctx, c, req.Namespace, req.Name)
				}
				return ctrl.Result{}, client.IgnoreNotFound(err)
			}))
	}
}

// Disks keeps a disk in the cloud for each Widget. Its bugs are "late finalizer", to add
// the finalizer after provisioning, and "strict cleanup", to fail on a disk already deleted.
func Disks(cloud *Cloud, bugs string) Setup {
	const finalizer = "crash.example.com/disk"
	return ForWidgets(func(ctx context.Context, c client.Client, w *Widget) error {
		if w.DeletionTimestamp != nil {
			if !controllerutil.RemoveFinalizer(w, finalizer) {
				return nil
			}
			if err := cloud.Delete(ctx, w.Name); err != nil && (!errors.Is(err, ErrNoDisk) || strings.Contains(bugs, "strict cleanup")) {
				return err
			}
			return client.IgnoreNotFound(c.Update(ctx, w))
		}
		provision := func() error { return cloud.Put(ctx, w.Name, w.Spec.Size) }
		protect := func() error {
			if controllerutil.AddFinalizer(w, finalizer) {
				return c.Update(ctx, w)
			}
			return nil
		}
		if strings.Contains(bugs, "late finalizer") {
			return inOrder(provision, protect)
		}
		return inOrder(protect, provision)
	})
}

// Fleet keeps five ConfigMaps for each Widget, and has no bug. It makes 20 writes as a
// Widget is created, resized and deleted.
func Fleet(mgr ctrl.Manager) error {
	const finalizer = "crash.example.com/fleet"
	live := mgr.GetAPIReader()
	return ForWidgets(func(ctx context.Context, c client.Client, w *Widget) error {
		members := &corev1.ConfigMapList{}
		if err := errors.Join(live.Get(ctx, key(w, w.Name), w), live.List(ctx, members, client.InNamespace(w.Namespace))); err != nil {
			return client.IgnoreNotFound(err)
		}
		var writes []func() error
		status := fmt.Sprint(w.Spec.Size)
		if w.DeletionTimestamp != nil {
			status = "deleted"
		} else if controllerutil.AddFinalizer(w, finalizer) {
			return c.Update(ctx, w)
		}
		for i := range 5 {
			want := &corev1.ConfigMap{ObjectMeta: Child(w, fmt.Sprint(w.Name, "-", i)), Data: map[string]string{"size": status}}
			switch at := slices.IndexFunc(members.Items, func(m corev1.ConfigMap) bool { return m.Name == want.Name }); {
			case at >= 0 && w.DeletionTimestamp != nil:
				writes = append(writes, func() error { return c.Delete(ctx, want) })
			case at >= 0 && members.Items[at].Data["size"] != status:
				writes = append(writes, func() error { return c.Update(ctx, want) })
			case at < 0 && w.DeletionTimestamp == nil:
				writes = append(writes, func() error { return c.Create(ctx, want) })
			}
		}
		if w.Status.Value != status {
			writes = append(writes, func() error { w.Status.Value = status; return c.Status().Update(ctx, w) })
		}
		if w.DeletionTimestamp != nil {
			writes = append(writes, func() error { controllerutil.RemoveFinalizer(w, finalizer); return c.Update(ctx, w) })
		}
		return inOrder(writes...)
	}, &corev1.ConfigMap{})(mgr)
}
