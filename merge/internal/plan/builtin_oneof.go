package plan

import (
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

var localhostProfile = chosenBy("type", map[string]string{"Localhost": "localhostProfile"})

var builtinOneOfs = map[string][]oneOfSpec{
	"admissionregistration.WebhookClientConfig": {either("url", "service")},

	"apps.DaemonSetUpdateStrategy":   {namedAfter("type")},
	"apps.DeploymentStrategy":        {namedAfter("type")},
	"apps.StatefulSetUpdateStrategy": {namedAfter("type")},

	"autoscaling.MetricSpec": {namedAfter("type")},
	"autoscaling.MetricTarget": {chosenBy("type", map[string]string{
		"Value": "value", "AverageValue": "averageValue", "Utilization": "averageUtilization",
	})},

	"batch.JobSpec": {onlyWith("completionMode", map[string][]string{
		"backoffLimitPerIndex": {"Indexed"}, "maxFailedIndexes": {"Indexed"}, "successPolicy": {"Indexed"},
	})},
	"batch.PodFailurePolicyRule": {everyField("action", "name")},

	"core.AppArmorProfile":              {localhostProfile},
	"core.ClusterTrustBundleProjection": {either("name", "signerName labelSelector")},
	"core.ContainerState":               {everyField()},
	"core.DownwardAPIVolumeFile":        {either("fieldRef", "resourceFieldRef")},
	"core.EnvFromSource":                {everyField("prefix")},
	"core.EnvVar":                       {either("value", "valueFrom")},
	"core.EnvVarSource":                 {everyField()},
	"core.FCVolumeSource":               {either("targetWWNs lun", "wwids")},
	"core.FlockerVolumeSource":          {either("datasetName", "datasetUUID")},
	"core.LifecycleHandler":             {everyField()},
	"core.PersistentVolumeClaimSpec":    {either("dataSource", "dataSourceRef")},
	"core.PersistentVolumeSource":       {everyField()},
	"core.PodResourceClaim":             {everyField("name")},
	"core.PodSchedulingGroup":           {everyField()},
	"core.ProbeHandler":                 {everyField()},
	"core.SeccompProfile":               {localhostProfile},
	"core.ServiceSpec": {
		serviceType(),
		chosenBy("sessionAffinity", map[string]string{"ClientIP": "sessionAffinityConfig"}),
		onlyWith("externalTrafficPolicy", map[string][]string{"healthCheckNodePort": {"Local"}}),
	},
	"core.VolumeMount":      {either("subPath", "subPathExpr")},
	"core.VolumeProjection": {everyField()},
	"core.VolumeSource":     {everyField()},

	"extensions.DaemonSetUpdateStrategy": {namedAfter("type")},
	"extensions.DeploymentStrategy":      {namedAfter("type")},
	"extensions.IngressBackend":          {either("serviceName servicePort", "resource")},

	"flowcontrol.LimitResponse":                  {chosenBy("type", map[string]string{"Queue": "queuing"})},
	"flowcontrol.PriorityLevelConfigurationSpec": {namedAfter("type")},
	"flowcontrol.Subject":                        {namedAfter("kind")},

	"lifecycle.EvictionRequestTarget": {everyField()},
	"lifecycle.EvictionTarget":        {everyField()},

	"networking.IngressBackend": {either("service serviceName servicePort", "resource")},

	"policy.PodDisruptionBudgetSpec": {either("minAvailable", "maxUnavailable")},

	"resource.DeviceRequest":      {either("exactly", "firstAvailable"), exactCount},
	"resource.DeviceSubRequest":   {exactCount},
	"resource.ExactDeviceRequest": {exactCount},
	"resource.ResourceSliceSpec":  {either("nodeName", "nodeSelector", "allNodes", "perDeviceNodeSelection")},

	"scheduling.CompositeDisruptionMode":                   {everyField()},
	"scheduling.CompositePodGroupSchedulingPolicy":         {everyField()},
	"scheduling.DisruptionMode":                            {everyField()},
	"scheduling.PodGroupResourceClaim":                     {everyField("name")},
	"scheduling.PodGroupSchedulingPolicy":                  {everyField()},
	"scheduling.WorkloadCompositePodGroupDisruptionMode":   {everyField()},
	"scheduling.WorkloadCompositePodGroupSchedulingPolicy": {everyField()},
	"scheduling.WorkloadPodGroupDisruptionMode":            {everyField()},
	"scheduling.WorkloadPodGroupResourceClaim":             {everyField("name")},
	"scheduling.WorkloadPodGroupSchedulingPolicy":          {everyField()},

	"storage.VolumeAttachmentSource": {everyField()},
}

var exactCount = chosenBy("allocationMode", map[string]string{"ExactCount": "count"})

// serviceType drops what the API server refuses for the new type. No field
// implies a type: a merge must not expose a Service unasked.
func serviceType() oneOfSpec {
	withClusterIP := []string{"ClusterIP", "NodePort", "LoadBalancer"}
	loadBalancer := []string{"LoadBalancer"}
	spec := onlyWith("type", map[string][]string{
		"externalName":                  {"ExternalName"},
		"clusterIP":                     withClusterIP,
		"clusterIPs":                    withClusterIP,
		"ipFamilies":                    withClusterIP,
		"ipFamilyPolicy":                withClusterIP,
		"externalTrafficPolicy":         withClusterIP,
		"internalTrafficPolicy":         withClusterIP,
		"allocateLoadBalancerNodePorts": loadBalancer,
		"healthCheckNodePort":           loadBalancer,
		"loadBalancerClass":             loadBalancer,
		"loadBalancerIP":                loadBalancer,
		"loadBalancerSourceRanges":      loadBalancer,
	})
	spec.onSwitch = func(object reflect.Value, choice string) {
		switchServiceType(object.Addr().Interface().(*corev1.ServiceSpec), corev1.ServiceType(choice))
	}
	return spec
}

// switchServiceType covers the rules that depend on more than one field's presence.
func switchServiceType(spec *corev1.ServiceSpec, to corev1.ServiceType) {
	if to == corev1.ServiceTypeNodePort || to == corev1.ServiceTypeLoadBalancer {
		if spec.ClusterIP == corev1.ClusterIPNone {
			spec.ClusterIP, spec.ClusterIPs = "", nil
		}
		return
	}
	if len(spec.ExternalIPs) == 0 {
		spec.ExternalTrafficPolicy = ""
	}
	spec.Ports = slices.Clone(spec.Ports) // still the base's
	for i := range spec.Ports {
		spec.Ports[i].NodePort = 0
	}
}
