package main

import (
	"context"
	"errors"
	"fmt"

	"dario.cat/mergo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/merge"
)

const (
	baseSize     = "1Gi"
	overrideSize = "500M"

	installationManifest = `
apiVersion: incidents.example.com/v1alpha1
kind: Installation
metadata: {name: analytics}
spec:
  base:
    name: data
    sizeLimit: ` + baseSize + `
    resources: {requests: {storage: ` + baseSize + `}}
  override:
    name: data
    sizeLimit: ` + overrideSize + `
    resources: {requests: {storage: ` + overrideSize + `}}
`
)

var installations = schema.GroupVersionResource{Group: "incidents.example.com", Version: "v1alpha1", Resource: "installations"}

// A volumeTemplate has one Quantity in a field and one in a map, because mergo
// treats them differently.
type volumeTemplate struct {
	Name      string                            `json:"name"`
	SizeLimit resource.Quantity                 `json:"sizeLimit"`
	Resources corev1.VolumeResourceRequirements `json:"resources"`
}

func (v volumeTemplate) sizes() string {
	return fmt.Sprintf("sizeLimit %v, requests.storage %v", &v.SizeLimit, v.Resources.Requests.Storage())
}

// overridden compares the amount and the notation, which a merge could mix.
func (v volumeTemplate) overridden() bool {
	want := resource.MustParse(overrideSize)
	whole := func(q resource.Quantity) bool {
		return q.Equal(want) && q.Format == want.Format && q.String() == overrideSize
	}
	return whole(v.SizeLimit) && whole(*v.Resources.Requests.Storage())
}

type mergeFunc func(base, override volumeTemplate) (volumeTemplate, error)

func overlayWhole(base, override volumeTemplate) (volumeTemplate, error) {
	return merge.Overlay(base, override)
}

func overlayWithMergo(base, override volumeTemplate) (volumeTemplate, error) {
	err := mergo.Merge(&base, override, mergo.WithOverride)
	return base, err
}

func templateMerge(overlay mergeFunc) incident {
	return incident{
		title:   "A template merge hits an unexported field",
		setting: onAPIServer,
		without: func(_ context.Context, s *transcript) error {
			volume, err := sampleVolume(overlayWithMergo)
			if err != nil {
				return err
			}
			s.say(without, "mergo lays %s over %s: %s", overrideSize, baseSize, volume.sizes())
			if volume.overridden() {
				s.say(without, "it lost nothing, which was not expected")
			} else {
				s.say(without, "an override is lost, and there is no error")
			}
			return nil
		},
		with: func(ctx context.Context, s *transcript) error {
			volume, err := sampleVolume(overlay)
			if err != nil {
				return err
			}
			if err := require(volume.overridden(), "the merge gave %s", volume.sizes()); err != nil {
				return err
			}
			s.say("with merge", "the override wins, whole: %s", volume.sizes())
			return cleanUpUnderDeletedCRD(ctx, s, overlay)
		},
	}
}

func sampleInstallation() (*unstructured.Unstructured, error) {
	installation := &unstructured.Unstructured{}
	return installation, yaml.Unmarshal([]byte(installationManifest), installation)
}

func sampleVolume(overlay mergeFunc) (volumeTemplate, error) {
	installation, err := sampleInstallation()
	if err != nil {
		return volumeTemplate{}, err
	}
	return volumeOf(installation, overlay)
}

func volumeOf(installation *unstructured.Unstructured, overlay mergeFunc) (volumeTemplate, error) {
	var typed struct {
		Spec struct {
			Base     volumeTemplate `json:"base"`
			Override volumeTemplate `json:"override"`
		} `json:"spec"`
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(installation.Object, &typed); err != nil {
		return volumeTemplate{}, err
	}
	return overlay(typed.Spec.Base, typed.Spec.Override)
}

// cleanUpUnderDeletedCRD deletes only the CRD. The server then deletes the
// Installation, whose cleanup merges the templates to learn what to remove.
func cleanUpUnderDeletedCRD(ctx context.Context, s *transcript, overlay mergeFunc) error {
	server, err := s.server.get(ctx)
	if err != nil {
		return err
	}
	objects := dynamic.NewForConfigOrDie(server.Config()).Resource(installations)
	crds := apiextensionsclient.NewForConfigOrDie(server.Config()).CustomResourceDefinitions()
	crdName := installations.GroupResource().String()

	provisioned := map[string]bool{} // Volumes outside the cluster, by name.
	var removed volumeTemplate
	var crdWasTerminating bool
	fin, err := finalizer.New("incidents.example.com/cleanup", finalizer.DynamicStore(objects),
		finalizer.Step("remove-volume", func(ctx context.Context, installation *unstructured.Unstructured) error {
			crd, err := crds.Get(ctx, crdName, metav1.GetOptions{})
			if err != nil {
				return err
			}
			crdWasTerminating = apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Terminating)
			if removed, err = volumeOf(installation, overlay); err != nil {
				return err
			}
			delete(provisioned, removed.Name)
			return nil
		}))
	if err != nil {
		return err
	}

	installation, err := sampleInstallation()
	if err != nil {
		return err
	}
	inNamespace := objects.Namespace(metav1.NamespaceDefault)
	if installation, err = inNamespace.Create(ctx, installation, metav1.CreateOptions{}); err != nil {
		return err
	}
	if _, result, err := fin.Reconcile(ctx, installation); err != nil || !result.Proceed {
		return errors.Join(errors.New("the finalizer was not stored"), err)
	}
	volume, err := volumeOf(installation, overlay)
	if err != nil {
		return err
	}
	provisioned[volume.Name] = true

	if err := crds.Delete(ctx, crdName, metav1.DeleteOptions{}); err != nil {
		return err
	}
	if err := eventually(ctx, func() error {
		current, reconcileErr := inNamespace.Get(ctx, installation.GetName(), metav1.GetOptions{})
		if reconcileErr == nil {
			_, _, reconcileErr = fin.Reconcile(ctx, current)
		}
		_, err := crds.Get(ctx, crdName, metav1.GetOptions{})
		return require(apierrors.IsNotFound(err), "the CRD is still there; the last reconcile returned %v", reconcileErr)
	}); err != nil {
		return err
	}
	if err := errors.Join(
		require(crdWasTerminating, "no cleanup ran while the CRD was being deleted"),
		require(removed.overridden(), "the cleanup's merge gave %s", removed.sizes()),
		require(len(provisioned) == 0, "the volume %s leaked", volume.Name),
	); err != nil {
		return err
	}
	s.say("with finalizer", "cleanup removes the %v volume while its CRD is being deleted; the CRD goes", &removed.SizeLimit)
	return nil
}
