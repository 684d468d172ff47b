// Package crd installs CustomResourceDefinitions from YAML files.
package crd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

const serveTimeout = time.Minute

var definitions = apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")

// Install applies the CRDs in every *.yaml file of fsys, at any depth, and
// waits until each can be discovered and listed. Other kinds of object are
// skipped, and finding no CRD at all is an error.
func Install(ctx context.Context, cfg *rest.Config, fsys fs.FS) error {
	manifests, err := read(fsys)
	if err != nil {
		return fmt.Errorf("crd: %w", err)
	}
	client, err := dynamic.NewForConfig(cfg)
	if err != nil {
		return fmt.Errorf("crd: %w", err)
	}
	disco, err := discovery.NewDiscoveryClientForConfig(cfg)
	if err != nil {
		return fmt.Errorf("crd: %w", err)
	}
	var resources []schema.GroupVersionResource
	for _, manifest := range manifests {
		served, err := apply(ctx, client, manifest)
		if err != nil {
			return fmt.Errorf("crd: applying %s: %w", manifest.GetName(), err)
		}
		resources = append(resources, served...)
	}
	for _, resource := range resources {
		var reason error
		err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, serveTimeout, true, func(ctx context.Context) (bool, error) {
			reason = checkServed(ctx, client, disco, resource)
			return reason == nil, nil
		})
		if err != nil {
			return fmt.Errorf("crd: waiting for %s: %w (last check: %v)", resource.GroupResource(), err, reason)
		}
	}
	return nil
}

func read(fsys fs.FS) ([]*unstructured.Unstructured, error) {
	var manifests []*unstructured.Unstructured
	err := fs.WalkDir(fsys, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || path.Ext(name) != ".yaml" {
			return err
		}
		data, err := fs.ReadFile(fsys, name)
		if err != nil {
			return err
		}
		for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(data)); ; {
			var manifest unstructured.Unstructured
			if err := decoder.Decode(&manifest.Object); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return fmt.Errorf("reading %s: %w", name, err)
			}
			if manifest.GetKind() == "CustomResourceDefinition" {
				manifests = append(manifests, &manifest)
			}
		}
	})
	if err == nil && len(manifests) == 0 {
		err = errors.New("no *.yaml file holds a CustomResourceDefinition")
	}
	return manifests, err
}

// apply returns the resources that the definition asks to have served.
func apply(ctx context.Context, client dynamic.Interface, manifest *unstructured.Unstructured) ([]schema.GroupVersionResource, error) {
	applied, err := client.Resource(definitions).Apply(ctx, manifest.GetName(), manifest,
		metav1.ApplyOptions{FieldManager: "safereconcile-examples", Force: true})
	if err != nil {
		return nil, err
	}
	var def apiextensionsv1.CustomResourceDefinition
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(applied.Object, &def); err != nil {
		return nil, err
	}
	var served []schema.GroupVersionResource
	for _, version := range def.Spec.Versions {
		if version.Served {
			served = append(served, schema.GroupVersionResource{Group: def.Spec.Group, Version: version.Name, Resource: def.Spec.Names.Plural})
		}
	}
	return served, nil
}

// checkServed asks what clients will ask, since discovery lags behind the Established condition.
func checkServed(ctx context.Context, client dynamic.Interface, disco *discovery.DiscoveryClient, resource schema.GroupVersionResource) error {
	// An error may concern another group, and then comes with partial results.
	_, lists, err := disco.ServerGroupsAndResources()
	discovered := slices.ContainsFunc(lists, func(list *metav1.APIResourceList) bool {
		return list.GroupVersion == resource.GroupVersion().String() &&
			slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource })
	})
	if !discovered {
		return errors.Join(errors.New("not in discovery"), err)
	}
	// Version "0" is answered by the watch cache, which refuses watches until it has filled.
	_, err = client.Resource(resource).List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	return err
}
