package crashtest

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
)

// testEmbeddedExamples puts the values that Vary gives embedded types into the objects that a controller
// would pass them on to. A value that the server rejected there would be a false alarm.
func testEmbeddedExamples(t *testing.T, cfg *rest.Config) {
	type object = map[string]any
	var rows []struct {
		Type    string
		Example object
	}
	expect.NoError(t, yaml.Unmarshal([]byte(read(t, "../../../../finalizer/crashtest/embedded.yaml")), &rows))
	unused := map[string]object{}
	for _, row := range rows {
		if len(row.Example) > 0 {
			unused[row.Type] = row.Example
		}
	}
	example := func(name string) object {
		defer delete(unused, name)
		return unused[name]
	}
	list := func(name string) []any { return []any{example(name)} }

	container, pod, selector := example("Container"), example("PodSpec"), example("LabelSelector")
	container["name"] = "second"
	container["ports"], container["env"], container["envFrom"] = list("ContainerPort"), list("EnvVar"), list("EnvFromSource")
	container["resources"], container["livenessProbe"] = example("ResourceRequirements"), example("Probe")
	container["lifecycle"], container["securityContext"] = example("Lifecycle"), example("SecurityContext")
	pod["containers"] = append(pod["containers"].([]any), container)
	pod["volumes"], pod["tolerations"], pod["hostAliases"] = list("Volume"), list("Toleration"), list("HostAlias")
	pod["affinity"], pod["dnsConfig"], pod["topologySpreadConstraints"] = example("Affinity"), example("PodDNSConfig"), list("TopologySpreadConstraint")

	c, err := client.New(cfg, client.Options{})
	expect.NoError(t, err)
	for _, fields := range []object{
		{"apiVersion": "apps/v1", "kind": "Deployment", "spec": object{"selector": selector, "strategy": example("DeploymentStrategy"),
			"template": object{"metadata": object{"labels": selector["matchLabels"]}, "spec": pod}}},
		{"apiVersion": "v1", "kind": "Service", "spec": object{"ports": list("ServicePort")}},
		{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "spec": example("PersistentVolumeClaimSpec")},
	} {
		obj := &unstructured.Unstructured{Object: fields}
		obj.SetName("a")
		obj.SetNamespace(metav1.NamespaceDefault)
		expect.NoError(t, c.Create(t.Context(), obj, client.DryRunAll, client.FieldValidation("Strict")))
	}
	if len(unused) > 0 {
		t.Errorf("these examples were not tried: %v", unused)
	}
}
