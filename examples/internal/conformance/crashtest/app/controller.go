package app

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/examples/internal/conformance/crashtest/widget"
)

// A Bug is planted in the controller. The empty one is none.
type Bug string

// The bugs.
const (
	CreateOnly       Bug = "the Deployment is created and never updated"
	ReplicasLeftOut  Bug = "replicas are left out of the comparison"
	EnvStays         Bug = "a removed env var stays"
	LabelStays       Bug = "a removed label stays"
	ServiceStays     Bug = "the Service stays when it is turned off"
	NilPointer       Bug = "an optional pointer is nil"
	EmptyList        Bug = "an emptied list is indexed"
	FightsDefault    Bug = "it fights a server default"
	StatusTimestamp  Bug = "the status has a timestamp"
	PollsWithAWrite  Bug = "it polls, and writes the status each time"
	CleanupFails     Bug = "the cleanup fails without an optional field"
	CleanupLeaks     Bug = "the cleanup leaves the disk without an optional field"
	SilentlyFails    Bug = "a reconcile fails for ever, and shows nothing"
	SilentlyRejected Bug = "a rejected child is not shown"
)

const finalizer = "crash.example.com/disk"

type reconciler struct {
	client.Client
	cloud *widget.Cloud
	bug   Bug
}

// Controller sets up the controller for Apps. cloud may be nil.
func Controller(cloud *widget.Cloud, bug Bug) widget.Setup {
	return func(mgr ctrl.Manager) error {
		return ctrl.NewControllerManagedBy(mgr).For(&App{}).Owns(&appsv1.Deployment{}).Owns(&corev1.Service{}).Owns(&corev1.ConfigMap{}).
			Complete(reconcile.AsReconciler(mgr.GetClient(), &reconciler{mgr.GetClient(), cloud, bug}))
	}
}

func (r *reconciler) Reconcile(ctx context.Context, a *App) (result ctrl.Result, err error) {
	if a.DeletionTimestamp != nil {
		return result, r.cleanUp(ctx, a)
	} else if controllerutil.AddFinalizer(a, finalizer) {
		return result, r.Update(ctx, a)
	}
	status := Status{ObservedGeneration: a.Generation, Message: "synced"}
	if a.Spec.SecretName != "" && r.Get(ctx, client.ObjectKey{Namespace: a.Namespace, Name: a.Spec.SecretName}, &corev1.Secret{}) != nil {
		status.Message = "the Secret is missing" // The children stay as they are.
	} else if err := r.provision(ctx, a); err != nil {
		return result, err
	}
	switch r.bug {
	case StatusTimestamp:
		status.SyncedAt = new(metav1.Now())
	case PollsWithAWrite:
		result.RequeueAfter = time.Second
	}
	a.Status = status
	return result, r.Status().Update(ctx, a)
}

func (r *reconciler) cleanUp(ctx context.Context, a *App) error {
	switch {
	case !controllerutil.RemoveFinalizer(a, finalizer):
		return nil
	case r.bug == CleanupFails && a.Spec.Backup == nil:
		return errors.New("there is no place for the last backup")
	case r.cloud != nil && a.Spec.DeletionPolicy != "Retain" && (r.bug != CleanupLeaks || a.Spec.Region != ""):
		if err := r.cloud.Delete(ctx, string(a.UID)); err != nil && !errors.Is(err, widget.ErrNoDisk) {
			return err
		}
	}
	return client.IgnoreNotFound(r.Update(ctx, a))
}

func (r *reconciler) provision(ctx context.Context, a *App) (err error) {
	if r.bug == SilentlyFails && a.Spec.LogLevel == "debug" {
		return errors.New("unknown log level")
	}
	if r.cloud != nil {
		err = r.cloud.Put(ctx, string(a.UID), a.Spec.DiskSize)
	}
	return errors.Join(err, r.syncSettings(ctx, a), r.syncDeployment(ctx, a), r.syncService(ctx, a), r.createOnce(ctx, a))
}

func child(a *App, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: a.Namespace, Name: name, OwnerReferences: []metav1.OwnerReference{
		{APIVersion: "crash.example.com/v1", Kind: "App", Name: a.Name, UID: a.UID, Controller: new(true)}}}
}

func hash(value any) string {
	data, _ := json.Marshal(value) // Kubernetes' types are all JSON.
	return fmt.Sprintf("%.4x", sha256.Sum256(data))
}

func (r *reconciler) syncSettings(ctx context.Context, a *App) error {
	data := map[string]string{"logLevel": cmp.Or(a.Spec.LogLevel, "info"), "region": a.Spec.Region}
	if a.Spec.TLS != nil || r.bug == NilPointer {
		data["issuer"] = a.Spec.TLS.Issuer
	}
	if len(a.Spec.Hosts) > 0 || r.bug == EmptyList {
		data["firstHost"], data["hosts"] = a.Spec.Hosts[0], fmt.Sprint(a.Spec.Hosts)
	}
	if a.Spec.Timeout != nil {
		data["timeout"] = a.Spec.Timeout.Duration.String()
	}
	if a.Spec.Backup != nil {
		data["schedule"] = a.Spec.Backup.Schedule
	}
	settings := &corev1.ConfigMap{ObjectMeta: child(a, a.Name)}
	_, err := controllerutil.CreateOrUpdate(ctx, r, settings, func() error {
		data["token"] = cmp.Or(settings.Data["token"], rand.Text())
		settings.Data = data
		if r.bug != LabelStays || settings.Labels == nil {
			settings.Labels = map[string]string{}
		}
		maps.Copy(settings.Labels, a.Spec.Labels)
		return nil
	})
	return err
}

func (r *reconciler) syncDeployment(ctx context.Context, a *App) error {
	selector := map[string]string{"app": a.Name}
	spec := appsv1.DeploymentSpec{Replicas: a.Spec.Replicas, Selector: &metav1.LabelSelector{MatchLabels: selector}, Template: corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: selector},
		Spec: corev1.PodSpec{Tolerations: a.Spec.Tolerations, Containers: []corev1.Container{{
			Name: "app", Image: a.Spec.Image, Args: a.Spec.Args, Env: a.Spec.Env, Resources: *cmp.Or(a.Spec.Resources, &corev1.ResourceRequirements{})}}},
	}}
	want, live := &appsv1.Deployment{ObjectMeta: child(a, a.Name), Spec: spec}, &appsv1.Deployment{}
	want.Annotations = map[string]string{"hash": hash(spec)}
	if r.bug == ReplicasLeftOut {
		want.Annotations["hash"] = hash(spec.Template)
	}
	if err := r.Get(ctx, client.ObjectKeyFromObject(want), live); apierrors.IsNotFound(err) {
		return r.Create(ctx, want)
	} else if err != nil {
		return err
	}
	same := live.Annotations["hash"] == want.Annotations["hash"]
	switch r.bug {
	case CreateOnly:
		same = true
	case FightsDefault:
		same = equality.Semantic.DeepEqual(live.Spec, spec)
	case EnvStays:
		container := &want.Spec.Template.Spec.Containers[0]
		for _, old := range live.Spec.Template.Spec.Containers[0].Env {
			if !slices.ContainsFunc(container.Env, func(e corev1.EnvVar) bool { return e.Name == old.Name }) {
				container.Env = append(container.Env, old)
			}
		}
	}
	if same {
		return nil
	}
	want.ResourceVersion = live.ResourceVersion
	return r.Update(ctx, want)
}

func (r *reconciler) syncService(ctx context.Context, a *App) error {
	service := &corev1.Service{ObjectMeta: child(a, a.Name)}
	if !a.Spec.Expose {
		if r.bug == ServiceStays {
			return nil
		}
		return client.IgnoreNotFound(r.Delete(ctx, service))
	}
	port := a.Spec.Port
	if r.bug != SilentlyRejected {
		port = cmp.Or(port, 80)
	}
	_, err := controllerutil.CreateOrUpdate(ctx, r, service, func() error {
		if len(service.Spec.Ports) == 0 || service.Spec.Ports[0].Port != port {
			service.Spec.Ports = []corev1.ServicePort{{Port: port}}
		}
		return nil
	})
	return err
}

// createOnce makes what is rightly never updated or pruned: a Job for each image, and a claim that outlives the App.
func (r *reconciler) createOnce(ctx context.Context, a *App) error {
	objects := []client.Object{&batchv1.Job{ObjectMeta: child(a, "migrate-"+hash(a.Spec.Image)), Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{
		Spec: corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "migrate", Image: a.Spec.Image}}}}}}}
	if a.Spec.ClaimSize != nil {
		claim := widget.Claim(a.Name)
		claim.Namespace, claim.Spec.Resources.Requests[corev1.ResourceStorage] = a.Namespace, *a.Spec.ClaimSize
		objects = append(objects, claim)
	}
	for _, obj := range objects {
		if err := client.IgnoreAlreadyExists(r.Create(ctx, obj)); err != nil {
			return err
		}
	}
	return nil
}
