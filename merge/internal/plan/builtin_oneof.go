package plan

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
		onlyWith("type", serviceTypes).switchedBy(switchServiceType),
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

	"networking.IngressBackend":     {either("service serviceName servicePort", "resource")},
	"networking.ServiceBackendPort": {either("name", "number")},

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

var (
	withClusterIP = []string{"ClusterIP", "NodePort", "LoadBalancer"}
	loadBalancer  = []string{"LoadBalancer"}
)

// serviceTypes lists the types for which the API server accepts each field. No
// field implies one of them: a merge must not expose a Service unasked.
var serviceTypes = map[string][]string{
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
}
