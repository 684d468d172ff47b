package crashtest

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/safereconcile/safereconcile/internal/text"
)

// The verbs of requests to other systems.
const (
	calls = "call"
	reads = "read"
)

// Calls lets [Sweep] inject faults into a controller's calls to another system, such as a cloud.
// Like a write, each call is in turn refused, done with its reply lost, preceded by a
// crash and followed by one. After a crash, no call gets through.
//
// Get a Calls from [CallsOf] inside your [Controller]. Wrap your fake cloud with it, and give
// the wrapper to the controller. The scenario and your checks use the fake cloud directly.
//
//	type faultyCloud struct {
//		fake  *FakeCloud
//		calls crashtest.Calls
//	}
//
//	func (c faultyCloud) Create(ctx context.Context, tag string) (string, error) {
//		return crashtest.Call(c.calls, "Create", func() (string, error) { return c.fake.Create(ctx, tag) })
//	}
//
//	func (c faultyCloud) Delete(ctx context.Context, id string) error {
//		return c.calls.Do("Delete", func() error { return c.fake.Delete(ctx, id) })
//	}
//
// To find leaks, also give the system's state to [WithOutside].
type Calls struct{ process *process }

// CallsOf returns the Calls of the [Controller] that was given ctx. Do not pass a reconcile's context.
func CallsOf(ctx context.Context) Calls {
	calls, _ := ctx.Value(Calls{}).(Calls)
	return calls
}

// Do makes a call that returns only an error. name stands for it in stories and in the names of faults.
func (c Calls) Do(name string, call func() error) error { return c.do(calls, name, "", call) }

// Call is [Calls.Do] for a call with a result. If the reply is lost, so is the result.
func Call[V any](c Calls, name string, call func() (V, error)) (V, error) {
	var result, lost V
	err := c.Do(name, func() (err error) {
		result, err = call()
		return err
	})
	if errors.Is(err, errLost) || errors.Is(err, errStopped) {
		return lost, err
	}
	return result, err
}

// Transport returns a transport that injects faults into the requests that it passes to next.
// A nil next means http.DefaultTransport.
// A GET changes nothing, so it is only refused. Requests are told apart by method and path.
func (c Calls) Transport(next http.RoundTripper) http.RoundTripper {
	if next == nil {
		next = http.DefaultTransport
	}
	return callTransport{c, next}
}

type callTransport struct {
	Calls
	next http.RoundTripper
}

func (t callTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	verb := calls
	if req.Method == http.MethodGet {
		verb = reads
	}
	var resp *http.Response
	if err := t.do(verb, req.Method+" ", req.URL.Path, func() (err error) {
		if resp, err = t.next.RoundTrip(req); err == nil {
			_, err = buffer(&resp.Body) // Nobody closes the body of a lost reply.
		}
		return err
	}); err != nil {
		return nil, err
	}
	return resp, nil
}

func (c Calls) do(verb, name, path string, call func() error) (err error) {
	p := c.process
	if p == nil {
		return errors.New("crashtest: CallsOf needs the context that the Controller was given")
	}
	w := request{verb: verb}
	w.resource.Resource, w.name = name, path
	if fault := p.intercept(p.running, w, func() bool {
		err = call()
		if p.wrote(w); err != nil {
			p.tell("    returns: %s", text.OneLine(fmt.Sprint(err), 200))
		}
		return true // An error, such as "not found", is an answer like any other.
	}); fault != nil {
		return fault
	}
	return err
}
