package overlay

import (
	"reflect"

	corev1 "k8s.io/api/core/v1"

	"github.com/safereconcile/safereconcile/merge/internal/clone"
	"github.com/safereconcile/safereconcile/merge/internal/layout"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// volumeList spares the commonest volumes a walk over thirty empty sources.
func volumeList(n *plan.Node) typed[[]corev1.Volume] {
	volume := n.Elem
	onlyNameAndSources := len(volume.OneOfs) == 1 && len(volume.OneOfs[0].Members) == len(volume.Fields)-1
	if !onlyNameAndSources || !keyedBy(n, "name") {
		return nil
	}
	sources := []soleSource{
		sole(volume, "configMap", func(v *corev1.VolumeSource) **corev1.ConfigMapVolumeSource { return &v.ConfigMap }),
		sole(volume, "emptyDir", func(v *corev1.VolumeSource) **corev1.EmptyDirVolumeSource { return &v.EmptyDir }),
		sole(volume, "secret", func(v *corev1.VolumeSource) **corev1.SecretVolumeSource { return &v.Secret }),
		sole(volume, "persistentVolumeClaim", func(v *corev1.VolumeSource) **corev1.PersistentVolumeClaimVolumeSource {
			return &v.PersistentVolumeClaim
		}),
	}
	return (&typedList[corev1.Volume]{
		node:     n,
		key:      func(v *corev1.Volume) layout.Key { return layout.Key{Text: v.Name} },
		deepCopy: (*corev1.Volume).DeepCopyInto,
		entry: func(dst, src *corev1.Volume, trail *clone.Trail) error {
			dst.Name = src.Name
			for _, source := range sources {
				if done, err := source(&dst.VolumeSource, &src.VolumeSource, trail); done {
					return err
				}
			}
			return general(volume, dst, src, trail)
		},
	}).typed
}

// soleSource merges src if it sets one certain source, and neither side another.
type soleSource func(dst, src *corev1.VolumeSource, trail *clone.Trail) (done bool, err error)

func sole[S any](volume *plan.Node, name string, member func(*corev1.VolumeSource) **S) soleSource {
	n := volume.Field(name).Node
	return func(dst, src *corev1.VolumeSource, trail *clone.Trail) (bool, error) {
		if *member(src) == nil {
			return false, nil
		}
		// The test for other sources borrows dst, which is on the heap already.
		base, alone := *dst, true
		for _, side := range [...]*corev1.VolumeSource{&base, src} {
			*dst = *side
			*member(dst) = nil
			alone = alone && reflect.ValueOf(dst).Elem().IsZero()
		}
		if *dst = base; !alone {
			return false, nil
		}
		return true, general(n, member(dst), member(src), trail)
	}
}
