package crashtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/utils/ptr"
)

const requestTimeout = time.Minute

// server is the sweep's own access to the API server, which no fault touches.
type server struct {
	ctx    context.Context
	config *rest.Config // The controller's config is a copy of this one.
	client dynamic.Interface
	mapper meta.RESTMapper
	// kindsToClean starts as all the kinds that a namespace can hold. The first run drops those that it does not find.
	kindsToClean map[schema.GroupVersionResource]struct{}
}

type object struct {
	ref
	*unstructured.Unstructured
}

func newServer(cfg *rest.Config, remote bool) (*server, error) {
	address, _, err := rest.DefaultServerUrlFor(cfg)
	if err != nil {
		return nil, err
	}
	if host := address.Hostname(); !remote && !strings.EqualFold(host, "localhost") && !net.ParseIP(host).IsLoopback() {
		return nil, fmt.Errorf("the server %s is not on loopback, and a sweep creates and deletes objects; "+
			"if that cluster is only for tests, add WithRemoteServer", address.Host)
	}
	s := &server{ctx: context.Background(), config: rest.CopyConfig(cfg)}
	s.config.QPS, s.config.RateLimiter = -1, nil // A controller that waits for its limiter looks finished.
	own := rest.CopyConfig(s.config)
	own.WarningHandler, own.Timeout = rest.NoWarnings{}, requestTimeout
	disco, err := discovery.NewDiscoveryClientForConfig(own)
	if err != nil {
		return nil, err
	}
	cached := memory.NewMemCacheClient(disco)
	lists, err := cached.ServerPreferredNamespacedResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, fmt.Errorf("reaching the server: %w", err)
	}
	s.mapper, s.client = restmapper.NewDeferredDiscoveryRESTMapper(cached), dynamic.NewForConfigOrDie(own)
	s.kindsToClean, err = discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, lists))
	return s, err
}

func (s *server) resource(at ref) dynamic.ResourceInterface {
	return s.client.Resource(at.resource).Namespace(at.namespace)
}

// locate returns the address of an object, without the namespace if its kind has none.
func (s *server) locate(kind schema.GroupVersionKind, namespace, name string) (ref, error) {
	mapping, err := s.mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return ref{}, fmt.Errorf("%w; install its CRD first", err)
	}
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		namespace = ""
	} else if namespace == "" {
		return ref{}, errors.New("that kind needs a namespace")
	}
	return ref{mapping.Resource, namespace, name}, nil
}

// read returns the objects at the addresses. With an error it still returns all that it could read.
func (s *server) read(refs ...ref) (objects []object, errs error) {
	for _, at := range refs {
		if at.name != "" {
			obj, err := s.resource(at).Get(s.ctx, at.name, metav1.GetOptions{})
			if errs = errors.Join(errs, ignoreNotFound(err)); err == nil {
				objects = append(objects, object{at, obj})
			}
			continue
		}
		list, err := s.resource(at).List(s.ctx, metav1.ListOptions{})
		if errs = errors.Join(errs, ignoreNotFound(err)); err == nil {
			for _, obj := range list.Items {
				objects = append(objects, object{ref{at.resource, at.namespace, obj.GetName()}, &obj})
			}
		}
	}
	return objects, errs
}

// currentVersion returns the server's latest resourceVersion, which is the same for every resource.
func (s *server) currentVersion(at ref) string {
	list, err := s.resource(at).List(s.ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return "unknown" // The controller's lists will fail, and with them the run.
	}
	return list.GetResourceVersion()
}

func namespaceObject(name string) object {
	return object{ref{schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}, "", name},
		&unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Namespace", "metadata": map[string]any{"name": name}}}}
}

// remove deletes an object at once, whatever its finalizers.
func (s *server) remove(obj object) error {
	client, options := s.resource(obj.ref), inBackground()
	options.GracePeriodSeconds = ptr.To[int64](0)
	err := client.Delete(s.ctx, obj.name, options)
	if (err == nil || apierrors.IsConflict(err)) && obj.is("namespaces") { // envtest has no namespace controller to do this.
		_, err = client.Update(s.ctx, namespaceObject(obj.name).Unstructured, metav1.UpdateOptions{}, "finalize")
	} else if err == nil && len(obj.GetFinalizers()) > 0 {
		_, err = client.Patch(s.ctx, obj.name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	}
	return ignoreNotFound(err)
}

func inBackground() metav1.DeleteOptions {
	return metav1.DeleteOptions{PropagationPolicy: ptr.To(metav1.DeletePropagationBackground)}
}

// rejects reports whether the server has judged a request, and would refuse it again.
func rejects(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err)
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
