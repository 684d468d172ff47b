package crashtest

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/client-go/kubernetes/scheme"
)

func TestRequestsAreRecognized(t *testing.T) {
	for line, want := range map[string]string{
		"POST /api/v1/namespaces/crashtest-x7k2p9qzb/secrets":                     "create secrets",
		"PUT /apis/apps/v1/namespaces/crashtest-x7k2p9qzb/deployments/a/status":   "update deployments/a/status",
		"PATCH /apis/example.com/v1alpha1/pools/a.b":                              "patch pools/a.b",
		"DELETE /api/v1/namespaces/other/secrets/crashtest-x7k2p9qzb-a":           "delete secrets in other/crashtest-namespace-a",
		"DELETE /api/v1/namespaces/a":                                             "delete namespaces/a",
		"PUT /api/v1/namespaces/a/finalize":                                       "update namespaces/a/finalize",
		"POST /clusters/c1/api/v1/namespaces/crashtest-x7k2p9qzb/pods/a/eviction": "create pods/a/eviction",
		"GET /api/v1/secrets?watch=true&sendInitialEvents=true":                   "watch secrets",
		"GET /api/v1/secrets?watch=false":                                         "",
		"GET /apis/apps/v1":                                                       "",
		"POST /api/v1/namespaces/crashtest-x7k2p9qzb/secrets?dryRun=All":          "",
		"POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews":             "",
		"POST /apis/authentication.k8s.io/v1/tokenreviews?timeout=1m0s":           "",
	} {
		method, target, _ := strings.Cut(line, " ")
		got := ""
		if r := parseRequest(httptest.NewRequest(method, target, nil), nil); r.verb != "" {
			got = r.String()
		}
		if got != want {
			t.Errorf("%s is %q, want %q", line, got, want)
		}
	}
}

func TestNamesAreReadInEveryEncoding(t *testing.T) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Data: map[string][]byte{"k": {0xff}}, Type: "Opaque"}
	bodies := map[string][]byte{}
	for _, info := range scheme.Codecs.SupportedMediaTypes() {
		bodies[info.MediaType] = []byte(runtime.EncodeOrDie(scheme.Codecs.EncoderForVersion(info.Serializer, corev1.SchemeGroupVersion), secret))
	}
	// client-go writes names as byte strings, behind a self-described tag.
	encoded, err := cbor.Marshal(map[string]any{"kind": "Secret", "metadata": map[string]any{"name": "a"}})
	if err != nil {
		t.Fatal(err)
	}
	bodies["application/cbor"] = append([]byte{0xd9, 0xd9, 0xf7}, encoded...)
	for contentType, body := range bodies {
		if got := nameIn(body); got != "a" {
			t.Errorf("the name in %s is %q", contentType, got)
		}
		if got := nameIn(body[:3]); got != "" {
			t.Errorf("the name in a fragment of %s is %q", contentType, got)
		}
	}
}

func TestADryRunDeleteIsNoWrite(t *testing.T) {
	for _, info := range scheme.Codecs.SupportedMediaTypes() {
		for want, dryRun := range map[string][]string{"": {metav1.DryRunAll}, "delete": nil} {
			options := inBackground()
			options.DryRun = dryRun
			body := runtime.EncodeOrDie(scheme.Codecs.EncoderForVersion(info.Serializer, corev1.SchemeGroupVersion), &options)
			if got := parseRequest(httptest.NewRequest("DELETE", "/api/v1/namespaces/crashtest-x7k2p9qzb/secrets/a", nil), []byte(body)); got.verb != want {
				t.Errorf("in %s, a delete with dryRun %v has the verb %q", info.MediaType, dryRun, got.verb)
			}
		}
	}
}

func processWith(f fault) *process {
	p := &process{journal: &journal{sweep: &sweep{}, namespace: "crashtest-x7k2p9qzb"}}
	p.trial.Store(&trial{fault: f})
	p.running, p.cancel = context.WithCancel(context.Background())
	p.connected = p.running
	return p
}

func TestWhatReachesACloudAndTheController(t *testing.T) {
	// Three calls follow each other, and the fault is at the second.
	for kind, want := range map[string]struct{ made, seen string }{
		refuse:      {"1 3", "1 error 3"},
		loseReply:   {"1 2 3", "1 error 3"},
		crashBefore: {"1", "1 error error"},
		crashAfter:  {"1 2", "1 error error"},
	} {
		var made, seen []string
		c := Calls{processWith(fault{kind: kind, target: "call Create", earlier: 1})}
		for _, id := range []string{"1", "2", "3"} {
			got, err := Call(c, "Create", func() (string, error) {
				made = append(made, id)
				return id, nil
			})
			if err != nil {
				got += "error"
			}
			seen = append(seen, got)
		}
		if strings.Join(made, " ") != want.made || strings.Join(seen, " ") != want.seen {
			t.Errorf("%s: the cloud got %v and the controller saw %v, want %+v", kind, made, seen, want)
		}
	}
	if err := CallsOf(context.Background()).Do("Create", nil); err == nil || !strings.Contains(err.Error(), "Controller was given") {
		t.Errorf("a call with another context returned %v", err)
	}
}

func TestWhatReachesTheServerAndTheController(t *testing.T) {
	// Three writes and a read follow each other, and the fault is at the second write.
	for kind, want := range map[string]struct{ applied, seen string }{
		refuse:      {"1 3 4", "201 503 201 201"},
		loseReply:   {"1 2 3 4", "201 error 201 201"},
		crashBefore: {"1", "201 error error error"},
		stayDown:    {"1", "201 error error error"},
		crashAfter:  {"1 2", "201 error error error"},
	} {
		p := processWith(fault{kind: kind, target: "update secrets/a", earlier: 1})
		var applied, seen []string
		client := transport{p, roundTripper(func(req *http.Request) (*http.Response, error) {
			body, err := io.ReadAll(req.Body)
			applied = append(applied, string(body))
			return &http.Response{StatusCode: http.StatusCreated, Body: http.NoBody}, err
		})}
		for i, method := range []string{"PUT", "PUT", "PUT", "GET"} {
			resp, err := client.RoundTrip(httptest.NewRequest(method, "/api/v1/namespaces/crashtest-x7k2p9qzb/secrets/a", bytes.NewReader([]byte{'1' + byte(i)})))
			if err != nil {
				seen = append(seen, "error")
			} else {
				seen = append(seen, strconv.Itoa(resp.StatusCode))
			}
		}
		if strings.Join(applied, " ") != want.applied || strings.Join(seen, " ") != want.seen {
			t.Errorf("%s: the server applied %v and the controller saw %v, want %+v", kind, applied, seen, want)
		}
		if crashed := p.running.Err() != nil; crashed != strings.HasPrefix(kind, "crash") {
			t.Errorf("%s: the context has ended: %v", kind, crashed)
		}
		p.cancel()
	}
}
