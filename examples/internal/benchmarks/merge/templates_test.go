package merge_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// templates returns two pod templates with the same three containers. Each
// container has 20 env vars, half of which the other side has too.
func templates() (base, overlay *corev1.PodTemplateSpec) {
	return template("base", 0), template("overlay", 1)
}

func template(side string, n int) *corev1.PodTemplateSpec {
	t := &corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{
			Labels:      map[string]string{"app": "db", "tier": side, side: "true"},
			Annotations: map[string]string{"example.com/" + side: "true"},
		},
		Spec: corev1.PodSpec{
			ServiceAccountName:            side,
			NodeSelector:                  map[string]string{side: "true"},
			TerminationGracePeriodSeconds: new(int64(30 + n)),
			SecurityContext:               &corev1.PodSecurityContext{RunAsUser: new(int64(1000 + n))},
			Tolerations:                   []corev1.Toleration{{Key: side, Operator: corev1.TolerationOpExists}},
			Volumes: []corev1.Volume{
				{Name: "config", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{
					LocalObjectReference: corev1.LocalObjectReference{Name: side},
				}}},
				{Name: "data", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{
					SizeLimit: new(resource.MustParse(fmt.Sprint(1+n, "Gi"))),
				}}},
				{Name: side, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: side}}},
			},
		},
	}
	for _, name := range []string{"app", "proxy", "metrics"} {
		t.Spec.Containers = append(t.Spec.Containers, container(name, side, n))
	}
	return t
}

func container(name, side string, n int) corev1.Container {
	probe := func(path string) *corev1.Probe {
		return &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt(8080 + n)}},
			PeriodSeconds: int32(10 + n),
		}
	}
	quantities := func(scale int) corev1.ResourceList {
		return corev1.ResourceList{
			corev1.ResourceCPU:    resource.MustParse(fmt.Sprint(100*scale, "m")),
			corev1.ResourceMemory: resource.MustParse(fmt.Sprint(128*scale, "Mi")),
		}
	}
	return corev1.Container{
		Name:      name,
		Image:     "example.com/" + name + ":" + side,
		Args:      []string{"--config=/etc/config", "--profile=" + side},
		Ports:     []corev1.ContainerPort{{Name: side, ContainerPort: int32(8080 + n), Protocol: corev1.ProtocolTCP}},
		Env:       env(side, 10*n, 20),
		Resources: corev1.ResourceRequirements{Requests: quantities(1 + n), Limits: quantities(3 + n)},
		VolumeMounts: []corev1.VolumeMount{
			{Name: "config", MountPath: "/etc/config", ReadOnly: true},
			{Name: "data", MountPath: "/var/data"},
			{Name: side, MountPath: "/run/" + side},
		},
		LivenessProbe:  probe("/livez"),
		ReadinessProbe: probe("/readyz"),
	}
}

func env(side string, first, count int) []corev1.EnvVar {
	vars := make([]corev1.EnvVar, count)
	for i := range vars {
		vars[i] = corev1.EnvVar{Name: fmt.Sprint("SETTING_", first+i), Value: fmt.Sprint(side, "-", i)}
	}
	return vars
}
