package provider

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// CertificatesAnnotation makes a Service's ports terminate HTTPS. Its value is a
// comma-separated list of numeric certificate ids.
const CertificatesAnnotation = "loadbalancer.example.com/certificates"

func parseCertificates(annotation string) ([]*hcloud.Certificate, error) {
	if annotation == "" {
		return nil, nil
	}
	var certificates []*hcloud.Certificate
	for field := range strings.SplitSeq(annotation, ",") {
		id, err := strconv.ParseInt(strings.TrimSpace(field), 10, 64)
		if err != nil {
			return nil, fmt.Errorf("annotation %s: %.40q is not a numeric certificate id", CertificatesAnnotation, field)
		}
		certificates = append(certificates, &hcloud.Certificate{ID: id})
	}
	return certificates, nil
}

// syncPorts makes lb listen on ports and no others. One that differs is replaced.
func (b *Balancers) syncPorts(ctx context.Context, lb *hcloud.LoadBalancer, ports []corev1.ServicePort, certificates []*hcloud.Certificate) error {
	missing := map[int]int{} // node ports by listen port
	for _, port := range ports {
		if port.Protocol != "" && port.Protocol != corev1.ProtocolTCP {
			return fmt.Errorf("port %d: only TCP is supported, not %s", port.Port, port.Protocol)
		}
		missing[int(port.Port)] = int(port.NodePort)
	}
	sameID := func(a, b *hcloud.Certificate) bool { return a.ID == b.ID }
	for _, have := range lb.Services {
		nodePort, wanted := missing[have.ListenPort]
		if wanted && nodePort == have.DestinationPort && slices.EqualFunc(have.HTTP.Certificates, certificates, sameID) {
			delete(missing, have.ListenPort)
			continue
		}
		action, _, err := b.client.LoadBalancer.DeleteService(ctx, lb, have.ListenPort)
		if err := b.await(ctx, action, err); err != nil {
			return fmt.Errorf("removing port %d: %w", have.ListenPort, err)
		}
	}
	for port, nodePort := range missing {
		opts := hcloud.LoadBalancerAddServiceOpts{Protocol: hcloud.LoadBalancerServiceProtocolTCP, ListenPort: &port, DestinationPort: &nodePort}
		if len(certificates) > 0 {
			opts.Protocol = hcloud.LoadBalancerServiceProtocolHTTPS
			opts.HTTP = &hcloud.LoadBalancerAddServiceOptsHTTP{Certificates: certificates}
		}
		action, _, err := b.client.LoadBalancer.AddService(ctx, lb, opts)
		if err := b.await(ctx, action, err); err != nil {
			return fmt.Errorf("adding port %d: %w", port, err)
		}
	}
	return nil
}

// syncTargets makes lb send traffic to the internal addresses of nodes and no others.
func (b *Balancers) syncTargets(ctx context.Context, lb *hcloud.LoadBalancer, nodes []*corev1.Node) error {
	want, have := sets.New[string](), sets.New[string]()
	for _, node := range nodes {
		for _, address := range node.Status.Addresses {
			if ip := net.ParseIP(address.Address); ip != nil && address.Type == corev1.NodeInternalIP {
				want.Insert(ip.String())
			}
		}
	}
	for _, target := range lb.Targets {
		if target.IP != nil {
			have.Insert(target.IP.IP)
		}
	}
	for address := range want.Difference(have) {
		action, _, err := b.client.LoadBalancer.AddIPTarget(ctx, lb, hcloud.LoadBalancerAddIPTargetOpts{IP: net.ParseIP(address)})
		if err := b.await(ctx, action, err); err != nil {
			return fmt.Errorf("adding target %s: %w", address, err)
		}
	}
	for address := range have.Difference(want) {
		action, _, err := b.client.LoadBalancer.RemoveIPTarget(ctx, lb, net.ParseIP(address))
		if err := b.await(ctx, action, err); err != nil {
			return fmt.Errorf("removing target %s: %w", address, err)
		}
	}
	return nil
}
