package overlay

import (
	"errors"
	"reflect"

	corev1 "k8s.io/api/core/v1"

	"github.com/safereconcile/safereconcile/merge/internal/clone"
	"github.com/safereconcile/safereconcile/merge/internal/layout"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

func containerList(n *plan.Node) typed[[]corev1.Container] {
	c := n.Elem
	rest, ok := remainder(c, "name", "image", "command", "args", "workingDir", "ports", "env", "resources",
		"volumeMounts", "livenessProbe", "readinessProbe", "startupProbe", "terminationMessagePath",
		"terminationMessagePolicy", "imagePullPolicy", "stdin", "stdinOnce", "tty")
	if !ok || !keyedBy(n, "name") {
		return nil
	}
	resourcesRest, ok := remainder(c.Field("resources").Node, "limits", "requests")
	ports, env := portList(c.Field("ports").Node), envList(c.Field("env").Node)
	mounts, probe := mountList(c.Field("volumeMounts").Node), probe(c.Field("livenessProbe").Node)
	if !ok || ports == nil || env == nil || mounts == nil || probe == nil {
		return nil
	}
	return (&typedList[corev1.Container]{
		node:     n,
		key:      func(c *corev1.Container) layout.Key { return layout.Key{Text: c.Name} },
		deepCopy: (*corev1.Container).DeepCopyInto,
		entry: func(dst, src *corev1.Container, trail *clone.Trail) error {
			dst.Name = src.Name
			override(&dst.Image, src.Image)
			override(&dst.WorkingDir, src.WorkingDir)
			override(&dst.TerminationMessagePath, src.TerminationMessagePath)
			override(&dst.TerminationMessagePolicy, src.TerminationMessagePolicy)
			override(&dst.ImagePullPolicy, src.ImagePullPolicy)
			override(&dst.Stdin, src.Stdin)
			override(&dst.StdinOnce, src.StdinOnce)
			override(&dst.TTY, src.TTY)
			overrideList(&dst.Command, src.Command)
			overrideList(&dst.Args, src.Args)
			mergeQuantities(&dst.Resources.Limits, &src.Resources.Limits)
			mergeQuantities(&dst.Resources.Requests, &src.Resources.Requests)
			return errors.Join(
				mergeRemainder(resourcesRest, &dst.Resources, &src.Resources, trail),
				ports(&dst.Ports, &src.Ports, trail),
				env(&dst.Env, &src.Env, trail),
				mounts(&dst.VolumeMounts, &src.VolumeMounts, trail),
				probe(&dst.LivenessProbe, &src.LivenessProbe, trail),
				probe(&dst.ReadinessProbe, &src.ReadinessProbe, trail),
				probe(&dst.StartupProbe, &src.StartupProbe, trail),
				mergeRemainder(rest, dst, src, trail),
			)
		},
	}).typed
}

// probe is fast for HTTP, the commonest handler, and leaves the others to the
// plan. It takes nil as unset, so it serves only fields of structs.
func probe(n *plan.Node) typed[*corev1.Probe] {
	rest, ok := remainder(n.Elem, "exec", "httpGet", "tcpSocket", "grpc", "initialDelaySeconds", "timeoutSeconds",
		"periodSeconds", "successThreshold", "failureThreshold", "terminationGracePeriodSeconds")
	if !ok {
		return nil
	}
	httpRest, ok := remainder(n.Elem.Field("httpGet").Node.Elem, "path", "port", "host", "scheme")
	if !ok {
		return nil
	}
	return func(dstPointer, srcPointer **corev1.Probe, trail *clone.Trail) error {
		src := *srcPointer
		if src == nil {
			*dstPointer = (*dstPointer).DeepCopy()
			return nil
		}
		if src.HTTPGet == nil || !onlyHTTP(src) || *dstPointer != nil && !onlyHTTP(*dstPointer) {
			return mergePointer(n, reflect.ValueOf(dstPointer).Elem(), reflect.ValueOf(srcPointer).Elem(), trail)
		}
		dst := shallow(*dstPointer)
		*dstPointer = dst
		override(&dst.InitialDelaySeconds, src.InitialDelaySeconds)
		override(&dst.TimeoutSeconds, src.TimeoutSeconds)
		override(&dst.PeriodSeconds, src.PeriodSeconds)
		override(&dst.SuccessThreshold, src.SuccessThreshold)
		override(&dst.FailureThreshold, src.FailureThreshold)
		overridePointer(&dst.TerminationGracePeriodSeconds, src.TerminationGracePeriodSeconds)

		get := shallow(dst.HTTPGet)
		dst.HTTPGet = get
		override(&get.Path, src.HTTPGet.Path)
		override(&get.Port, src.HTTPGet.Port)
		override(&get.Host, src.HTTPGet.Host)
		override(&get.Scheme, src.HTTPGet.Scheme)
		if err := mergeRemainder(httpRest, get, src.HTTPGet, trail); err != nil {
			return err
		}
		return mergeRemainder(rest, dst, src, trail)
	}
}

func onlyHTTP(p *corev1.Probe) bool { return p.ProbeHandler == corev1.ProbeHandler{HTTPGet: p.HTTPGet} }
