package plan

import (
	"reflect"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/clone"
)

var builtinMends = map[string][]mend{
	"apps.RollingUpdateDaemonSet":  {conflict(standsStill, "maxUnavailable", "maxSurge"), conflict(surgesAndStops, "maxSurge", "maxUnavailable")},
	"apps.RollingUpdateDeployment": {conflict(standsStill, "maxUnavailable", "maxSurge")},

	"core.ConfigMap": {disjoint(collection{name: "binaryData"}, collection{name: "data"}).between("data", "binaryData")},
	"core.Container": {
		disjoint(collection{"volumeDevices", "name"}, collection{"volumeMounts", "name"}),
		disjoint(collection{"volumeDevices", "devicePath"}, collection{"volumeMounts", "mountPath"}),
	},
	"core.NodeSelectorRequirement": {existsTakesNo("values")},
	// A one-of keeps these two apart. The row is for those who lock one of them.
	"core.PersistentVolumeClaimSpec": {mend{needs: "dataSource", run: func(Object, Layer) {}}.between("dataSource", "dataSourceRef")},
	"core.PodSpec": {
		disjoint(collection{"initContainers", "name"}, collection{"containers", "name"}),
		mend{needs: "serviceAccount", run: followServiceAccount}.between("serviceAccountName", "serviceAccount"),
		{needs: "hostNetwork", run: dropStaleHostPorts},
	},
	"core.ResourceFieldSelector": {conflict(hasWrongDivisor, "divisor", "resource")},
	// The API server lays stringData over data.
	"core.Secret": {collection{name: "stringData"}.yields(collection{name: "data"}).between("data", "stringData")},
	"core.ServiceSpec": {
		mend{needs: "clusterIPs", run: alignClusterIPs}.between("clusterIP", "clusterIPs"),
		{needs: "ipFamilyPolicy", run: keepOneFamily},
		{needs: "type", run: fallBackToClusterIP},
	},
	"core.Toleration":                {existsTakesNo("value"), onlyIf("tolerationSeconds", "effect", "NoExecute")},
	"core.TopologySpreadConstraint":  {onlyIf("minDomains", "whenUnsatisfiable", "DoNotSchedule")},
	"core.TypedLocalObjectReference": {claimsHaveNoGroup},
	"core.TypedObjectReference":      {claimsHaveNoGroup},

	"meta.LabelSelectorRequirement": {existsTakesNo("values")},

	"networking.IngressClassParametersReference": {onlyIf("namespace", "scope", "Namespace")},
}

// onlyIf drops the base's field when the layer sets chooser to another value.
func onlyIf(field, chooser, value string) mend {
	return mend{needs: field, run: func(merged Object, layer Layer) {
		if merged.Text(chooser) != value && layer.Sets(chooser) && !layer.Sets(field) {
			merged.Clear(field)
		}
	}}
}

func existsTakesNo(values string) mend {
	return conflict(func(o Object) bool { return o.Text("operator") == "Exists" || o.Text("operator") == "DoesNotExist" }, values, "operator")
}

var claimsHaveNoGroup = mend{needs: "apiGroup", run: func(ref Object, layer Layer) {
	if ref.Text("kind") == "PersistentVolumeClaim" && ref.Text("apiGroup") != "" && layer.Sets("kind") && !layer.Sets("apiGroup") {
		ref.Clear("apiGroup")
		if !layer.Sets("namespace") {
			ref.Clear("namespace")
		}
	}
}}

func isZeroOrUnset(o Object, name string) bool { return strings.Trim(o.Text(name), "0%") == "" }

func standsStill(o Object) bool {
	return o.Sets("maxSurge") && isZeroOrUnset(o, "maxSurge") && isZeroOrUnset(o, "maxUnavailable")
}

func surgesAndStops(o Object) bool {
	return !isZeroOrUnset(o, "maxSurge") && !isZeroOrUnset(o, "maxUnavailable")
}

// hasWrongDivisor spots millicores beside memory, or megabytes beside CPU.
func hasWrongDivisor(o Object) bool {
	divisor, _ := Encode(o.get("divisor")) // what has no JSON form is no divisor either
	if divisor = strings.Trim(divisor, `"`); divisor == "0" || divisor == "1" || !o.Sets("resource") {
		return false
	}
	return (divisor == "1m") != strings.HasSuffix(o.Text("resource"), ".cpu")
}

// followServiceAccount lets the deprecated field win, which the API server
// ignores beside serviceAccountName.
func followServiceAccount(pod Object, layer Layer) {
	if name := pod.Text("serviceAccount"); name != "" && layer.Sets("serviceAccount") && !layer.Sets("serviceAccountName") && pod.Sets("serviceAccountName") {
		pod.SetText("serviceAccountName", name)
	}
}

// dropStaleHostPorts is for a port that the layer renumbers on the host's network,
// where a host port must equal the container's, and defaults to it.
func dropStaleHostPorts(pod Object, layer Layer) {
	const ports = "containers.ports"
	numbers, written := layer.Keys(ports, "containerPort"), layer.Keys(ports, "hostPort")
	for _, entry := range pod.entries(ports) {
		port := ObjectOf(entry)
		number, onHost := port.Text("containerPort"), port.Text("hostPort")
		if pod.Text("hostNetwork") == "true" && !isZeroOrUnset(port, "hostPort") && onHost != number && numbers.Has(number) && !written.Has(onHost) {
			port.Clear("hostPort")
		}
	}
}

func alignClusterIPs(service Object, layer Layer) {
	all := service.entries("clusterIPs")
	switch {
	case len(all) == 0 || textOf(all[0]) == service.Text("clusterIP") || layer.Sets("clusterIP") == layer.Sets("clusterIPs"):
	case layer.Sets("clusterIP"):
		service.Clear("clusterIPs")
	case service.Sets("clusterIP"):
		service.SetText("clusterIP", textOf(all[0]))
	}
}

func keepOneFamily(service Object, layer Layer) {
	for _, name := range []string{"ipFamilies", "clusterIPs"} {
		if len(service.entries(name)) > 1 && service.Text("ipFamilyPolicy") == "SingleStack" && layer.Sets("ipFamilyPolicy") && !layer.Sets(name) {
			service.set(name, unwrap(service.get(name)).Slice3(0, 1, 1))
		}
	}
}

// fallBackToClusterIP is for a layer that names no type, and so means the
// default, and that sets what the base's type forbids.
func fallBackToClusterIP(service Object, layer Layer) {
	var forbidden []string
	switch service.Text("type") {
	case "ExternalName":
		forbidden = []string{"clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"}
		if service.Sets("externalIPs") {
			forbidden = append(forbidden, "externalTrafficPolicy")
		}
	case "NodePort", "LoadBalancer":
		if service.Text("clusterIP") == "None" {
			forbidden = []string{"clusterIP"}
		}
	}
	if layer.Sets("type") || !slices.ContainsFunc(forbidden, layer.Sets) {
		return
	}
	var foreign []string
	for name, types := range serviceTypes {
		if !slices.Contains(types, "ClusterIP") {
			foreign = append(foreign, name)
		}
	}
	exposes := len(layer.Keys("ports", "nodePort").Delete("", "0")) > 0 || layer.Sets("externalTrafficPolicy") && !service.Sets("externalIPs")
	if exposes || slices.ContainsFunc(foreign, layer.Sets) {
		return // the layer is at odds with itself
	}
	service.Clear(foreign...)
	switchServiceType(service, "ClusterIP")
	service.SetText("type", "ClusterIP")
}

// switchServiceType covers the rules that depend on more than one field's presence.
func switchServiceType(service Object, to string) {
	if to == "NodePort" || to == "LoadBalancer" {
		if service.Text("clusterIP") == "None" {
			service.Clear("clusterIP", "clusterIPs")
		}
		return
	}
	if !service.Sets("externalIPs") {
		service.Clear("externalTrafficPolicy")
	}
	if ports := unwrap(service.get("ports")); ports.Kind() == reflect.Slice {
		// They are still the base's. A cycle in them is for the merge to report.
		if own, err := clone.Value(ports); err == nil {
			service.set("ports", own)
			for i := range own.Len() {
				ObjectOf(own.Index(i)).Clear("nodePort")
			}
		}
	}
}
