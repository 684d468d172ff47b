package crashtest

import (
	"bytes"
	"net/http"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
)

// ref is the address of an object or, without a name, of a collection.
type ref struct {
	resource        schema.GroupVersionResource
	namespace, name string
}

// label names the object in the same way in every run.
func (r ref) label() string {
	kind := r.resource.Resource
	if namespace := withoutRunNamespace(r.namespace); namespace != "" && namespace != Namespace {
		kind += " in " + namespace
	}
	return path.Join(kind, withoutRunNamespace(r.name))
}

// runNamespace matches the namespace of any run.
var runNamespace = regexp.MustCompile(`crashtest-[b-z2-9]{9}`)

func withoutRunNamespace(s string) string { return runNamespace.ReplaceAllString(s, Namespace) }

// same reports whether two addresses differ at most in their API version.
func (r ref) same(other ref) bool {
	other.resource.Version = r.resource.Version
	return r == other
}

func (r ref) is(resource string) bool { return r.resource.GroupResource().String() == resource }

const leases = "leases.coordination.k8s.io"

// bookkeeping is true for Leases and Events, which get no faults and are not compared.
func (r ref) bookkeeping() bool {
	return r.is(leases) || r.is("events") || r.is("events.events.k8s.io")
}

// request has a verb only if it is a watch, a write that the server stores, or a call to another system.
type request struct {
	ref
	verb, subresource string
	// routine marks a status update, an apply, a delete or an empty patch. Many correct
	// controllers send one on every reconcile, and leave the comparison to the server.
	routine bool
	changes []string
	at      time.Time // When the write succeeded.
}

func (r request) String() string { return r.verb + " " + path.Join(r.label(), r.subresource) }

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
	if r.is("status") || r.is("finalize") { // These are subresources of a Namespace.
		r.ref, r.subresource = namespaceObject(m[3]).ref, m[4]
	}
	if watch, _ := strconv.ParseBool(query.Get("watch")); watch {
		r.verb = "watch"
	} else if r.verb == "create" && r.name == "" {
		r.name = nameIn(body)
	}
	return r
}

// decoder reads JSON, YAML and protobuf. It knows no types, so it decodes into whichever it is given.
var decoder = serializer.NewCodecFactory(runtime.NewScheme()).UniversalDeserializer()

// nameIn returns the name of the object in a body, or "" if it has none.
func nameIn(body []byte) string {
	var fields unstructured.Unstructured
	if cbor.Unmarshal(body, &fields.Object) == nil {
		return fields.GetName()
	}
	var obj metav1.PartialObjectMetadata // In protobuf, every kind has its metadata in the same field as this type.
	_, _, _ = decoder.Decode(body, nil, &obj)
	return obj.Name
}
