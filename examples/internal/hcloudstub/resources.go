package hcloudstub

import (
	"net/http"
	"slices"

	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"
	"k8s.io/utils/ptr"
)

func (a *API) routeLoadBalancers() {
	nameOf := func(lb *schema.LoadBalancer) string { return lb.Name }
	route(a, "GET /load_balancers", func(r *http.Request, _ noBody) any {
		return schema.LoadBalancerListResponse{LoadBalancers: named(a.balancers, r.URL.Query().Get("name"), nameOf)}
	})
	route(a, "POST /load_balancers", func(_ *http.Request, req schema.LoadBalancerCreateRequest) any {
		if len(named(a.balancers, req.Name, nameOf)) > 0 {
			return nameTaken
		}
		lb := &schema.LoadBalancer{Name: req.Name}
		lb.ID, lb.PublicNet.IPv4.IP = a.allocate()
		a.balancers[lb.ID] = lb
		return schema.LoadBalancerCreateResponse{LoadBalancer: *lb, Action: succeeded.Action}
	})
	routeItem(a, "PUT /load_balancers/{id}", a.balancers, func(lb *schema.LoadBalancer, req schema.LoadBalancerUpdateRequest) any {
		lb.Labels = ptr.Deref(req.Labels, lb.Labels)
		return schema.LoadBalancerUpdateResponse{LoadBalancer: *lb}
	})
	routeItem(a, "DELETE /load_balancers/{id}", a.balancers, func(lb *schema.LoadBalancer, _ noBody) any {
		delete(a.balancers, lb.ID)
		return succeeded
	})
	const actions = "POST /load_balancers/{id}/actions/"
	routeItem(a, actions+"add_service", a.balancers, addService)
	routeItem(a, actions+"delete_service", a.balancers, deleteService)
	routeItem(a, actions+"add_target", a.balancers, addTarget)
	routeItem(a, actions+"remove_target", a.balancers, removeTarget)
}

func addService(lb *schema.LoadBalancer, req schema.LoadBalancerActionAddServiceRequest) any {
	service := schema.LoadBalancerService{
		Protocol:        req.Protocol,
		ListenPort:      ptr.Deref(req.ListenPort, 0),
		DestinationPort: ptr.Deref(req.DestinationPort, 0),
	}
	if slices.ContainsFunc(lb.Services, listensOn(service.ListenPort)) {
		return invalid("the port is in use")
	}
	if req.HTTP != nil {
		service.HTTP = &schema.LoadBalancerServiceHTTP{Certificates: ptr.Deref(req.HTTP.Certificates, nil)}
	}
	lb.Services = append(lb.Services, service)
	return succeeded
}

func deleteService(lb *schema.LoadBalancer, req schema.LoadBalancerDeleteServiceRequest) any {
	lb.Services = slices.DeleteFunc(lb.Services, listensOn(req.ListenPort))
	return succeeded
}

func listensOn(port int) func(schema.LoadBalancerService) bool {
	return func(s schema.LoadBalancerService) bool { return s.ListenPort == port }
}

func addTarget(lb *schema.LoadBalancer, req schema.LoadBalancerActionAddTargetRequest) any {
	if req.IP == nil || slices.ContainsFunc(lb.Targets, hasAddress(req.IP.IP)) {
		return invalid("the target must be a new IP address")
	}
	lb.Targets = append(lb.Targets, schema.LoadBalancerTarget{Type: req.Type, IP: &schema.LoadBalancerTargetIP{IP: req.IP.IP}})
	return succeeded
}

func removeTarget(lb *schema.LoadBalancer, req schema.LoadBalancerActionRemoveTargetRequest) any {
	if req.IP == nil {
		return invalid("the target must be an IP address")
	}
	lb.Targets = slices.DeleteFunc(lb.Targets, hasAddress(req.IP.IP))
	return succeeded
}

func hasAddress(address string) func(schema.LoadBalancerTarget) bool {
	return func(t schema.LoadBalancerTarget) bool { return t.IP.IP == address }
}

func (a *API) routeFloatingIPs() {
	nameOf := func(ip *schema.FloatingIP) string { return ip.Name }
	route(a, "GET /floating_ips", func(r *http.Request, _ noBody) any {
		return schema.FloatingIPListResponse{FloatingIPs: named(a.floatingIPs, r.URL.Query().Get("name"), nameOf)}
	})
	route(a, "POST /floating_ips", func(_ *http.Request, req schema.FloatingIPCreateRequest) any {
		ip := &schema.FloatingIP{Name: ptr.Deref(req.Name, ""), Type: req.Type}
		if len(named(a.floatingIPs, ip.Name, nameOf)) > 0 {
			return nameTaken
		}
		ip.ID, ip.IP = a.allocate()
		a.floatingIPs[ip.ID] = ip
		return schema.FloatingIPCreateResponse{FloatingIP: *ip}
	})
	routeItem(a, "DELETE /floating_ips/{id}", a.floatingIPs, func(ip *schema.FloatingIP, _ noBody) any {
		delete(a.floatingIPs, ip.ID)
		return struct{}{}
	})
}
