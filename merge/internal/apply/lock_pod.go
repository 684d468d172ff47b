package apply

import (
	"regexp"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

const securityContext = "securityContext"

var (
	containerLists = []string{"containers", "initContainers", "ephemeralContainers"}

	// overridable are the fields by which a container's security context overrides the pod's.
	overridable = []string{"runAsUser", "runAsGroup", "runAsNonRoot", "seLinuxOptions", "seccompProfile", "appArmorProfile", "windowsOptions"}

	// grantsPrivilege matches the JSON of a security context that no new container may copy.
	grantsPrivilege = regexp.MustCompile(`"(privileged|allowPrivilegeEscalation|hostProcess)":true|"runAsUser":0|"(Unconfined|Unmasked|spc_t)"|"add":\[("NET_BIND_SERVICE",|"([^N]|NET_[^B]))`)
)

// coversContainers reports whether a lock on one field of a pod concerns a list of its containers.
func coversContainers(locked, list string) bool {
	return slices.Contains(containerLists, list) && (locked == list || locked == "containers")
}

// below reports whether steps cover the field, and returns the steps that remain inside it.
// Steps cover a field if they lead into it, or if they end above it.
func below(steps fieldpath.Path, field string) (rest fieldpath.Path, covered bool) {
	if len(steps) == 0 {
		return nil, true
	}
	return steps[1:], steps[0].Name == field
}

// inPod checks the fields of a pod that would get around a lock on a security context or a mount.
func (c *lockChecker) inPod(s *schema.Schema, pod sides, steps fieldpath.Path) {
	for _, list := range containerLists {
		chosen, rest := allEntries, steps
		if coversContainers(steps[0].Name, list) {
			chosen, rest = cutEntries(steps[1:])
		} else if steps[0].Name != securityContext {
			continue
		}
		of := s.Child(list)
		for _, container := range c.pairEntries(of, pod.field(list), chosen, rest) {
			if inContext, covered := below(rest, securityContext); covered && container.is != nil {
				c.effectiveContext(of.Elem.Child(securityContext), pod.field(securityContext), container.field(securityContext), inContext)
			}
			// Changing a mount's volume would change what is mounted.
			if inMounts, covered := below(rest, "volumeMounts"); covered {
				mounts, inMount := cutEntries(inMounts)
				_, covered = below(inMount, "name")
				for i, mount := range container.was.Get("volumeMounts").Children() {
					if covered && selects(of.Elem.Child("volumeMounts"), mounts, mount, i) {
						c.volume(s, pod, mount.TextOf("name"))
					}
				}
			}
		}
	}
}

// volume checks the volume with the name, and that no added claim template takes its place.
func (c *lockChecker) volume(s *schema.Schema, pod sides, name string) {
	c.walk(s.Field("volumes"), pod.field("volumes"), fieldpath.Path{fieldpath.Match("name", name)})
	for _, claim := range c.pairEntries(s.Values, c.claims, fieldpath.Match("metadata.name", name), nil) {
		if claim.was == nil {
			c.report(claim, "set")
		}
	}
}

// dropRepeatsOfPodContext removes from the containers on both sides what they would inherit anyway.
func dropRepeatsOfPodContext(s *schema.Schema, pod sides) {
	for _, name := range overridable {
		f, own := s.Child(securityContext).Field(name), pod.field(securityContext).field(name)
		if own.was == nil || !sameMeaning(f, own.was, own.is) {
			continue
		}
		for _, list := range containerLists {
			for _, container := range slices.Concat(pod.was.Get(list).Children(), pod.is.Get(list).Children()) {
				if context := container.Get(securityContext); sameMeaning(f, own.was, context.Get(name)) {
					context.Delete(name)
				}
			}
		}
	}
}

// effectiveContext compares what a container runs with: its own value, or else the pod's.
func (c *lockChecker) effectiveContext(s *schema.Schema, pod, container sides, steps fieldpath.Path) {
	// A privileged container is bound by no profile and has every capability.
	c.walk(s.Field("privileged"), container.field("privileged"), nil)
	for _, name := range overridable {
		if rest, covered := below(steps, name); covered {
			own, effective := container.field(name), pod.field(name)
			if container.was.Has(name) {
				effective.was, effective.path = own.was, own.path
			}
			if container.is.Has(name) {
				effective.is, effective.path = own.is, own.path
			}
			c.walk(s.Field(name), effective, rest)
		}
	}
}

// modelOf returns a container of the base that an added container may be compared with, or nil.
// The two must agree on the locked part of the security context, and the base's context
// must grant no privilege.
func (c *lockChecker) modelOf(s *schema.Schema, baseList, added *tree.Node, steps fieldpath.Path) *tree.Node {
	if len(steps) == 0 || steps[0].Name != securityContext || !s.Is("core.Container") || !added.Has(securityContext) {
		return nil
	}
	for _, model := range slices.Concat(baseList.Children(), c.containers) {
		if model.Has(securityContext) && !differ(s, model, added, steps) {
			if text, err := model.Get(securityContext).JSON(); err == nil && !grantsPrivilege.Match(text) {
				return model
			}
		}
	}
	return nil
}
