package schema

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Either returns a OneOf of the given members. One argument may hold several names,
// separated by spaces. Those members may be set together.
func Either(groups ...string) (o OneOf) {
	for _, group := range groups {
		for _, name := range strings.Fields(group) {
			o.Members = append(o.Members, Member{Name: name, Group: group})
		}
	}
	return o
}

// ChosenBy returns a OneOf whose discriminator allows one member for each of its values.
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

// onlyWith returns a OneOf whose members are each allowed only with some values of the discriminator.
func onlyWith(discriminator string, choices map[string][]string) OneOf {
	o := OneOf{Discriminator: discriminator, Dependent: true}
	for _, name := range slices.Sorted(maps.Keys(choices)) {
		o.Members = append(o.Members, Member{name, name, choices[name]})
	}
	return o
}

// everyField returns a OneOf of all fields but the given ones. It thus covers the
// members that later Kubernetes versions add.
func everyField(except ...string) OneOf { return OneOf{allBut: append([]string{}, except...)} }

// namedAfter is Kubernetes' convention: type RollingUpdate goes with the member
// rollingUpdate, and every field but the discriminator is a member.
func namedAfter(discriminator string) OneOf {
	return OneOf{Discriminator: discriminator, allBut: []string{discriminator}}
}

// builtinOneOfs returns the one-ofs among those fields of g that owner declares.
func builtinOneOfs(g *GoType, owner reflect.Type) (all []OneOf) {
	builtin := BuiltinName(owner)
	listed := oneOfs[builtin]
	if unions.Has(builtin) {
		listed = []OneOf{everyField()}
	} else if unionsByType.Has(builtin) {
		listed = []OneOf{namedAfter("type")}
	}
	for _, o := range listed {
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

// Every field of these types is a member of one one-of.
var unions = sets.New(
	"core.ContainerState",
	"core.EnvVarSource",
	"core.LifecycleHandler",
	"core.PersistentVolumeSource",
	"core.PodSchedulingGroup",
	"core.ProbeHandler",
	"core.VolumeProjection",
	"core.VolumeSource",
	"lifecycle.EvictionRequestTarget",
	"lifecycle.EvictionTarget",
	"scheduling.CompositeDisruptionMode",
	"scheduling.CompositePodGroupSchedulingPolicy",
	"scheduling.DisruptionMode",
	"scheduling.PodGroupSchedulingPolicy",
	"scheduling.WorkloadCompositePodGroupDisruptionMode",
	"scheduling.WorkloadCompositePodGroupSchedulingPolicy",
	"scheduling.WorkloadPodGroupDisruptionMode",
	"scheduling.WorkloadPodGroupSchedulingPolicy",
	"storage.VolumeAttachmentSource",
)

// These types have a field called type, and a member that is named after each of its values.
var unionsByType = sets.New(
	"apps.DaemonSetUpdateStrategy",
	"apps.DeploymentStrategy",
	"apps.StatefulSetUpdateStrategy",
	"autoscaling.MetricSpec",
	"extensions.DaemonSetUpdateStrategy",
	"extensions.DeploymentStrategy",
	"flowcontrol.PriorityLevelConfigurationSpec",
)

// oneOfs holds the remaining one-ofs.
var oneOfs = map[string][]OneOf{
	"admissionregistration.WebhookClientConfig": {Either("url", "service")},

	"autoscaling.MetricTarget": {ChosenBy("type", map[string]string{
		"Value": "value", "AverageValue": "averageValue", "Utilization": "averageUtilization",
	})},

	"batch.JobSpec": {onlyWith("completionMode", map[string][]string{
		"backoffLimitPerIndex": {"Indexed"}, "maxFailedIndexes": {"Indexed"}, "successPolicy": {"Indexed"},
	})},
	"batch.PodFailurePolicyRule": {everyField("action", "name")},

	"core.AppArmorProfile":              {localhostProfile},
	"core.ClusterTrustBundleProjection": {Either("name", "signerName labelSelector")},
	"core.DownwardAPIVolumeFile":        {Either("fieldRef", "resourceFieldRef")},
	"core.EnvFromSource":                {everyField("prefix")},
	"core.EnvVar":                       {Either("value", "valueFrom")},
	"core.FCVolumeSource":               {Either("targetWWNs lun", "wwids")},
	"core.FlockerVolumeSource":          {Either("datasetName", "datasetUUID")},
	"core.PersistentVolumeClaimSpec":    {Either("dataSource", "dataSourceRef")},
	"core.PodResourceClaim":             {everyField("name")},
	"core.SeccompProfile":               {localhostProfile},
	"core.ServiceSpec": {
		onlyWith("type", ServiceTypes),
		ChosenBy("sessionAffinity", map[string]string{"ClientIP": "sessionAffinityConfig"}),
		onlyWith("externalTrafficPolicy", map[string][]string{"healthCheckNodePort": {"Local"}}),
	},
	"core.VolumeMount": {Either("subPath", "subPathExpr")},

	"extensions.IngressBackend": {Either("serviceName servicePort", "resource")},

	"flowcontrol.LimitResponse": {ChosenBy("type", map[string]string{"Queue": "queuing"})},
	"flowcontrol.Subject":       {namedAfter("kind")},

	"networking.IngressBackend":     {Either("service serviceName servicePort", "resource")},
	"networking.ServiceBackendPort": {Either("name", "number")},

	"policy.PodDisruptionBudgetSpec": {Either("minAvailable", "maxUnavailable")},

	"resource.DeviceRequest":      {Either("exactly", "firstAvailable"), exactCount},
	"resource.DeviceSubRequest":   {exactCount},
	"resource.ExactDeviceRequest": {exactCount},
	"resource.ResourceSliceSpec":  {Either("nodeName", "nodeSelector", "allNodes", "perDeviceNodeSelection")},

	"scheduling.PodGroupResourceClaim":         {everyField("name")},
	"scheduling.WorkloadPodGroupResourceClaim": {everyField("name")},
}

var exactCount = ChosenBy("allocationMode", map[string]string{"ExactCount": "count"})

var (
	withClusterIP = []string{"ClusterIP", "NodePort", "LoadBalancer"}
	loadBalancer  = []string{"LoadBalancer"}
)

// ServiceTypes lists the types for which the API server accepts each field. Setting
// such a field never changes the type, because a merge must not expose a Service by itself.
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
