package schema

import (
	"maps"
	"reflect"
	"slices"
	"strings"
)

// Either returns a OneOf of the given members. A group of several names separated
// by spaces goes together.
func Either(groups ...string) (o OneOf) {
	for _, group := range groups {
		for _, name := range strings.Fields(group) {
			o.Members = append(o.Members, Member{Name: name, Group: group})
		}
	}
	return o
}

// ChosenBy returns a OneOf whose discriminator admits one member for each of its values.
func ChosenBy(discriminator string, members map[string]string) OneOf {
	choices := map[string][]string{}
	for _, choice := range slices.Sorted(maps.Keys(members)) {
		choices[members[choice]] = append(choices[members[choice]], choice)
	}
	delete(choices, "")
	o := onlyWith(discriminator, choices)
	o.Dependent = false
	return o
}

func onlyWith(discriminator string, choices map[string][]string) OneOf {
	o := OneOf{Discriminator: discriminator, Dependent: true}
	for _, name := range slices.Sorted(maps.Keys(choices)) {
		o.Members = append(o.Members, Member{name, name, choices[name]})
	}
	return o
}

// everyField also covers the members that later Kubernetes versions add.
func everyField(except ...string) OneOf { return OneOf{allBut: append([]string{}, except...)} }

// namedAfter is Kubernetes' convention: type RollingUpdate goes with the member
// rollingUpdate, and every field but the discriminator is a member.
func namedAfter(discriminator string) OneOf {
	return OneOf{Discriminator: discriminator, allBut: []string{discriminator}}
}

// builtinOneOfs returns the one-ofs among those fields of g that owner declares.
func builtinOneOfs(g *GoType, owner reflect.Type) (all []OneOf) {
	for _, o := range oneOfs[BuiltinName(owner)] {
		for _, f := range g.Fields {
			if name := f.JSONName; o.allBut != nil && f.Owner == owner && !slices.Contains(o.allBut, name) {
				o.Members = append(o.Members, Member{name, name, []string{strings.ToUpper(name[:1]) + name[1:]}})
			}
		}
		all = append(all, o)
	}
	return all
}

var localhostProfile = ChosenBy("type", map[string]string{"Localhost": "localhostProfile"})

var oneOfs = map[string][]OneOf{
	"admissionregistration.WebhookClientConfig": {Either("url", "service")},

	"apps.DaemonSetUpdateStrategy":   {namedAfter("type")},
	"apps.DeploymentStrategy":        {namedAfter("type")},
	"apps.StatefulSetUpdateStrategy": {namedAfter("type")},

	"autoscaling.MetricSpec": {namedAfter("type")},
	"autoscaling.MetricTarget": {ChosenBy("type", map[string]string{
		"Value": "value", "AverageValue": "averageValue", "Utilization": "averageUtilization",
	})},

	"batch.JobSpec": {onlyWith("completionMode", map[string][]string{
		"backoffLimitPerIndex": {"Indexed"}, "maxFailedIndexes": {"Indexed"}, "successPolicy": {"Indexed"},
	})},
	"batch.PodFailurePolicyRule": {everyField("action", "name")},

	"core.AppArmorProfile":              {localhostProfile},
	"core.ClusterTrustBundleProjection": {Either("name", "signerName labelSelector")},
	"core.ContainerState":               {everyField()},
	"core.DownwardAPIVolumeFile":        {Either("fieldRef", "resourceFieldRef")},
	"core.EnvFromSource":                {everyField("prefix")},
	"core.EnvVar":                       {Either("value", "valueFrom")},
	"core.EnvVarSource":                 {everyField()},
	"core.FCVolumeSource":               {Either("targetWWNs lun", "wwids")},
	"core.FlockerVolumeSource":          {Either("datasetName", "datasetUUID")},
	"core.LifecycleHandler":             {everyField()},
	"core.PersistentVolumeClaimSpec":    {Either("dataSource", "dataSourceRef")},
	"core.PersistentVolumeSource":       {everyField()},
	"core.PodResourceClaim":             {everyField("name")},
	"core.PodSchedulingGroup":           {everyField()},
	"core.ProbeHandler":                 {everyField()},
	"core.SeccompProfile":               {localhostProfile},
	"core.ServiceSpec": {
		onlyWith("type", ServiceTypes),
		ChosenBy("sessionAffinity", map[string]string{"ClientIP": "sessionAffinityConfig"}),
		onlyWith("externalTrafficPolicy", map[string][]string{"healthCheckNodePort": {"Local"}}),
	},
	"core.VolumeMount":      {Either("subPath", "subPathExpr")},
	"core.VolumeProjection": {everyField()},
	"core.VolumeSource":     {everyField()},

	"extensions.DaemonSetUpdateStrategy": {namedAfter("type")},
	"extensions.DeploymentStrategy":      {namedAfter("type")},
	"extensions.IngressBackend":          {Either("serviceName servicePort", "resource")},

	"flowcontrol.LimitResponse":                  {ChosenBy("type", map[string]string{"Queue": "queuing"})},
	"flowcontrol.PriorityLevelConfigurationSpec": {namedAfter("type")},
	"flowcontrol.Subject":                        {namedAfter("kind")},

	"lifecycle.EvictionRequestTarget": {everyField()},
	"lifecycle.EvictionTarget":        {everyField()},

	"networking.IngressBackend":     {Either("service serviceName servicePort", "resource")},
	"networking.ServiceBackendPort": {Either("name", "number")},

	"policy.PodDisruptionBudgetSpec": {Either("minAvailable", "maxUnavailable")},

	"resource.DeviceRequest":      {Either("exactly", "firstAvailable"), exactCount},
	"resource.DeviceSubRequest":   {exactCount},
	"resource.ExactDeviceRequest": {exactCount},
	"resource.ResourceSliceSpec":  {Either("nodeName", "nodeSelector", "allNodes", "perDeviceNodeSelection")},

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

var exactCount = ChosenBy("allocationMode", map[string]string{"ExactCount": "count"})

var (
	withClusterIP = []string{"ClusterIP", "NodePort", "LoadBalancer"}
	loadBalancer  = []string{"LoadBalancer"}
)

// ServiceTypes lists the types for which the API server accepts each field. No
// field implies one of them: a merge must not expose a Service unasked.
var ServiceTypes = map[string][]string{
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
