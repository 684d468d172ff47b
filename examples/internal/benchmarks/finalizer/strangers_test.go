package finalizer_test

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	ipam "github.com/safereconcile/safereconcile/examples/ipam/controller"
	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

// BenchmarkStrangers reports the bytes listed to delete one parent with no
// children, among 10,000 objects of the children's kind.
func BenchmarkStrangers(b *testing.B) {
	server, scheme := startServer(b), newScheme(b)
	cfg := server.Config()
	counted := count(cfg)
	c, err := cluster.New(cfg, func(o *cluster.Options) { o.Scheme = scheme })
	expect.NoError(b, err)
	strangers := make([]*ipam.Subnet, 10_000)
	for i := range strangers {
		strangers[i] = &ipam.Subnet{
			ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: fmt.Sprint("s", i)}, Spec: ipam.SubnetSpec{NetworkName: "other", Capacity: 4}}
	}
	forEach(b, strangers, func(s *ipam.Subnet) error { return c.GetClient().Create(b.Context(), s) })

	network := func(s *ipam.Subnet) string { return s.Spec.NetworkName }
	for by, link := range map[string]finalizer.Link[*ipam.Subnet]{
		"field": {ParentName: network},
		"owner": {Owner: schema.GroupKind{Group: "ipam.example.com", Kind: "Network"}},
		"field and selector": {ParentName: network, Selector: func(parent metav1.Object) (labels.Set, fields.Set) {
			return labels.Set{"network": parent.GetName()}, nil
		}},
	} {
		b.Run(by, func(b *testing.B) {
			link.Policy = finalizer.Block
			networks, subnets := ctrlruntime.Store(c, &ipam.Network{}), ctrlruntime.Store(c, &ipam.Subnet{})
			for b.Loop() {
				fin, err := finalizer.New(name, networks, finalizer.Relate(networks, subnets, link).WaitForChildren())
				expect.NoError(b, err)
				parent := fin.Preset(&ipam.Network{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "lab"}})
				expect.NoError(b, c.GetClient().Create(b.Context(), parent))
				expect.NoError(b, c.GetClient().Delete(b.Context(), parent))
				expect.NoError(b, c.GetAPIReader().Get(b.Context(), client.ObjectKeyFromObject(parent), parent))
				parent, _, err = fin.Reconcile(b.Context(), parent)
				expect.NoError(b, err)
				expect.NoError(b, expect.That(len(parent.Finalizers) == 0, "the parent is stuck"))
			}
			b.ReportMetric(float64(counted().listed)/float64(b.N), "B-listed/op")
		})
	}
}
