package controller

import (
	"cmp"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/json"

	"github.com/safereconcile/safereconcile/merge"
)

// UIDLabel holds the Database's UID. It is the StatefulSet's selector, so
// Kubernetes copies it to the claims, where cleanup looks for it.
const UIDLabel = "templates.example.com/database-uid"

// A refusal is a fault in what a user wrote. It goes into the Database's
// condition and is not retried, since only an edit can fix it.
type refusal struct {
	reason string
	error
}

// render lays the template, then the patch, over the defaults.
func (c *Controller) render(db *Database) (appsv1.StatefulSetSpec, error) {
	base := defaults(db)
	spec := base
	if name := db.Spec.TemplateName; name != "" {
		cached, err := c.templates.Lister().ByNamespace(db.Namespace).Get(name)
		if err != nil {
			return spec, refusal{"TemplateNotFound", err}
		}
		if spec, err = overlayTemplate(base, cached.(*unstructured.Unstructured)); err != nil {
			return spec, refusal{"InvalidTemplate", fmt.Errorf("template %s: %w", name, err)}
		}
	}
	spec, err := merge.Patch(spec, []byte(db.Spec.Patch))
	if err != nil {
		return spec, refusal{"InvalidPatch", err}
	}
	if !equality.Semantic.DeepEqual(spec.Selector, base.Selector) {
		return spec, refusal{"InvalidSelector", errors.New("the controller sets the selector; remove it from the template and the patch")}
	}
	return spec, nil
}

// overlayTemplate decodes here rather than in the informer, where one malformed
// template would fail the list of them all.
func overlayTemplate(base appsv1.StatefulSetSpec, object *unstructured.Unstructured) (appsv1.StatefulSetSpec, error) {
	data, err := object.MarshalJSON()
	if err != nil {
		return base, err
	}
	var template Template
	if unknownFields, err := json.UnmarshalStrict(data, &template); err != nil || len(unknownFields) > 0 {
		return base, cmp.Or(append(unknownFields, err)...)
	}
	return merge.Overlay(base, template.Spec)
}

func defaults(db *Database) appsv1.StatefulSetSpec {
	labels := map[string]string{UIDLabel: string(db.UID)}
	return appsv1.StatefulSetSpec{
		Replicas:    new(int32(1)),
		ServiceName: db.Name,
		Selector:    &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec: corev1.PodSpec{
				EnableServiceLinks: new(true),
				Containers: []corev1.Container{{
					Name:         "database",
					Image:        "clickhouse/clickhouse-server:24.8",
					Env:          []corev1.EnvVar{{Name: "TZ", Value: "UTC"}},
					Ports:        []corev1.ContainerPort{{Name: "http", ContainerPort: 8123}},
					VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/var/lib/clickhouse"}},
					ReadinessProbe: &corev1.Probe{
						ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/ping", Port: intstr.FromString("http")}},
						PeriodSeconds: 3,
					},
				}},
			},
		},
		VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{
			ObjectMeta: metav1.ObjectMeta{Name: "data"},
			Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources: corev1.VolumeResourceRequirements{
					Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
				},
			},
		}},
	}
}
