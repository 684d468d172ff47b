package provider

import (
	"context"
	"maps"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
)

// Tagger is the tag client. It keeps tags in a load balancer's labels.
type Tagger struct {
	balancers *hcloud.LoadBalancerClient
}

// NewTagger returns a Tagger that works through client.
func NewTagger(client *hcloud.Client) *Tagger {
	return &Tagger{balancers: &client.LoadBalancer}
}

// Set replaces the tags of the named load balancer, if it exists.
func (t *Tagger) Set(ctx context.Context, name string, tags map[string]string) error {
	lb, _, err := t.balancers.GetByName(ctx, name)
	if err != nil || lb == nil || maps.Equal(lb.Labels, tags) {
		return err
	}
	labels := map[string]string{} // nil would mean "unchanged"
	maps.Copy(labels, tags)
	_, _, err = t.balancers.Update(ctx, lb, hcloud.LoadBalancerUpdateOpts{Labels: labels})
	return err
}
