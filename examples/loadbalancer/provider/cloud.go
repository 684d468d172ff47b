// Package provider is a small cloud provider on the hcloud-go SDK. Each Service
// of type LoadBalancer gets a load balancer and a spare floating IP.
package provider

import (
	"context"
	"fmt"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/controllers/service"
	"k8s.io/component-base/featuregate"
	controllermetrics "k8s.io/component-base/metrics/prometheus/controllers"

	"github.com/safereconcile/safereconcile/safe/loadbalancer"
)

// Cloud is a cloudprovider.Interface that offers load balancers only.
type Cloud struct {
	Balancers cloudprovider.LoadBalancer
}

// LoadBalancer is where the provider is protected: a panic in Balancers becomes
// a Warning Event on the Service that caused it.
func (c Cloud) LoadBalancer() (cloudprovider.LoadBalancer, bool) {
	return loadbalancer.Wrap(c.Balancers), true
}

func (Cloud) Initialize(cloudprovider.ControllerClientBuilder, <-chan struct{}) {}

func (Cloud) Instances() (cloudprovider.Instances, bool)     { return nil, false }
func (Cloud) InstancesV2() (cloudprovider.InstancesV2, bool) { return nil, false }
func (Cloud) Zones() (cloudprovider.Zones, bool)             { return nil, false }
func (Cloud) Clusters() (cloudprovider.Clusters, bool)       { return nil, false }
func (Cloud) Routes() (cloudprovider.Routes, bool)           { return nil, false }
func (Cloud) ProviderName() string                           { return "example" }
func (Cloud) HasClusterID() bool                             { return true }

// Run runs cloud-provider's service controller until ctx ends. A full cloud
// controller manager starts it for you.
func Run(ctx context.Context, client kubernetes.Interface, cloud cloudprovider.Interface) error {
	const workers = 4
	factory := informers.NewSharedInformerFactory(client, 0)
	core := factory.Core().V1()
	controller, err := service.New(cloud, client, core.Services(), core.Nodes(), "kubernetes", featuregate.NewFeatureGate())
	if err != nil {
		return fmt.Errorf("creating the service controller: %w", err)
	}
	// Not deferred: Shutdown waits for ctx to end, which would stall a panic.
	factory.Start(ctx.Done())
	controller.Run(ctx, workers, controllermetrics.NewControllerManagerMetrics("example"))
	factory.Shutdown()
	return nil
}
