package embedded

import (
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/trace/noop"
	"k8s.io/apiextensions-apiserver/pkg/apiserver"
	"k8s.io/apiextensions-apiserver/pkg/cmd/server/options"
	generatedopenapi "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"
	"k8s.io/apiserver/pkg/authentication/user"
	openapinamer "k8s.io/apiserver/pkg/endpoints/openapi"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/util/openapi"
	"k8s.io/apiserver/pkg/util/webhook"

	"github.com/safereconcile/safereconcile/examples/internal/access"
)

func newAPIServer(listener net.Listener, etcdURL string, creds *access.Credentials) (*genericapiserver.GenericAPIServer, error) {
	opts := newOptions(listener, etcdURL, creds)
	if err := errors.Join(opts.Complete(), opts.Validate()); err != nil {
		return nil, err
	}
	// opts.Config would do the next steps, but insists on a cluster to list Services in.
	generic := genericapiserver.NewRecommendedConfig(apiserver.Codecs)
	if err := opts.ServerRunOptions.ApplyTo(&generic.Config); err != nil {
		return nil, err
	}
	if err := opts.RecommendedOptions.ApplyTo(generic); err != nil {
		return nil, err
	}
	generic.MergedResourceConfig = apiserver.DefaultAPIResourceConfigSource()
	generic.AdmissionControl = admission.NewChainHandler()
	generic.Authentication.Authenticator = authenticatorfactory.NewFromTokens(map[string]*user.DefaultInfo{
		creds.Token: {Name: "admin", Groups: []string{user.SystemPrivilegedGroup, user.AllAuthenticated}},
	}, nil)

	// kubectl reads OpenAPI before it validates or explains anything.
	definitions := openapi.GetOpenAPIDefinitionsWithoutDisabledFeatures(generatedopenapi.GetOpenAPIDefinitions)
	namer := openapinamer.NewDefinitionNamer(apiserver.Scheme)
	generic.OpenAPIConfig = genericapiserver.DefaultOpenAPIConfig(definitions, namer)
	generic.OpenAPIV3Config = genericapiserver.DefaultOpenAPIV3Config(definitions, namer)

	shim := &rootDiscovery{}
	generic.BuildHandlerChainFunc = func(api http.Handler, c *genericapiserver.Config) http.Handler {
		return genericapiserver.DefaultBuildHandlerChain(shim.before(finishRequests(api)), c)
	}

	config := apiserver.Config{
		GenericConfig: generic,
		ExtraConfig: apiserver.ExtraConfig{
			CRDRESTOptionsGetter: options.NewCRDRESTOptionsGetter(*opts.RecommendedOptions.Etcd, generic.ResourceTransformers, generic.StorageObjectCountTracker),
			ServiceResolver:      webhook.NewDefaultServiceResolver(),
			AuthResolverWrapper:  webhook.NewDefaultAuthenticationInfoResolverWrapper(nil, nil, generic.LoopbackClientConfig, noop.NewTracerProvider()),
		},
	}
	server, err := config.Complete().New(genericapiserver.NewEmptyDelegate())
	if err != nil {
		return nil, err
	}
	shim.crds = server.Informers.Apiextensions().V1().CustomResourceDefinitions().Lister()
	server.GenericAPIServer.ShutdownTimeout = 2 * time.Second
	return server.GenericAPIServer, nil
}

func newOptions(listener net.Listener, etcdURL string, creds *access.Credentials) *options.CustomResourceDefinitionsServerOptions {
	opts := options.NewCustomResourceDefinitionsServerOptions(io.Discard, io.Discard)
	addr := listener.Addr().(*net.TCPAddr)
	opts.ServerRunOptions.AdvertiseAddress = addr.IP
	// Without this, Close waits for clients to end their watches.
	opts.ServerRunOptions.ShutdownWatchTerminationGracePeriod = time.Second

	r := opts.RecommendedOptions
	r.Etcd.StorageConfig.Transport.ServerList = []string{etcdURL}
	r.Etcd.StorageConfig.CountMetricPollPeriod = 0
	r.SecureServing.Listener, r.SecureServing.BindAddress, r.SecureServing.BindPort = listener, addr.IP, addr.Port
	r.SecureServing.ServerCert.CertKey.CertFile = creds.CertFile
	r.SecureServing.ServerCert.CertKey.KeyFile = creds.KeyFile
	// Each of these would delegate to a kube-apiserver, and there is none.
	r.Authentication, r.Authorization, r.CoreAPI, r.Admission = nil, nil, nil, nil
	r.Features.EnablePriorityAndFairness = false
	return opts
}
