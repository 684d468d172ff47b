package overlay

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/safereconcile/safereconcile/merge/internal/clone"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// These two structs have dozens of fields, most of them empty. The scalars and
// string maps are taken here, and the rest is left to the plan.

func objectMeta(n *plan.Node) typed[metav1.ObjectMeta] {
	rest, ok := remainder(n, "name", "generateName", "namespace", "uid", "resourceVersion", "generation",
		"deletionGracePeriodSeconds", "labels", "annotations")
	if !ok {
		return nil
	}
	return func(dst, src *metav1.ObjectMeta, trail *clone.Trail) error {
		override(&dst.Name, src.Name)
		override(&dst.GenerateName, src.GenerateName)
		override(&dst.Namespace, src.Namespace)
		override(&dst.UID, src.UID)
		override(&dst.ResourceVersion, src.ResourceVersion)
		override(&dst.Generation, src.Generation)
		overridePointer(&dst.DeletionGracePeriodSeconds, src.DeletionGracePeriodSeconds)
		mergeStrings(&dst.Labels, &src.Labels)
		mergeStrings(&dst.Annotations, &src.Annotations)
		return mergeRemainder(rest, dst, src, trail)
	}
}

func podSpec(n *plan.Node) typed[corev1.PodSpec] {
	rest, ok := remainder(n, "restartPolicy", "dnsPolicy", "serviceAccountName", "nodeName", "hostname", "subdomain",
		"schedulerName", "priorityClassName", "hostNetwork", "hostPID", "hostIPC", "terminationGracePeriodSeconds",
		"activeDeadlineSeconds", "automountServiceAccountToken", "shareProcessNamespace", "priority", "runtimeClassName",
		"enableServiceLinks", "preemptionPolicy", "setHostnameAsFQDN", "hostUsers", "nodeSelector")
	if !ok {
		return nil
	}
	return func(dst, src *corev1.PodSpec, trail *clone.Trail) error {
		override(&dst.RestartPolicy, src.RestartPolicy)
		override(&dst.DNSPolicy, src.DNSPolicy)
		override(&dst.ServiceAccountName, src.ServiceAccountName)
		override(&dst.NodeName, src.NodeName)
		override(&dst.Hostname, src.Hostname)
		override(&dst.Subdomain, src.Subdomain)
		override(&dst.SchedulerName, src.SchedulerName)
		override(&dst.PriorityClassName, src.PriorityClassName)
		override(&dst.HostNetwork, src.HostNetwork)
		override(&dst.HostPID, src.HostPID)
		override(&dst.HostIPC, src.HostIPC)
		overridePointer(&dst.TerminationGracePeriodSeconds, src.TerminationGracePeriodSeconds)
		overridePointer(&dst.ActiveDeadlineSeconds, src.ActiveDeadlineSeconds)
		overridePointer(&dst.AutomountServiceAccountToken, src.AutomountServiceAccountToken)
		overridePointer(&dst.ShareProcessNamespace, src.ShareProcessNamespace)
		overridePointer(&dst.Priority, src.Priority)
		overridePointer(&dst.RuntimeClassName, src.RuntimeClassName)
		overridePointer(&dst.EnableServiceLinks, src.EnableServiceLinks)
		overridePointer(&dst.PreemptionPolicy, src.PreemptionPolicy)
		overridePointer(&dst.SetHostnameAsFQDN, src.SetHostnameAsFQDN)
		overridePointer(&dst.HostUsers, src.HostUsers)
		mergeStrings(&dst.NodeSelector, &src.NodeSelector)
		return mergeRemainder(rest, dst, src, trail)
	}
}
