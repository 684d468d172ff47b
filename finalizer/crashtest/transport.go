package crashtest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// transport carries the requests of one process to the API server.
type transport struct {
	*process
	next http.RoundTripper
}

// WrappedRoundTripper lets client-go find the TLS settings and connections underneath.
func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }

// staleCacheError matches the errors that any controller with a cache gets now and then. They do not show a problem in the spec.
var staleCacheError = regexp.MustCompile(`Operation cannot be fulfilled|already exists`)

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	body, err := buffer(&req.Body)
	if err := cmp.Or(err, req.Context().Err()); err != nil {
		return nil, err
	}
	r := parseRequest(req, body)
	t.started.Store(true)
	if _, again := t.requested.LoadOrStore(r.verb+req.URL.Path, nil); !again {
		t.working.Store(true)
	}
	if r.verb == "" || r.verb == "watch" {
		return t.read(req, r)
	}
	if r.bookkeeping() && bytes.Contains(body, []byte("Warning")) && !staleCacheError.Match(body) {
		t.warned.Store(true)
	}
	return t.write(req, r)
}

func (t transport) read(req *http.Request, r request) (*http.Response, error) {
	defer t.busy()()
	if t.connected.Err() != nil {
		return nil, errStopped
	}
	f, query := t.trial.Load(), req.URL.Query()
	// An informer fills its cache by a streaming list, or by a list that names a resourceVersion. A live read names none.
	streams, versioned := query.Has("sendInitialEvents"), query.Has("resourceVersion")
	switch {
	case f.kind == oldState && t.held.Load() != nil && streams:
		return failure(req, http.StatusBadRequest), nil // The informer falls back on a list.
	case f.kind == oldState && t.held.Load() != nil && versioned && r.verb == "":
		query.Set("resourceVersion", fmt.Sprint(t.oldVersion.Load()))
		query.Set("resourceVersionMatch", "Exact")
		req.URL.RawQuery = query.Encode()
	case r.is(f.target) && (streams || versioned) && t.watchExpired.Swap(false) && r.verb == "watch" && !streams:
		// Behind a proxy, a broken watch looks like one that has merely ended, and would be resumed.
		return failure(req, http.StatusGone), nil
	}
	resp, err := t.next.RoundTrip(req)
	if err == nil && r.verb == "watch" && resp.StatusCode == http.StatusOK {
		events := watchBody{resp.Body, t.process, r.ref}
		context.AfterFunc(t.running, func() { _ = events.Close() })
		resp.Body = events
		if r.is(f.target) {
			t.watchDown.Store(false)
		}
	}
	return resp, err
}

func (t transport) write(req *http.Request, w request) (resp *http.Response, err error) {
	// Every client reads JSON, whatever it asked for.
	req.Header.Set("Accept", "application/json")
	req.Header.Del("Accept-Encoding")
	// A cancelled write could still land after the restart, or after the cleanup.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(req.Context()), requestTimeout)
	defer cancel()
	counts := false
	fault := t.intercept(req.Context(), w, func() bool {
		var reply []byte
		if resp, err = t.next.RoundTrip(req.WithContext(ctx)); err == nil {
			reply, err = buffer(&resp.Body)
			counts = t.recordReply(w, resp.StatusCode, reply)
		}
		return err == nil && resp.StatusCode < http.StatusMultipleChoices
	})
	switch {
	case errors.Is(fault, errRefused):
		return failure(req, http.StatusServiceUnavailable), nil
	case fault != nil || err != nil:
		return nil, cmp.Or(fault, err)
	case counts: // A create whose reply the controller never got may be repeated.
		t.created.add(w.resource.Resource)
	}
	return resp, nil
}

// recordReply records the server's reply to a write, and reports whether the write counts as a create.
func (t transport) recordReply(w request, code int, reply []byte) bool {
	result := object{w.ref, &unstructured.Unstructured{}}
	_ = result.UnmarshalJSON(reply) // If the reply is no object, result stays empty.
	result.name = result.GetName()
	succeeded, created := code < http.StatusMultipleChoices, code == http.StatusCreated && w.subresource == "" && result.name != ""
	if created || succeeded && w.namespace == t.namespace {
		t.track(result.ref)
	}
	switch {
	case !t.concerns(w):
		return false
	case succeeded && w.verb != "delete":
		w.changes = t.changes(result.Unstructured)
		fallthrough
	case succeeded:
		t.wrote(w)
	case code == http.StatusBadRequest || code == http.StatusForbidden || code == http.StatusUnprocessableEntity:
		t.rejected.add(fmt.Sprint(w, "\n", result.Object["message"]))
		fallthrough
	default:
		if line := fmt.Sprintf("  %s (%v)", w, result.Object["reason"]); !slices.Contains(t.story.all(), line) {
			t.story.add(line)
		}
	}
	// Any controller with a cache may recreate a child before it sees that the owner is gone.
	return created && !t.isGarbage(result, nil)
}

// failure returns an error response. It has no Retry-After header, since client-go would then retry and hide the error.
func failure(req *http.Request, code int) *http.Response {
	return &http.Response{StatusCode: code, Request: req, Header: http.Header{"Content-Type": {"text/plain"}},
		Body: io.NopCloser(strings.NewReader(errRefused.Error()))}
}

// buffer reads and closes a body, and puts a copy in its place.
func buffer(body *io.ReadCloser) ([]byte, error) {
	if *body == nil || *body == http.NoBody {
		return nil, nil
	}
	data, err := io.ReadAll(*body)
	_ = (*body).Close()
	*body = io.NopCloser(bytes.NewReader(data))
	return data, err
}

// watchBody holds back the bytes of a watch. It never decodes them, so it works for every
// encoding. To drop events it fails like a broken connection, which makes an informer list again.
type watchBody struct {
	io.ReadCloser
	*process
	of ref
}

func (w watchBody) Read(buf []byte) (int, error) {
	n, err := w.ReadCloser.Read(buf)
	if n > 0 && !w.of.bookkeeping() {
		w.watched.add(w.of.resource.GroupResource().String())
	}
	if f, held := w.trial.Load(), w.held.Load(); n > 0 && held != nil && (w.of.is(f.target) || f.kind == oldState) {
		f.injected.Store(true)
		select {
		case <-*held:
		case <-w.connected.Done():
		}
		if f.kind == breakWatch {
			w.watchDown.Store(true)
			w.watchExpired.Store(true)
			n, err = 0, errors.New("crashtest: the watch was broken")
		}
	}
	if w.connected.Err() != nil {
		<-w.running.Done()
		return 0, io.EOF
	}
	return n, err
}
