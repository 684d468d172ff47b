package sync_test

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// deployment has a pod template of the size that merge's benchmarks use when
// there are three containers with 20 variables each.
func deployment(name string, containers, variables int) *appsv1.Deployment {
	labels := map[string]string{"app": name}
	pod := corev1.PodSpec{
		ServiceAccountName: "robot",
		NodeSelector:       map[string]string{"pool": "a"},
		SecurityContext:    &corev1.PodSecurityContext{RunAsUser: new(int64(1000))},
		Tolerations:        []corev1.Toleration{{Key: "pool", Operator: corev1.TolerationOpExists}},
		Volumes: []corev1.Volume{
			{Name: "config", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}}},
			{Name: "data", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("1Gi"))}}},
			{Name: "keys", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: name}}},
		},
	}
	for i := range containers {
		amounts := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("128Mi")}
		probe := &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/healthz", Port: intstr.FromInt(8080 + i)}}, PeriodSeconds: 5}
		c := corev1.Container{
			Name: fmt.Sprint("container-", i), Image: "example.com/app:1", Args: []string{"--config=/config", "--verbose"},
			Ports:         []corev1.ContainerPort{{ContainerPort: int32(8080 + i)}},
			Resources:     corev1.ResourceRequirements{Requests: amounts, Limits: amounts},
			LivenessProbe: probe, ReadinessProbe: probe,
		}
		for _, volume := range pod.Volumes {
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: volume.Name, MountPath: "/" + volume.Name})
		}
		for v := range variables {
			c.Env = append(c.Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", v), Value: fmt.Sprint("value-", v)})
		}
		pod.Containers = append(pod.Containers, c)
	}
	return &appsv1.Deployment{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"},
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod},
		},
	}
}
