package merge_test

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhatContradictsTheLayerGoes(t *testing.T) {
	claim, secret := everyWay[corev1.PersistentVolumeClaimSpec], everyWay[corev1.Secret]
	const snapshot = `{apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: a}`
	const pvc = `{kind: PersistentVolumeClaim, name: b}`
	runCases(t, []mergeCase{
		{"a claim is in no API group", claim, `{dataSourceRef: ` + snapshot + `}`, `{dataSourceRef: ` + pvc + `}`, `{dataSourceRef: ` + pvc + `}`},
		{"nor as a dataSource", claim, `{dataSource: ` + snapshot + `}`, `{dataSource: ` + pvc + `}`, `{dataSource: ` + pvc + `}`},
		{"another snapshot keeps the group", claim, `{dataSourceRef: {apiGroup: g, kind: K, name: a}}`, `{dataSourceRef: {name: b}}`, `{dataSourceRef: {apiGroup: g, kind: K, name: b}}`},
		{"cluster scope has no namespace", everyWay[networkingv1.IngressClassSpec],
			`{parameters: {name: p, scope: Namespace, namespace: ns}}`, `{parameters: {scope: Cluster}}`, `{parameters: {name: p, scope: Cluster}}`},
		{"an address ends headlessness", mergeService, `{clusterIP: None, clusterIPs: [None]}`, `{clusterIP: 10.0.0.9}`, `{clusterIP: 10.0.0.9}`},
		{"so does a list of them", mergeService, `{clusterIP: None}`, `{clusterIPs: [10.0.0.9]}`, `{clusterIP: 10.0.0.9, clusterIPs: [10.0.0.9]}`},
		{"the same address keeps the list", mergeService, `{clusterIP: a, clusterIPs: [a, b]}`, `{clusterIP: a}`, `{clusterIP: a, clusterIPs: [a, b]}`},
		{"a single stack has one family", mergeService, `{ipFamilies: [IPv4, IPv6]}`, `{ipFamilyPolicy: SingleStack}`, `{ipFamilies: [IPv4], ipFamilyPolicy: SingleStack}`},
		{"a headless Service is of type ClusterIP", mergeService,
			`{type: LoadBalancer, loadBalancerClass: c, ports: [{port: 1, nodePort: 9}]}`, `{clusterIP: None}`, `{type: ClusterIP, clusterIP: None, ports: [{port: 1}]}`},
		{"data wins over stringData", secret, `{stringData: {k: a, j: a}}`, `{data: {k: Yg==}}`, `{stringData: {j: a}, data: {k: Yg==}}`},
		{"stringData wins by itself", secret, `{data: {k: Yg==}}`, `{stringData: {k: a}}`, `{stringData: {k: a}, data: {k: Yg==}}`},
		{"a key is text or binary", everyWay[corev1.ConfigMap],
			`{data: {a: t, k: t}, binaryData: {b: Yg==}}`, `{data: {b: t}, binaryData: {a: Yg==}}`, `{data: {b: t, k: t}, binaryData: {a: Yg==}}`},
		{"the deprecated serviceAccount wins", mergePod, `{serviceAccountName: old}`, `{serviceAccount: new}`, `{serviceAccountName: new, serviceAccount: new}`},
		{"serviceAccountName wins by itself", mergePod, `{serviceAccount: old}`, `{serviceAccountName: new}`, `{serviceAccountName: new, serviceAccount: old}`},
		{"a container becomes an init container", mergePod,
			`{containers: [{name: a}, {name: b}]}`, `{initContainers: [{name: b}]}`, `{containers: [{name: a}], initContainers: [{name: b}]}`},
		{"a mount becomes a device", mergePod,
			`{containers: [{name: c, volumeMounts: [{name: v, mountPath: /v}, {name: w, mountPath: /w}]}]}`, `{containers: [{name: c, volumeDevices: [{name: v, devicePath: /d}]}]}`,
			`{containers: [{name: c, volumeMounts: [{name: w, mountPath: /w}], volumeDevices: [{name: v, devicePath: /d}]}]}`},
		{"a renumbered port on the host's network leaves its host port", mergePod,
			`{hostNetwork: true, containers: [{name: c, ports: [{name: a, containerPort: 1, hostPort: 1}, {containerPort: 3, hostPort: 3}]}]}`,
			`{containers: [{name: c, ports: [{name: a, containerPort: 2}]}]}`,
			`{hostNetwork: true, containers: [{name: c, ports: [{name: a, containerPort: 2}, {containerPort: 3, hostPort: 3}]}]}`},
		{"the layer's own host port stays", mergePod, `{hostNetwork: true}`, `{containers: [{name: c, ports: [{containerPort: 2, hostPort: 1}]}]}`,
			`{hostNetwork: true, containers: [{name: c, ports: [{containerPort: 2, hostPort: 1}]}]}`},
		{"a rollout must move", everyWay[appsv1.RollingUpdateDeployment], `{maxSurge: "0%"}`, `{maxUnavailable: "0%"}`, `{maxUnavailable: "0%"}`},
		{"a DaemonSet surges or stops", everyWay[appsv1.RollingUpdateDaemonSet], `{maxSurge: 1, maxUnavailable: 0}`, `{maxUnavailable: 2}`, `{maxUnavailable: 2}`},
		{"a backend's port has a name or a number", everyWay[networkingv1.IngressServiceBackend], `{port: {name: a}}`, `{port: {number: 1}}`, `{port: {number: 1}}`},
		{"CPU is not divided into mebibytes", everyWay[corev1.EnvVarSource],
			`{resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}`, `{resourceFieldRef: {resource: limits.cpu}}`, `{resourceFieldRef: {resource: limits.cpu}}`},
		{"a fitting divisor stays", checkPatch[corev1.ResourceFieldSelector],
			`{resource: limits.cpu, divisor: 1m}`, `{resource: requests.cpu}`, `{resource: requests.cpu, divisor: 1m}`},
		{"Exists takes no values", everyWay[corev1.NodeSelectorRequirement], `{key: k, operator: In, values: [a]}`, `{operator: Exists}`, `{key: k, operator: Exists}`},
		{"DoesNotExist takes none either", everyWay[metav1.LabelSelectorRequirement],
			`{key: k, operator: In, values: [a]}`, `{operator: DoesNotExist}`, `{key: k, operator: DoesNotExist}`},
		{"only DoNotSchedule has minDomains", everyWay[corev1.TopologySpreadConstraint],
			`{whenUnsatisfiable: DoNotSchedule, minDomains: 2}`, `{whenUnsatisfiable: ScheduleAnyway}`, `{whenUnsatisfiable: ScheduleAnyway}`},
		{"memory is not divided into millicores", everyWay[corev1.EnvVarSource],
			`{resourceFieldRef: {resource: limits.cpu, divisor: 1m}}`, `{resourceFieldRef: {resource: limits.memory}}`, `{resourceFieldRef: {resource: limits.memory}}`},
	})
}
