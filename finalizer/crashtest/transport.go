package crashtest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
)

var errStopped = errors.New("crashtest: the controller has been stopped")

// refusal has no Retry-After, with which client-go would hide it from the controller.
const refusal = `{"apiVersion":"v1","kind":"Status","status":"Failure","code":503,` +
	`"reason":"ServiceUnavailable","message":"crashtest: the write was refused"}`

// transport carries the requests of one process, and injects the run's fault.
type transport struct {
	*process
	next http.RoundTripper
}

// WrappedRoundTripper lets client-go find the TLS settings and connections underneath.
func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	t.inFlight.Add(1)
	defer t.inFlight.Add(-1)
	defer t.answered.Store(true)
	req = req.Clone(req.Context())
	body, err := buffer(&req.Body)
	if t.cutOff.Err() != nil {
		return nil, errStopped
	} else if err := errors.Join(err, req.Context().Err()); err != nil {
		return nil, err
	}
	r := parseRequest(req)
	t.started.Store(true)
	if _, again := t.requested.LoadOrStore(r.verb+req.URL.Path, nil); !again {
		t.news.Store(true)
	}
	if r.verb == "create" && r.name == "" {
		r.name = nameIn(body, req.Header)
	}
	if r.verb != "" && r.verb != "watch" {
		// A cancelled write could still land after the restart, or after the cleanup.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(req.Context()), requestTimeout)
		defer cancel()
		return t.write(req.WithContext(ctx), r)
	}
	resp, err := t.next.RoundTrip(req)
	if err == nil && r.verb == "watch" && resp.StatusCode == http.StatusOK {
		events := watchBody{resp.Body, t.process, r.ref}
		context.AfterFunc(t.running, func() { _ = events.Close() })
		resp.Body = events
		if r.is(t.fault.target) {
			t.blind.Store(false)
		}
	}
	return resp, err
}

func (t transport) write(req *http.Request, w request) (*http.Response, error) {
	text := w.text(t.namespace)
	target := t.stage.Load() == int64(t.fault.stage) && slices.Contains(w.targets(t.namespace), t.fault.target)
	due := target && t.matched.Add(1) > int64(t.fault.earlier)
	if t.strikes(due, refuse) {
		t.tell("FAULT: %s is refused.", text)
		return &http.Response{StatusCode: http.StatusServiceUnavailable, Request: req,
			Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(refusal))}, nil
	} else if t.strikes(due, crashBefore, stayDown) {
		t.tell("FAULT: the controller crashes before %s.", text)
		t.cancel() // Before the write returns, so that the controller cannot make up for the error.
		return nil, errStopped
	}

	resp, err := t.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	reply, err := buffer(&resp.Body)
	succeeded := resp.StatusCode < http.StatusMultipleChoices
	if at := w.ref; succeeded && at.namespace == t.namespace {
		t.track(at)
	} else if at.name = nameIn(reply, resp.Header); resp.StatusCode == http.StatusCreated && w.subresource == "" && at.name != "" {
		t.track(at)
	}
	if t.concerns(w) && succeeded {
		t.writes.add(w)
		t.reacting.Store(false)
		t.tell("  %s", text)
	} else if t.concerns(w) {
		t.tell("  %s (%s)", text, resp.Status)
	}

	if target && !succeeded {
		t.matched.Add(-1)
	} else if t.strikes(due, loseReply) {
		t.tell("FAULT: the reply to %s is lost.", text)
		err = errors.New("crashtest: the reply was lost")
	} else if t.strikes(due, crashAfter) {
		t.tell("FAULT: the controller crashes after %s.", text)
		t.cancel()
	}
	if t.cutOff.Err() != nil {
		return nil, errStopped
	} else if err != nil {
		return nil, err
	}
	return resp, nil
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

// watchBody holds back the bytes of a watch. It never decodes them, so it serves every
// encoding. To merge events it fails like a broken connection, and an informer lists again.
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
	if held := w.held.Load(); n > 0 && held != nil && w.of.is(w.fault.target) {
		w.struck.Store(true)
		select {
		case <-*held:
		case <-w.cutOff.Done():
		}
		if w.fault.kind == breakWatch {
			w.blind.Store(true)
			n, err = 0, errors.New("crashtest: the watch was broken")
		}
	}
	if w.cutOff.Err() != nil {
		<-w.running.Done()
		return 0, io.EOF
	}
	return n, err
}
