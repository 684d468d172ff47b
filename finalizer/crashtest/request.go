package crashtest

import (
	"bytes"
	"net/http"
	"path"
	"regexp"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// ref is the address of an object or, without a name, of a collection.
type ref struct {
	resource        schema.GroupVersionResource
	namespace, name string
}

// label is the same in every run, whichever namespace is the run's home.
func (r ref) label(home string) string {
	kind := r.resource.Resource
	if r.namespace != "" && r.namespace != home {
		kind += " in " + r.namespace
	}
	return strings.ReplaceAll(path.Join(kind, r.name), home, Namespace)
}

func (r ref) same(other ref) bool {
	other.resource.Version = r.resource.Version
	return r == other
}

func (r ref) is(resource string) bool { return r.resource.GroupResource().String() == resource }

const leases = "leases.coordination.k8s.io"

func (r ref) bookkeeping() bool {
	return r.is(leases) || r.is("events") || r.is("events.events.k8s.io")
}

// request has a verb only if it is a watch, a write that the server stores, or a call to another system.
type request struct {
	ref
	verb, subresource string
	// Many correct controllers send a routine write on every reconcile, and leave the comparison to the server.
	routine bool
	changes []string
}

func (r request) text(home string) string {
	return r.verb + " " + path.Join(r.label(home), r.subresource)
}

var (
	apiPath    = regexp.MustCompile(`/(?:api|apis/([^/]+))/(v[^/]+)/(?:namespaces/([^/]+)/)?([^/]+)/?([^/]*)/?(.*)`)
	writeVerbs = map[string]string{"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
)

func parseRequest(req *http.Request, body []byte) (r request) {
	m, query := apiPath.FindStringSubmatch(req.URL.Path), req.URL.Query()
	// A delete has its options in the body. In every encoding, only the value of dryRun spells "All" there.
	dryRun := query.Has("dryRun") || req.Method == http.MethodDelete && bytes.Contains(body, []byte(metav1.DryRunAll))
	if m == nil || m[1] == "authentication.k8s.io" || m[1] == "authorization.k8s.io" || dryRun {
		return r
	}
	r.ref = ref{schema.GroupVersionResource{Group: m[1], Version: m[2], Resource: m[4]}, m[3], m[5]}
	r.verb, r.subresource = writeVerbs[req.Method], m[6]
	r.routine = r.subresource != "" || r.verb == "delete" || string(body) == "{}" || strings.Contains(req.Header.Get("Content-Type"), "apply")
	if r.is("status") || r.is("finalize") {
		r.ref, r.subresource = namespaceObject(m[3]).ref, m[4]
	}
	if watch, _ := strconv.ParseBool(query.Get("watch")); watch {
		r.verb = "watch"
	} else if r.verb == "create" && r.name == "" {
		r.name = nameIn(body, req.Header)
	}
	return r
}

// nameIn returns the name of the object in a body, or "" if it has none.
func nameIn(body []byte, header http.Header) string {
	var obj metav1.PartialObjectMetadata
	switch contentType := header.Get("Content-Type"); {
	case strings.Contains(contentType, "protobuf"):
		var envelope runtime.Unknown
		_ = envelope.Unmarshal(bytes.TrimPrefix(body, []byte("k8s\x00")))
		_ = obj.Unmarshal(envelope.Raw) // Every kind has its metadata first.
	case strings.Contains(contentType, "cbor"):
		var fields unstructured.Unstructured
		_ = cbor.Unmarshal(body, &fields.Object)
		return fields.GetName()
	default:
		_ = yaml.Unmarshal(body, &obj)
	}
	return obj.Name
}
