package loadbalancer_test

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/safereconcile/safereconcile/safe/loadbalancer"
)

// provider stands for your cloudprovider.LoadBalancer.
type provider struct{ loadbalancer.Interface }

func (provider) EnsureLoadBalancer(_ context.Context, _ string, service *corev1.Service, _ []*corev1.Node) (*corev1.LoadBalancerStatus, error) {
	return &corev1.LoadBalancerStatus{Ingress: []corev1.LoadBalancerIngress{{IP: service.Spec.ExternalIPs[0]}}}, nil
}

func ExampleWrap() {
	lb := loadbalancer.Wrap(provider{})

	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"}}
	_, err := lb.EnsureLoadBalancer(context.Background(), "prod", service, nil)

	what, _, _ := strings.Cut(err.Error(), " at ") // the function, file and line follow
	fmt.Println(what)
	// Output: safe: panic in EnsureLoadBalancer for default/web: "runtime error: index out of range [0] with length 0"
}
